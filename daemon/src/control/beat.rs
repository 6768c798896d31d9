//! The grid of instants that ticks describe. No tick is skipped or repeated.

use tactus_drivers::clock::Stamp;

use super::End;

/// How far behind the grid the loop may fall and still work through the missed ticks.
pub const BACKLOG_LIMIT_S: f64 = 0.5;

#[derive(Clone, Copy, Debug)]
pub struct Beat {
    pub start: Stamp,
    pub period: f64,
}

impl Beat {
    /// Computed from the start each time, so rounding never adds up.
    pub fn instant(&self, tick: u32) -> Stamp {
        self.start.plus(f64::from(tick) * self.period)
    }

    pub fn check_backlog(&self, tick: u32, now: Stamp) -> Result<(), End> {
        let behind = now.since(self.instant(tick));
        if behind <= BACKLOG_LIMIT_S {
            return Ok(());
        }
        Err(End::Fault(format!(
            "tick {tick} is {:.0} ms behind the beat, more than {:.0} ms; free the CPU or allow \
             real-time priority",
            behind * 1e3,
            BACKLOG_LIMIT_S * 1e3
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BEAT: Beat = Beat {
        start: Stamp(5),
        period: 1.0 / 15.0,
    };

    #[test]
    fn grid_does_not_drift() {
        assert_eq!(BEAT.instant(15 * 3600), Stamp(3_600_000_000_005));
    }

    #[test]
    fn backlog_is_a_fault_only_past_the_limit() {
        assert_eq!(BEAT.check_backlog(15, BEAT.start.plus(1.49)), Ok(()));
        assert!(matches!(
            BEAT.check_backlog(15, BEAT.start.plus(1.51)),
            Err(End::Fault(_))
        ));
    }
}
