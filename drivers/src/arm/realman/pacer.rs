//! When each cycle is due. Lost time is never made up, so frames cannot bunch.

use crate::clock::Stamp;

/// The shortest time between two frames, as a share of the period. The rest absorbs ordinary
/// wake-up latency, which would otherwise slow the rate.
pub const SHORTEST_CYCLE: f64 = 0.9;

pub struct Pacer {
    period: f64,
    due: Stamp,
}

impl Pacer {
    pub fn new(period: f64, now: Stamp) -> Self {
        Self { period, due: now }
    }

    pub fn due(&self) -> Stamp {
        self.due
    }

    /// Starts the cycle that was due, and returns its date.
    pub fn begin(&mut self, now: Stamp) -> Stamp {
        self.due = self.due.plus(self.period);
        self.keep_clear_of(now);
        self.due.plus(-self.period)
    }

    /// Puts off the next cycle if it would follow `now` too closely.
    pub fn keep_clear_of(&mut self, now: Stamp) {
        self.due = self.due.max(now.plus(SHORTEST_CYCLE * self.period));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_latency_does_not_slow_the_rate() {
        let mut pacer = Pacer::new(0.005, Stamp(0));
        for cycle in 0..1000 {
            let woke = pacer.due().plus(0.0002);
            assert_eq!(pacer.begin(woke), Stamp(cycle * 5_000_000));
            pacer.keep_clear_of(woke.plus(0.0002));
        }
    }

    #[test]
    fn late_wake_up_or_late_frame_is_not_made_up_for() {
        let mut pacer = Pacer::new(0.005, Stamp(0));
        pacer.begin(Stamp(100_000_000));
        assert_eq!(pacer.due(), Stamp(104_500_000));

        pacer.keep_clear_of(Stamp(104_000_000));
        assert_eq!(pacer.due(), Stamp(108_500_000));
    }
}
