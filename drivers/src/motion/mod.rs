//! From timed waypoints to setpoints that keep within a rig's limits.

mod brake;
mod drive;
mod envelope;
mod fault;
mod kinematics;
mod servo;
mod tracker;
mod trajectory;

pub use drive::Drive;
pub use envelope::{Envelope, JointLimits, Taper, Tolerances, Workspace};
pub use fault::MotionFault;
pub use kinematics::{Kinematics, Link};
pub use servo::{Servo, Setpoint};
pub use trajectory::{MAX_WAYPOINTS, Trajectory, Waypoint, minimum_jerk};

/// Position, velocity and acceleration of one joint, in radians and seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct JointMotion {
    position: f64,
    velocity: f64,
    acceleration: f64,
}

impl JointMotion {
    fn at_rest(position: f64) -> Self {
        Self {
            position,
            ..Self::default()
        }
    }

    /// The motion after `time` seconds of constant `jerk`.
    fn advance(self, jerk: f64, time: f64) -> Self {
        Self {
            position: self.position
                + time * (self.velocity + time * (self.acceleration / 2.0 + time * jerk / 6.0)),
            velocity: self.velocity + time * (self.acceleration + time * jerk / 2.0),
            acceleration: self.acceleration + time * jerk,
        }
    }
}
