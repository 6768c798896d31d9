//! Slows the links that flood, in the threads that read them.
//!
//! Any of those threads may get the next stop. One that a flood kept busy would lose its real-time
//! priority, and one that pauses here keeps it.

use std::cell::Cell;
use std::sync::{Mutex, PoisonError};

use rustix::time::{ClockId, clock_gettime};
use tactus_drivers::clock::{self, Stamp};

/// Of a core, for all links together. Ordinary use stays far below it.
const SHARE: f64 = 0.2;
const BURST_S: f64 = 0.01;
/// A thread works this long between pauses, so a stop never waits long for its core.
const TURN_S: f64 = 1e-4;

thread_local! {
    /// The thread's CPU time when its turn began.
    static TURN_BEGAN_S: Cell<f64> = const { Cell::new(0.0) };
}

/// The instant up to which the share has been used.
#[derive(Default)]
pub(super) struct Throttle(Mutex<Stamp>);

impl Throttle {
    /// Gives the instant at which the thread may go on.
    fn spend(&self, cpu_s: f64, now: Stamp) -> Stamp {
        let mut spent = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *spent = spent.max(now.plus(-BURST_S)).plus(cpu_s / SHARE);
        *spent
    }

    pub fn pause_if_flooded(&self) {
        let cpu = clock_gettime(ClockId::ThreadCPUTime);
        let cpu_s = cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9;
        let used_s = cpu_s - TURN_BEGAN_S.get();
        if used_s >= TURN_S {
            TURN_BEGAN_S.set(cpu_s);
            // Much more than a turn went to other messages, such as a camera's.
            clock::sleep_until(self.spend(used_s.min(2.0 * TURN_S), clock::now()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flood_gets_its_share_and_a_poller_never_pauses() {
        let (throttle, start) = (Throttle::default(), Stamp(0).plus(1e6));
        for poll in 0..100 {
            let now = start.plus(f64::from(poll) * 0.002 - 1.0);
            assert!(throttle.spend(2.0 * TURN_S, now) < now);
        }

        let end = (0..10_000).fold(start, |now, _| now.max(throttle.spend(TURN_S, now)));
        assert!((end.since(start) + BURST_S - 1.0 / SHARE).abs() < 1e-3);
    }
}
