//! Notices a thread that has panicked or hangs. Either closes the gate and raises the alarm, which
//! the status shows. A panic then ends the process; a hang starves systemd's watchdog.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, PanicHookInfo};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::time::Duration;

use anyhow::Result;
use crossbeam::atomic::AtomicCell;
use tactus_drivers::clock::{self, Stamp};
use tokio::sync::Notify;

use super::{last_run, systemd};
use crate::runners::arm::Gate;

const LOOK_EVERY: Duration = Duration::from_millis(50);
/// After a panic, the time for an orderly end. It is more than a shutdown waits for the arms.
const PANIC_GRACE: Duration = Duration::from_secs(8);

/// A loop whose progress is watched.
#[derive(Clone, Copy, PartialEq)]
pub enum Loop {
    Tick,
    Servo,
    Planner,
    Link,
}

impl Loop {
    /// The seconds that one turn may take, and the alarm after that.
    fn limit(self) -> (f64, &'static str) {
        match self {
            // Encoding an instruction may take two.
            Self::Tick => (
                3.0,
                "the tick thread hung for over 3 s, probably in a model call",
            ),
            // Recovering a Franka may take thirteen.
            Self::Servo => (
                15.0,
                "a servo thread hung for over 15 s, in a call to its arm",
            ),
            Self::Planner => (60.0, "the planner hung for over 60 s, in a model call"),
            Self::Link => (3.0, "the link between the hosts hung for over 3 s"),
        }
    }
}

const _: () = assert!(AtomicCell::<Option<Loop>>::is_lock_free());

type Deadline = AtomicCell<Stamp>;

static PULSES: Mutex<Vec<(Loop, Weak<Deadline>)>> = Mutex::new(Vec::new());
static HUNG: AtomicCell<Option<Loop>> = AtomicCell::new(None);
static GATE: OnceLock<Arc<Gate>> = OnceLock::new();
static PANIC: OnceLock<String> = OnceLock::new();
static PANICKED: Notify = Notify::const_new();
/// The thread that is to panic, and whether it has yet to.
static DOOMED: OnceLock<(String, AtomicCell<bool>)> = OnceLock::new();

thread_local! {
    static OUTLIVES_PANIC: Cell<bool> = const { Cell::new(false) };
}

/// A loop's promise to come round again. Beating neither allocates nor locks.
pub struct Pulse {
    of: Loop,
    deadline: Arc<Deadline>,
}

impl Pulse {
    /// It is watched from its first beat until it is dropped.
    pub fn new(of: Loop) -> Self {
        let deadline = Arc::new(AtomicCell::new(Stamp(i64::MAX)));
        let mut pulses = PULSES.lock().unwrap_or_else(PoisonError::into_inner);
        pulses.retain(|(_, deadline)| deadline.strong_count() > 0);
        pulses.push((of, Arc::downgrade(&deadline)));
        Self { of, deadline }
    }

    pub fn beat(&self) {
        self.deadline.store(clock::now().plus(self.of.limit().0));
    }

    /// The loop has nothing to do, for however long.
    pub fn rest(&self) {
        self.deadline.store(Stamp(i64::MAX));
    }
}

fn overdue(now: Stamp) -> Option<Loop> {
    let pulses = PULSES.lock().unwrap_or_else(PoisonError::into_inner);
    (pulses.iter()).find_map(|(of, deadline)| (deadline.upgrade()?.load() < now).then_some(*of))
}

/// Why this process cannot be trusted with a motion. Any thread may ask.
pub fn alarm() -> Option<&'static str> {
    panic().or_else(|| Some(HUNG.load()?.limit().1))
}

pub fn panic() -> Option<&'static str> {
    PANIC.get().map(String::as_str)
}

/// Completes when a thread has panicked, and whoever polls the status has had time to see why.
pub async fn panicked() {
    PANICKED.notified().await;
    tokio::time::sleep(Duration::from_millis(500)).await;
}

/// Starts watching over the process's one gate.
pub fn guard(gate: Arc<Gate>) -> Result<()> {
    let (gate, watchdog_s) = (GATE.get_or_init(|| gate), systemd::watchdog_s());
    let mut fed_at = Stamp::default();

    std::thread::Builder::new()
        .name("vitals".into())
        .spawn(move || {
            loop {
                let now = clock::now();
                let hung = overdue(now);
                let changed = HUNG.swap(hung) != hung;
                if hung.is_some() {
                    gate.close();
                } else if watchdog_s.is_some_and(|seconds| now.since(fed_at) > seconds / 4.0) {
                    systemd::feed_watchdog();
                    fed_at = now;
                }
                if changed {
                    last_run::expect(alarm());
                }
                std::thread::sleep(LOOK_EVERY);
            }
        })?;
    Ok(())
}

/// Runs a device's loop, and after a panic runs it once more: the gate is closed by then, and only
/// that loop can brake its device. After a second panic it returns.
pub fn outlive_panic(mut run: impl FnMut()) {
    OUTLIVES_PANIC.set(true);
    (0..2).any(|_| std::panic::catch_unwind(AssertUnwindSafe(&mut run)).is_ok());
}

/// Waits while the servos brake, and ends the process if nothing else has.
fn wind_down(cause: &str) -> ! {
    PANICKED.notify_one();
    last_run::expect(Some(cause));
    std::thread::sleep(PANIC_GRACE);
    std::process::abort()
}

/// For the panic hook. It returns, so that the thread unwinds, only within `outlive_panic`.
pub fn after_panic(panic: &PanicHookInfo<'_>, report: impl Fn(&PanicHookInfo<'_>)) {
    let Some(gate) = GATE.get() else {
        report(panic);
        std::process::abort()
    };

    let cause = PANIC.get_or_init(|| {
        let thread = std::thread::current();
        let (name, message) = (thread.name(), panic.payload_as_str());
        format!(
            "the thread `{}` panicked: {}",
            name.unwrap_or("?"),
            message.unwrap_or("?")
        )
    });
    gate.close();

    if OUTLIVES_PANIC.get() {
        // A servo has no time to write to a log or a disk.
        let report = panic.to_string();
        std::thread::spawn(move || {
            tracing::error!("{report}");
            wind_down(cause)
        });
    } else {
        report(panic);
        // If this is one of tokio's threads, the shutdown needs another to take over its timers.
        tokio::task::block_in_place(|| wind_down(cause))
    }
}

/// For `sim.inject`: the thread of this name is to panic at its next `checkpoint`.
pub fn doom(thread: &str) {
    DOOMED.get_or_init(|| (thread.into(), AtomicCell::new(true)));
}

pub fn checkpoint(thread: &str) {
    let due = DOOMED
        .get()
        .is_some_and(|(doomed, pending)| doomed == thread && pending.take());
    assert!(!due, "sim.inject.panic asked for it");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loop_is_overdue_only_while_it_owes_a_turn() {
        let (pulse, after) = (Pulse::new(Loop::Planner), |seconds| {
            overdue(clock::now().plus(seconds))
        });
        assert!(after(1e6).is_none());

        pulse.beat();
        assert!(after(30.0).is_none() && after(61.0) == Some(Loop::Planner));
        pulse.rest();
        assert!(after(1e6).is_none());

        pulse.beat();
        drop(pulse);
        assert!(after(1e6).is_none());
    }
}
