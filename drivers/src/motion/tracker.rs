//! Moves one joint one cycle along its reference, within velocity, acceleration and jerk limits.

use super::trajectory::Target;
use super::{JointLimits, JointMotion};

/// The share of the velocity and acceleration limits that approaches are planned with. The rest
/// absorbs the velocity loop's lag, so that the envelope seldom has to step in.
const CRUISE_SHARE: f64 = 0.97;
const APPROACH_SHARE: f64 = 0.8;

/// A joint that has fallen behind goes at most this much faster than its waypoints, in rad/s. So
/// the arm does not leap after a pause, or at a jump between chunks.
const CATCH_UP: f64 = 0.5;

/// The highest bandwidth of the velocity loop, per second.
const MAX_GAIN: f64 = 100.0;

/// How far, in radians, a gentle stop may carry a joint past its farthest waypoint.
const MAX_OVERSHOOT: f64 = 5e-4;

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

    // The highest velocity toward a waypoint. A gentle stop needs no allowance for the loop's lag.
    let gentle = (limits.acceleration / 4.0).min(2.0 * MAX_OVERSHOOT * gain.powi(2));
    let toward = |position: f64| {
        let distance = position.clamp(limits.min, limits.max) - now.position;
        (approach(distance.abs()).max((2.0 * gentle * distance.abs()).sqrt())).copysign(distance)
    };

    // The reference's acceleration enters as the velocity error that would call for it, so that
    // the bounds on velocity hold it in check too.
    let reference = target.motion;
    let feed_forward = (reference.acceleration + target.jerk * period) / gain;
    // A velocity limit that tapers must hold at the far end of a brake from here.
    let stopping = now.velocity.powi(2) / (APPROACH_SHARE * limits.acceleration * 2.0)
        + now.velocity.abs() * 4.0 / gain;
    let [down, up] = (limits.speeds(now.position - stopping, now.position + stopping))
        .map(|speed| (CRUISE_SHARE * speed).min(target.pace + CATCH_UP));

    let velocity =
        (reference.velocity + feed_forward + approach(reference.position - now.position))
            .max(toward(target.span.0).min(0.0))
            .min(toward(target.span.1).max(0.0))
            .clamp(-down, up);

    let wanted = gain * (velocity - now.velocity);
    let acceleration = wanted.clamp(-limits.acceleration, limits.acceleration);
    let jerk = ((acceleration - now.acceleration) / period).clamp(-limits.jerk, limits.jerk);

    let limited = velocity != 0.0 && (velocity == -down || velocity == up)
        || acceleration != wanted
        || !(limits.min..=limits.max).contains(&target.asked);
    (now.advance(jerk, period), limited)
}
