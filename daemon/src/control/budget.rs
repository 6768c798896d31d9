//! How plans fit between ticks: the cadence, and the chunk delay that measured times need.

use serde::{Deserialize, Serialize};
use tactus_models::Timing;

use super::LOOKAHEAD;

/// The share of a period that a tick may take. The rest lets the loop catch up after an overrun.
const TICK_SHARE: f64 = 0.8;
/// Plans get this much more time than was measured.
const PLAN_MARGIN: f64 = 1.5;
/// The longest that an arm holds for a plan. Nobody nearby would expect it to move after that.
const LONGEST_WAIT_S: f64 = 30.0;

const WAYS_OUT: &str = "Ways out: a faster machine; more policy.tick_threads or \
    policy.planner_threads; a smaller policy, or one trained at a lower rate. `tactus eval` runs \
    any bundle in lock-step.";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Cadence {
    /// The arm follows one chunk while the next is planned
    #[default]
    Beat,
    /// The arm holds, and the policy's steps pause, while a chunk is planned
    Wait,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pacing {
    #[serde(default)]
    pub cadence: Cadence,
    /// The fewest ticks from the start of a plan to the adoption of its chunk.
    pub delay_ticks: u32,
}

impl Pacing {
    /// Time stands still for a plan, as it can in lock-step.
    pub const AT_ONCE: Self = Self {
        cadence: Cadence::Beat,
        delay_ticks: 0,
    };
}

/// Seconds for one tick and for one plan.
#[derive(Clone, Copy, Debug)]
pub struct Measured {
    pub tick: f64,
    pub plan: f64,
}

impl Cadence {
    /// Unless told otherwise, a bundle waits only if it could keep the beat on no machine.
    pub fn choose(timing: &Timing, asked: Option<Self>) -> Result<Self, String> {
        let has_room = Self::Beat.longest_delay(timing) > 0;
        match asked {
            Some(Self::Wait) if timing.measures_time => Err(
                "this bundle measures time by its steps (timing.measures_time), so they may not \
                 wait for a plan; use `beat`"
                    .into(),
            ),
            None | Some(Self::Beat) if has_room => Ok(Self::Beat),
            None | Some(Self::Wait) if !timing.measures_time => Ok(Self::Wait),
            _ => Err(format!(
                "to keep the beat, the bundle's timing.execute must be at least {LOOKAHEAD} below \
                 its timing.horizon{}",
                wait_advice(timing)
            )),
        }
    }

    /// On the beat, a chunk must be adopted before the next plan starts, and still last until the
    /// next chunk is adopted.
    pub fn longest_delay(self, timing: &Timing) -> u32 {
        match self {
            Self::Beat => (timing.horizon)
                .saturating_sub(timing.execute + LOOKAHEAD - 1)
                .min(timing.execute),
            Self::Wait => (LONGEST_WAIT_S * timing.rate_hz) as u32,
        }
    }

    pub fn check_delay(self, timing: &Timing, delay: u32) -> Result<(), String> {
        let longest = self.longest_delay(timing);
        if (1..=longest).contains(&delay) {
            return Ok(());
        }

        let bound = match self {
            Self::Beat => format!(
                "min(execute {0}, horizon {1} - execute {0} - {2})",
                timing.execute,
                timing.horizon,
                LOOKAHEAD - 1
            ),
            Self::Wait => format!("{LONGEST_WAIT_S} s x {} Hz", timing.rate_hz),
        };
        Err(format!(
            "a delay of {delay} ticks does not fit this bundle: it must be at least 1 and at most \
             {bound} = {longest}"
        ))
    }
}

impl std::fmt::Display for Cadence {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

fn wait_advice(timing: &Timing) -> &'static str {
    match timing.measures_time {
        true => "",
        false => "; with the cadence `wait` (policy.cadence), the arm holds while it plans",
    }
}

/// The delay in ticks, or the arithmetic that rules the bundle out on this machine.
pub fn choose_delay(
    timing: &Timing,
    cadence: Cadence,
    measured: Measured,
    configured: Option<u32>,
) -> Result<u32, String> {
    let (period, tick, plan) = (
        timing.period() * 1e3,
        measured.tick * 1e3,
        measured.plan * 1e3,
    );
    let needed = (PLAN_MARGIN * (tick + plan) / period).ceil().max(1.0) as u32;
    // An arm that waits takes each chunk as soon as it comes.
    let (allowed, bound, delay) = match (cadence, configured) {
        (Cadence::Beat, Some(delay)) => (delay, "policy.delay_ticks is", delay),
        (Cadence::Beat, None) => (cadence.longest_delay(timing), "the bundle allows", needed),
        (Cadence::Wait, delay) => (
            cadence.longest_delay(timing),
            "an arm waits for at most",
            delay.unwrap_or(1),
        ),
    };
    cadence.check_delay(timing, configured.unwrap_or(1))?;

    let tick_fits = tick <= TICK_SHARE * period;
    if tick_fits && needed <= allowed {
        return Ok(delay);
    }
    Err(format!(
        "this machine cannot hold the bundle's {rate} Hz\n  \
         period: 1 / {rate} Hz = {period:.1} ms\n  \
         tick:   takes {tick:.1} ms and may take {TICK_SHARE} x {period:.1} = {:.1} ms\n  \
         plan:   takes {plan:.1} ms and needs a delay of {PLAN_MARGIN} x ({tick:.1} + {plan:.1}) / \
         {period:.1} = {needed} ticks, rounded up; {bound} {allowed}{}\n{WAYS_OUT}",
        TICK_SHARE * period,
        if tick_fits && cadence == Cadence::Beat {
            wait_advice(timing)
        } else {
            ""
        },
        rate = timing.rate_hz,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMING: Timing = Timing {
        rate_hz: 10.0,
        horizon: 16,
        execute: 4,
        max_steps: 100,
        stride: 1,
        looks: None,
        past: 0,
        measures_time: true,
    };
    const TIMELESS: Timing = Timing {
        measures_time: false,
        ..TIMING
    };

    fn choose(tick: f64, plan: f64, configured: Option<u32>) -> Result<u32, String> {
        choose_delay(&TIMING, Cadence::Beat, Measured { tick, plan }, configured)
    }

    #[test]
    fn only_a_bundle_that_measures_no_time_waits_and_unasked_only_if_it_must() {
        let whole = |timing| Timing {
            execute: 16,
            ..timing
        };
        let (beat, wait) = (Some(Cadence::Beat), Some(Cadence::Wait));

        for (timing, asked, chosen) in [
            (TIMING, None, beat),
            (TIMING, wait, None),
            (whole(TIMING), None, None),
            (TIMELESS, None, beat),
            (TIMELESS, wait, wait),
            (whole(TIMELESS), None, wait),
            (whole(TIMELESS), beat, None),
        ] {
            assert_eq!(Cadence::choose(&timing, asked).ok(), chosen);
        }
    }

    #[test]
    fn slow_plan_is_pointed_to_waiting_which_still_needs_a_fast_tick() {
        let choose =
            |cadence, tick, plan| choose_delay(&TIMELESS, cadence, Measured { tick, plan }, None);

        assert!(
            choose(Cadence::Beat, 0.01, 2.0)
                .unwrap_err()
                .contains("`wait`")
        );
        assert_eq!(choose(Cadence::Wait, 0.01, 2.0), Ok(1));
        assert!(choose(Cadence::Wait, 0.09, 2.0).is_err());
        assert!(choose(Cadence::Wait, 0.01, 25.0).is_err());
    }

    #[test]
    fn delay_covers_the_measured_times_with_a_margin() {
        assert_eq!(choose(0.001, 0.001, None), Ok(1));
        assert_eq!(choose(0.05, 0.1, None), Ok(3));
        assert_eq!(choose(0.001, 0.001, Some(4)), Ok(4));
    }

    #[test]
    fn times_that_do_not_fit_are_refused_with_the_arithmetic() {
        assert!(
            choose(0.09, 0.0, None)
                .unwrap_err()
                .contains("0.8 x 100.0 = 80.0 ms")
        );
        assert!(choose(0.01, 0.3, None).unwrap_err().contains("= 5 ticks"));
        assert!(
            choose(0.05, 0.1, Some(2))
                .unwrap_err()
                .contains("policy.delay_ticks is 2")
        );
        assert!(
            choose(0.001, 0.001, Some(5))
                .unwrap_err()
                .contains("at most")
        );
        assert!(
            choose(0.001, 0.001, Some(0))
                .unwrap_err()
                .contains("at least 1")
        );
    }
}
