//! Starts the daemon's threads, each at its real-time priority where the system grants it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use anyhow::Result;
use thread_priority::{
    RealtimeThreadSchedulePolicy, ThreadPriority, ThreadSchedulePolicy,
    set_thread_priority_and_policy, thread_native_id,
};

/// `SCHED_FIFO` priorities. The planner has none: it may fill a core, and the kernel would then
/// throttle every real-time thread on it.
#[derive(Clone, Copy, PartialEq)]
pub enum Priority {
    Normal = 0,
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
        })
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
        name: &str,
        priority: Priority,
        mut cycle: impl FnMut() + Send + 'static,
    ) -> Result<()> {
        let ended = self.ended.clone();
        self.spawn(name, priority, move || {
            while !ended.load(Ordering::Relaxed) {
                cycle();
            }
        })?;
        Ok(())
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
