//! Moves one joint one cycle along its reference, within velocity, acceleration and jerk limits.

use super::trajectory::Target;
use super::{JointLimits, JointMotion};

/// The share of the velocity and acceleration limits that approaches are planned with. The rest
/// absorbs the velocity loop's lag, so that the envelope seldom has to step in.
const CRUISE_SHARE: f64 = 0.97;
const APPROACH_SHARE: f64 = 0.8;

/// The highest bandwidth of the velocity loop, per second.
const MAX_GAIN: f64 = 100.0;

/// Returns the joint's next state, and whether a limit shaped it.
pub(super) fn track(
    now: JointMotion,
    target: &Target,
    limits: &JointLimits,
    period: f64,
) -> (JointMotion, bool) {
    let gain = MAX_GAIN
        .min(0.4 / period)
        .min(limits.jerk / limits.acceleration);

    // The velocity from which the joint settles in `distance` without overshoot.
    let approach = |distance: f64| {
        let deceleration = APPROACH_SHARE * limits.acceleration;
        let lag = deceleration * 4.0 / gain;
        ((lag.powi(2) + 2.0 * deceleration * distance.abs()).sqrt() - lag).copysign(distance)
    };
    let toward = |position: f64| approach(position.clamp(limits.min, limits.max) - now.position);

    let reference = target.motion;
    let wanted = reference.velocity + approach(reference.position - now.position);
    let cruise = CRUISE_SHARE * limits.velocity;
    let velocity = wanted
        .max(toward(target.span.0).min(0.0))
        .min(toward(target.span.1).max(0.0))
        .clamp(-cruise, cruise);

    let feed_forward = if velocity == wanted {
        reference.acceleration
    } else {
        0.0
    };
    let wanted_acceleration = feed_forward + gain * (velocity - now.velocity);
    let acceleration = wanted_acceleration.clamp(-limits.acceleration, limits.acceleration);
    let jerk = ((acceleration - now.acceleration) / period).clamp(-limits.jerk, limits.jerk);

    let limited = velocity.abs() == cruise
        || acceleration != wanted_acceleration
        || !(limits.min..=limits.max).contains(&target.asked);
    (now.advance(jerk, period), limited)
}
