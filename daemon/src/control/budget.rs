//! Whether measured times fit a bundle's period and horizon, and the chunk delay that they need.

use tactus_models::Timing;

use super::LOOKAHEAD;

/// The share of a period that a tick may take. The rest lets the loop catch up after an overrun.
const TICK_SHARE: f64 = 0.8;
/// Plans get this much more time than was measured.
const PLAN_MARGIN: f64 = 1.5;

const WAYS_OUT: &str = "Ways out: a faster machine; more policy.tick_threads or \
    policy.planner_threads; a smaller policy, or one trained at a lower rate. `tactus eval` runs \
    any bundle in lock-step.";

/// Seconds for one tick and for one plan.
#[derive(Clone, Copy, Debug)]
pub struct Measured {
    pub tick: f64,
    pub plan: f64,
}

/// The longest delay at which a chunk is adopted before the next plan starts, and still lasts
/// until the next chunk is adopted.
pub fn longest_delay(timing: &Timing) -> u32 {
    (timing
        .horizon
        .saturating_sub(timing.execute + LOOKAHEAD - 1))
    .min(timing.execute)
}

pub fn check_delay(timing: &Timing, delay: u32) -> Result<(), String> {
    if (1..=longest_delay(timing)).contains(&delay) {
        return Ok(());
    }
    Err(format!(
        "a delay of {delay} ticks does not fit this bundle: it must be at least 1 and at most \
         min(execute {0}, horizon {1} - execute {0} - {2}) = {3}",
        timing.execute,
        timing.horizon,
        LOOKAHEAD - 1,
        longest_delay(timing)
    ))
}

/// The delay in ticks, or the arithmetic that rules the bundle out on this machine.
pub fn choose_delay(
    timing: &Timing,
    measured: Measured,
    configured: Option<u32>,
) -> Result<u32, String> {
    let (period, tick, plan) = (
        timing.period() * 1e3,
        measured.tick * 1e3,
        measured.plan * 1e3,
    );
    let needed = (PLAN_MARGIN * (tick + plan) / period).ceil().max(1.0) as u32;
    let allowed = configured.unwrap_or(longest_delay(timing));
    let bound = match configured {
        Some(_) => "policy.delay_ticks is",
        None => "the bundle allows",
    };
    check_delay(timing, configured.unwrap_or(1))?;

    if tick <= TICK_SHARE * period && needed <= allowed {
        return Ok(configured.unwrap_or(needed));
    }
    Err(format!(
        "this machine cannot hold the bundle's {rate} Hz\n  \
         period: 1 / {rate} Hz = {period:.1} ms\n  \
         tick:   takes {tick:.1} ms and may take {TICK_SHARE} x {period:.1} = {:.1} ms\n  \
         plan:   takes {plan:.1} ms and needs a delay of {PLAN_MARGIN} x ({tick:.1} + {plan:.1}) / \
         {period:.1} = {needed} ticks, rounded up; {bound} {allowed}\n{WAYS_OUT}",
        TICK_SHARE * period,
        rate = timing.rate_hz,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(tick: f64, plan: f64, configured: Option<u32>) -> Result<u32, String> {
        let timing = Timing {
            rate_hz: 10.0,
            horizon: 16,
            execute: 4,
            max_steps: 100,
        };
        choose_delay(&timing, Measured { tick, plan }, configured)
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
