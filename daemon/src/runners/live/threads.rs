//! Starts the daemon's threads, each at its real-time priority where the system grants it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::mm::{MlockAllFlags, mlockall};
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};
use thread_priority::{
    RealtimeThreadSchedulePolicy, ThreadPriority, ThreadSchedulePolicy,
    set_thread_priority_and_policy, thread_native_id, thread_schedule_policy,
};

use crate::service::vitals;

const REAL_TIME_FIX: &str =
    "raise `ulimit -r` to 80 (rtprio in /etc/security/limits.conf, or LimitRTPRIO=80)";

const OPENING_PATIENCE: Duration = Duration::from_secs(15);

/// `SCHED_FIFO` priorities. The planner has none: it may fill a core, and the kernel would then
/// throttle every real-time thread on it.
#[derive(Clone, Copy, PartialEq)]
pub enum Priority {
    Normal = 0,
    Receiver = 10,
    Rationing = 20,
    Tick = 50,
    Device = 60,
    Commands = 70,
    Servo = 80,
}

#[derive(Default)]
pub struct Threads {
    closing: Arc<AtomicBool>,
    ended: Arc<AtomicBool>,
    refused: bool,
}

fn raise(priority: Priority) -> bool {
    let fifo = ThreadSchedulePolicy::Realtime(RealtimeThreadSchedulePolicy::Fifo);
    priority == Priority::Normal
        || ThreadPriority::try_from(priority as u8).is_ok_and(|priority| {
            set_thread_priority_and_policy(thread_native_id(), priority, fifo).is_ok()
                && thread_schedule_policy().is_ok_and(|granted| granted == fifo)
        })
}

/// Keeps the process's pages in memory, so that no loop ever waits for the disk.
fn lock_memory() -> Result<(), String> {
    // Under a finite limit the lock could succeed, and a later allocation fail for it.
    let unlimited = getrlimit(Resource::Memlock).current.is_none()
        || capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
    let flags = MlockAllFlags::CURRENT | MlockAllFlags::FUTURE | MlockAllFlags::ONFAULT;

    if unlimited && mlockall(flags).is_ok() {
        return Ok(());
    }
    Err("set `ulimit -l unlimited` (memlock in /etc/security/limits.conf, or LimitMEMLOCK=infinity)".into())
}

impl Threads {
    pub fn spawn<T: Send + 'static>(
        &mut self,
        name: &str,
        priority: Priority,
        body: impl FnOnce() -> T + Send + 'static,
    ) -> Result<JoinHandle<T>> {
        let (tell, granted) = crossbeam::channel::bounded(1);
        let handle = std::thread::Builder::new()
            .name(name.into())
            .spawn(move || {
                tell.send(raise(priority)).ok();
                body()
            })?;

        self.refused |= !granted.recv()?;
        Ok(handle)
    }

    /// Repeats `cycle` until `end`. Nobody joins the thread, so a hung device blocks no exit.
    pub fn repeat(
        &mut self,
        name: &'static str,
        priority: Priority,
        cycle: impl FnMut() + Send + 'static,
    ) -> Result<()> {
        self.open_and_repeat(name, priority, || Ok((cycle, ())))
    }

    /// Like `repeat`, for a device that must be opened on the thread that uses it. `open` gives
    /// the cycle, and something to hand back.
    pub fn open_and_repeat<Cycle: FnMut(), T: Send + 'static>(
        &mut self,
        name: &'static str,
        priority: Priority,
        open: impl FnOnce() -> Result<(Cycle, T)> + Send + 'static,
    ) -> Result<T> {
        let ended = self.ended.clone();
        let (tell, opened) = crossbeam::channel::bounded(1);
        self.spawn(name, priority, move || match open() {
            Ok((mut cycle, handed_back)) => {
                tell.send(Ok(handed_back)).ok();
                vitals::outlive_panic(|| {
                    while !ended.load(Ordering::Relaxed) {
                        vitals::checkpoint(name);
                        cycle();
                    }
                });
            }
            Err(error) => drop(tell.send(Err(error))),
        })?;

        opened
            .recv_timeout(OPENING_PATIENCE)
            .ok()
            .context("it does not answer; check its connection")?
    }

    /// Asks for real-time priority and for locked memory. Each that is refused comes with its fix.
    pub fn claim_privileges(&mut self) -> Result<[(&'static str, Result<(), String>); 2]> {
        self.spawn("probe", Priority::Servo, || ())?;
        let priority = self.real_time().then_some(()).ok_or(REAL_TIME_FIX.into());
        Ok([
            ("real-time priority", priority),
            ("memory lock", lock_memory()),
        ])
    }

    /// Whether every thread so far got its priority.
    pub fn real_time(&self) -> bool {
        !self.refused
    }

    /// Set when the daemon starts to shut down. The servos run on until `end`, to brake.
    pub fn closing(&self) -> Arc<AtomicBool> {
        self.closing.clone()
    }

    pub fn begin_closing(&self) {
        self.closing.store(true, Ordering::SeqCst);
    }

    pub fn end(&self) {
        self.ended.store(true, Ordering::SeqCst);
    }
}
