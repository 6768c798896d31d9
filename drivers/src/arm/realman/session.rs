//! One connection's life: the threads that listen to the controller, and the stop that ends it.
//! The servo thread shares only a ring and atomics with them.

use std::net::{Shutdown, SocketAddrV4, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rtrb::{Consumer, Producer, RingBuffer};
use thread_priority::{
    RealtimeThreadSchedulePolicy, ThreadPriority, ThreadSchedulePolicy,
    set_thread_priority_and_policy, thread_native_id, thread_schedule_policy_param,
};

use super::client::{self, Client};
use super::state::{Sample, StateSocket};
use super::{Stop, commands, errors};
use crate::arm::DeviceError;

const RING: usize = 64;
const STOP_RETRY: Duration = Duration::from_millis(200);

#[derive(Default)]
struct Shared {
    /// The first thing that a listener found wrong. Only listeners set it, so reading never waits.
    fault: OnceLock<DeviceError>,
    probe_answered: AtomicBool,
    halted: AtomicBool,
    closing: AtomicBool,
}

pub struct Session {
    address: SocketAddrV4,
    stop: Stop,
    /// `None` once halted.
    socket: Option<Arc<TcpStream>>,
    samples: Consumer<Sample>,
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

impl Session {
    pub fn start(client: Client, states: StateSocket, stop: Stop) -> Result<Self, DeviceError> {
        let (ring, samples) = RingBuffer::new(RING);
        let address = client.address();
        let mut session = Self {
            address,
            stop,
            socket: Some(client.socket().clone()),
            samples,
            shared: Arc::default(),
            threads: Vec::new(),
        };

        session.spawn("realman-state", move |shared| {
            if let Err(error) = forward_states(states, ring, shared) {
                shared.fault.set(error).ok();
            }
        })?;
        session.spawn("realman-replies", move |shared| {
            if let Err(error) = read_replies(client, shared) {
                shared.fault.set(error).ok();
            }
            deliver_stop(address, stop, shared);
        })?;
        Ok(session)
    }

    fn spawn(
        &mut self,
        name: &str,
        body: impl FnOnce(&Shared) + Send + 'static,
    ) -> Result<(), DeviceError> {
        let shared = self.shared.clone();
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            step_below_the_servo();
            body(&shared);
        });

        self.threads.push(thread.map_err(|error| {
            DeviceError::new(format!(
                "cannot start a thread ({error}); raise the limits on tasks and locked memory"
            ))
        })?);
        Ok(())
    }

    pub fn check(&self) -> Result<(), DeviceError> {
        self.shared.fault.get().cloned().map_or(Ok(()), Err)
    }

    /// Whether a probe was answered since the last call.
    pub fn take_answer(&self) -> bool {
        self.shared.probe_answered.swap(false, SeqCst)
    }

    /// The newest sample since the last call. A full ring has dropped the newest, so it gives none.
    pub fn take_sample(&mut self) -> Option<Sample> {
        let waiting = self.samples.slots();
        let newest = (0..waiting).filter_map(|_| self.samples.pop().ok()).last();
        newest.filter(|_| waiting < RING)
    }

    /// Whether samples are being dropped because nobody has taken them.
    pub fn overflowed(&self) -> bool {
        self.samples.slots() == RING
    }

    pub fn send(&self, line: &str) -> Result<(), DeviceError> {
        match &self.socket {
            Some(socket) => client::send(socket, line).map_err(|e| client::lost(self.address, e)),
            None => Err(client::lost(self.address, "closed after a fault")),
        }
    }

    /// Stops the arm and gives up the connection, without waiting for either.
    ///
    /// The stop goes out behind the last frame. If that is stuck, closing the socket discards both,
    /// so the stop is also sent on a new connection until the controller answers.
    pub fn halt(&mut self) {
        if self.socket.is_some() {
            self.send(commands::stop(self.stop).line).ok();
            self.shared.halted.store(true, SeqCst);
            self.hang_up();
        }
    }

    fn hang_up(&mut self) {
        // This wakes the reader, which holds the only other handle and drops it.
        if let Some(socket) = self.socket.take() {
            socket.shutdown(Shutdown::Read).ok();
        }
        for thread in &self.threads {
            thread.thread().unpark();
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.shared.closing.store(true, SeqCst);
        self.hang_up();
        for thread in self.threads.drain(..) {
            thread.join().ok();
        }
    }
}

/// A new thread has the servo's real-time priority, so the servo could not pre-empt it. It stays
/// real-time, because starving it would look like a silent controller.
fn step_below_the_servo() {
    let fifo = ThreadSchedulePolicy::Realtime(RealtimeThreadSchedulePolicy::Fifo);
    if let Ok((ThreadSchedulePolicy::Realtime(_), inherited)) =
        thread_schedule_policy_param(thread_native_id())
        && let Ok(lower) = ThreadPriority::try_from((inherited.sched_priority * 3 / 4).max(1) as u8)
    {
        // Lowering a priority needs no privilege.
        set_thread_priority_and_policy(thread_native_id(), lower, fifo).ok();
    }
}

/// Ends at the first error: the next frame clears it in the controller, so it may show only once.
fn forward_states(
    mut states: StateSocket,
    mut ring: Producer<Sample>,
    shared: &Shared,
) -> Result<(), DeviceError> {
    while !shared.closing.load(SeqCst) {
        if let Some(state) = states.receive()? {
            if let Some(trouble) = state.trouble {
                return Err(DeviceError::new(trouble));
            }
            ring.push(state.sample).ok();
        }
    }
    Ok(())
}

fn read_replies(mut client: Client, shared: &Shared) -> Result<(), DeviceError> {
    while !shared.halted.load(SeqCst)
        && !shared.closing.load(SeqCst)
        && let Some(reply) = client.receive(None)?
    {
        if let Some(trouble) = errors::report(&errors::system(&reply)) {
            return Err(DeviceError::new(trouble));
        }
        if client::is_named(&reply, commands::PROBE.reply) {
            shared.probe_answered.store(true, SeqCst);
        }
    }
    Ok(())
}

/// Waits for the halt, so that no frame can follow the stop. Tries at least once.
fn deliver_stop(address: SocketAddrV4, stop: Stop, shared: &Shared) {
    while !shared.halted.load(SeqCst) && !shared.closing.load(SeqCst) {
        thread::park();
    }

    let deliver = || Client::dial(address)?.ask(&commands::stop(stop));
    while shared.halted.load(SeqCst) && deliver().is_err() && !shared.closing.load(SeqCst) {
        thread::park_timeout(STOP_RETRY);
    }
}
