//! The quickest way for one joint to come to rest within its acceleration and jerk limits.

use super::{JointLimits, JointMotion};

#[derive(Clone, Copy, Debug)]
pub(super) struct Brake {
    start: JointMotion,
    /// Jerk and duration: build up the deceleration, hold it, release it.
    phases: [(f64, f64); 3],
    /// The highest speed on the way.
    pub peak_speed: f64,
}

impl Brake {
    pub fn new(start: JointMotion, limits: &JointLimits) -> Self {
        let jerk = limits.jerk;

        // The velocity that is left if the acceleration is only ramped to zero.
        let coasting =
            start.velocity + start.acceleration * start.acceleration.abs() / (2.0 * jerk);
        let direction = coasting.signum();
        let (velocity, acceleration) = (direction * start.velocity, direction * start.acceleration);

        let unlimited_squared = (jerk * velocity + acceleration.powi(2) / 2.0).max(0.0);
        let peak = unlimited_squared.sqrt().min(limits.acceleration);
        let hold = (unlimited_squared - peak.powi(2)) / (jerk * limits.acceleration);

        Self {
            start,
            phases: [
                (-direction * jerk, ((acceleration + peak) / jerk).max(0.0)),
                (0.0, hold.max(0.0)),
                (direction * jerk, peak / jerk),
            ],
            peak_speed: start.velocity.abs().max(coasting.abs()),
        }
    }

    pub fn duration(&self) -> f64 {
        self.phases.iter().map(|(_, duration)| duration).sum()
    }

    pub fn at(&self, mut time: f64) -> JointMotion {
        let mut motion = self.start;
        for (jerk, duration) in self.phases {
            if time < duration {
                return motion.advance(jerk, time);
            }
            motion = motion.advance(jerk, duration);
            time -= duration;
        }
        JointMotion::at_rest(motion.position)
    }

    /// The positions between which the joint stays: its start, any turning point, and its end.
    pub fn extremes(&self) -> [f64; 3] {
        let JointMotion {
            position,
            velocity,
            acceleration,
        } = self.start;
        let jerk = self.phases[0].0;

        // The joint turns round only if it still moves against the direction it is braked from.
        let turn = if velocity * jerk > 0.0 {
            let root = (acceleration.powi(2) - 2.0 * jerk * velocity)
                .max(0.0)
                .sqrt();
            (acceleration.abs() - root) / jerk.abs()
        } else {
            0.0
        };

        [
            position,
            self.at(turn).position,
            self.at(f64::INFINITY).position,
        ]
    }
}
