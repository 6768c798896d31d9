//! The quickest way for one joint to come to rest within its acceleration and jerk limits.

use super::{JointLimits, JointMotion};

#[derive(Clone, Copy, Debug)]
pub(super) struct Brake {
    start: JointMotion,
    /// Jerk and duration: build up the deceleration, hold it, release it.
    phases: [(f64, f64); 3],
    /// The highest speeds on the way, down and up.
    pub peak_speeds: [f64; 2],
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
            peak_speeds: [-1.0, 1.0].map(|way| (way * start.velocity).max(way * coasting).max(0.0)),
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

    /// The lowest and highest positions on the way. Both are NaN if the start was not finite.
    pub fn range(&self) -> [f64; 2] {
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

        let (turn, end) = (self.at(turn).position, self.at(f64::INFINITY).position);
        if !end.is_finite() {
            return [f64::NAN; 2];
        }
        [position.min(turn).min(end), position.max(turn).max(end)]
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;
    use rsruckig::prelude::*;

    use super::{Brake, JointLimits, JointMotion};

    /// Ruckig's time-optimal stop: its duration, and where it ends.
    fn ruckig_stop(start: JointMotion, limits: &JointLimits) -> (f64, f64) {
        let mut input = InputParameter::<1>::new(None);
        input.control_interface = ControlInterface::Velocity;
        input.current_velocity[0] = start.velocity;
        input.current_acceleration[0] = start.acceleration;
        input.max_velocity[0] = limits.velocity;
        input.max_acceleration[0] = limits.acceleration;
        input.max_jerk[0] = limits.jerk;

        let mut trajectory = Trajectory::new(None);
        let mut ruckig = Ruckig::<1, ThrowErrorHandler>::new(None, 0.001);
        ruckig.calculate(&input, &mut trajectory).unwrap();
        (
            trajectory.get_duration(),
            trajectory.get_profiles()[0][0].p[7],
        )
    }

    #[test]
    fn brake_equals_ruckigs_and_stays_between_its_extremes() {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        for _ in 0..2000 {
            let limits = JointLimits {
                min: -9.0,
                max: 9.0,
                velocity: 9.0,
                acceleration: 10.0,
                jerk: 10f64.powf(rng.random_range(1.0..4.0)),
                taper: None,
            };
            let start = JointMotion {
                position: 0.0,
                velocity: rng.random_range(-1.3..1.3_f64).powi(3),
                acceleration: rng.random_range(-10.0..10.0),
            };
            let brake = Brake::new(start, &limits);

            let (duration, end) = ruckig_stop(start, &limits);
            assert!((brake.duration() - duration).abs() < 1e-8, "{start:?}");
            assert!(
                (brake.at(duration).position - end).abs() < 1e-8,
                "{start:?}"
            );

            let [low, high] = brake.range();
            let [down, up] = brake.peak_speeds;
            for step in 0..=200 {
                let motion = brake.at(duration * f64::from(step) / 200.0);
                assert!((low - 1e-12..=high + 1e-12).contains(&motion.position));
                assert!((-down - 1e-12..=up + 1e-12).contains(&motion.velocity));
            }
        }
    }
}
