//! Position control: commands that continue smoothly from the robot's own `q_d`.
//!
//! While no packet is lost, they are the servo's setpoints. When one is, the robot carries `q_d`
//! on at constant acceleration, and judges the next command from there. The commands then steer
//! back to the setpoints within the robot's limits.

use franka::{Robot, RobotState};

use super::{Motion, PERIOD_S, Vector, largest};
use crate::motion::JointLimits;

/// Gains per second: from a position error to a velocity, and from that to an acceleration.
const POSITION_GAIN: f64 = 20.0;
const VELOCITY_GAIN: f64 = 80.0;
const MAX_CORRECTION_RAD_S: f64 = 0.2;

/// An FR3 reports `q_d` in single precision, which is worth up to 0.24 rad/s^2 and 240 rad/s^3.
const LIMIT_SHARE: f64 = 0.95;

/// The robot gives up after this long without a command. No acceleration is commanded that would
/// pass the velocity limit if it were kept up until then.
const LONGEST_GAP_S: f64 = 0.02;

pub struct Follower {
    limits: Vec<JointLimits>,
    sent: Vector,
}

impl Follower {
    pub fn new(limits: Vec<JointLimits>) -> Self {
        Self {
            limits,
            sent: Vector::default(),
        }
    }

    /// Whether the robot's `q_d` has come to rest at `setpoint`.
    pub fn done(&self, state: &RobotState, setpoint: &Motion) -> bool {
        let error = std::array::from_fn(|j| setpoint.position[j] - state.q_d[j]);
        largest(&error) < 1e-5 && largest(&state.dq_d) < 1e-4 && largest(&state.ddq_d) < 0.01
    }

    /// `before` is the setpoint of the last cycle, which `q_d` should equal.
    pub fn command(
        &mut self,
        state: &RobotState,
        robot: &Robot,
        before: &Motion,
        setpoint: &Motion,
    ) -> Vector {
        let fastest_down = robot.lower_joint_velocity_limits(&state.q_d);
        let fastest_up = robot.upper_joint_velocity_limits(&state.q_d);

        self.sent = std::array::from_fn(|j| {
            let arrived = self.sent[j] as f32 == state.q_d[j] as f32;
            let position = if arrived { self.sent[j] } else { state.q_d[j] };
            let (velocity, acceleration) = (state.dq_d[j], state.ddq_d[j]);

            let correction = (POSITION_GAIN * (before.position[j] - position))
                .clamp(-MAX_CORRECTION_RAD_S, MAX_CORRECTION_RAD_S);
            let wanted = setpoint.acceleration[j]
                + VELOCITY_GAIN * (before.velocity[j] + correction - velocity);

            let most = LIMIT_SHARE * self.limits[j].acceleration;
            let step = LIMIT_SHARE * self.limits[j].jerk * PERIOD_S;
            let next = wanted
                .min((fastest_up[j].max(0.0) - velocity) / LONGEST_GAP_S)
                .max((fastest_down[j].min(0.0) - velocity) / LONGEST_GAP_S)
                .clamp(-most, most)
                .min(acceleration + step)
                .max(acceleration - step);

            position + (velocity + next * PERIOD_S) * PERIOD_S
        });
        self.sent
    }
}
