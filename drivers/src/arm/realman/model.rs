//! Geometry and limits of the RM65-B, from Realman's specifications.

use nalgebra::Isometry3;

use super::pacer::SHORTEST_CYCLE;
use super::{JOINTS, Settings};
use crate::arm::ArmModel;
use crate::motion::{JointLimits, Kinematics, Link};

/// Each joint turns this far to either side of zero.
pub const RANGE_DEG: [f64; JOINTS] = [178.0, 130.0, 135.0, 178.0, 128.0, 360.0];

/// Joints 3 to 6 are rated for 225, but every joint ignores a pass-through frame above this.
pub const PASS_THROUGH_DEG_S: f64 = 180.0;

/// The controller's limit is 600. At 200 Hz, cutting frames to 0.001 degree adds up to 80.
const ACCELERATION_DEG_S2: f64 = 510.0;

/// Realman states none. This builds up full acceleration in 18 ms, so over two frames or more.
const JERK_RAD_S3: f64 = 500.0;

impl Settings {
    pub fn model(&self) -> ArmModel {
        let link = |a, alpha: f64, d, offset: f64| Link {
            a,
            alpha: alpha.to_radians(),
            d,
            offset: offset.to_radians(),
        };
        let links = [
            link(0.0, 0.0, 0.2405, 0.0),
            link(0.0, 90.0, 0.0, 90.0),
            link(0.256, 0.0, 0.0, 90.0),
            link(0.0, 90.0, 0.21, 0.0),
            link(0.0, -90.0, 0.0, 0.0),
            link(0.0, 90.0, 0.144, 0.0),
        ];
        let tool = Isometry3::translation(0.0, 0.0, self.tool_length_m);

        let joint = |range: f64| JointLimits {
            min: -range.to_radians(),
            max: range.to_radians(),
            // A frame that comes early looks faster than it is.
            velocity: (PASS_THROUGH_DEG_S * SHORTEST_CYCLE).to_radians(),
            acceleration: ACCELERATION_DEG_S2.to_radians(),
            jerk: JERK_RAD_S3,
            taper: None,
        };

        ArmModel {
            kinematics: Kinematics::new(&links, tool),
            limits: RANGE_DEG.map(joint).into(),
            gripper_width: self.gripper.stroke_m,
        }
    }
}
