//! Geometry and limits of the Franka Panda and FR3 with the Franka Hand, from Franka's
//! specifications.

use std::f64::consts::{FRAC_PI_2, FRAC_PI_4};

use nalgebra::{Isometry3, Vector3};

use super::ArmModel;
use crate::motion::{JointLimits, Kinematics, Link, Taper};

/// Metres from the last joint's frame to the flange.
const FLANGE: f64 = 0.107;
/// Metres from the flange to the point between the fingertips.
pub const HAND_LENGTH: f64 = 0.1034;

pub fn model() -> ArmModel {
    let link = |a, alpha, d| Link {
        a,
        alpha,
        d,
        offset: 0.0,
    };
    let links = [
        link(0.0, 0.0, 0.333),
        link(0.0, -FRAC_PI_2, 0.0),
        link(0.0, FRAC_PI_2, 0.316),
        link(0.0825, FRAC_PI_2, 0.0),
        link(-0.0825, -FRAC_PI_2, 0.384),
        link(0.0, FRAC_PI_2, 0.0),
        link(0.088, FRAC_PI_2, 0.0),
    ];
    let tool = Isometry3::new(
        Vector3::z() * (FLANGE + HAND_LENGTH),
        Vector3::z() * -FRAC_PI_4,
    );

    let joint = |min, max, velocity, acceleration, jerk| JointLimits {
        min,
        max,
        velocity,
        acceleration,
        jerk,
        taper: None,
    };

    ArmModel {
        kinematics: Kinematics::new(&links, tool),
        limits: vec![
            joint(-2.8973, 2.8973, 2.175, 15.0, 7500.0),
            joint(-1.7628, 1.7628, 2.175, 7.5, 3750.0),
            joint(-2.8973, 2.8973, 2.175, 10.0, 5000.0),
            joint(-3.0718, -0.0698, 2.175, 12.5, 6250.0),
            joint(-2.8973, 2.8973, 2.61, 15.0, 7500.0),
            joint(-0.0175, 3.7525, 2.61, 20.0, 10000.0),
            joint(-2.8973, 2.8973, 2.61, 20.0, 10000.0),
        ],
        gripper_width: 0.08,
    }
}

/// The FR3 has the Panda's geometry, and velocity limits that fall toward the ends of each joint.
pub fn fr3() -> ArmModel {
    let joint = |min, max, velocity, deceleration, offset| JointLimits {
        min,
        max,
        velocity,
        acceleration: 10.0,
        jerk: 5000.0,
        taper: Some(Taper {
            min,
            max,
            deceleration,
            offset,
        }),
    };

    ArmModel {
        limits: vec![
            joint(-2.7501, 2.7501, 2.62, 6.0, 0.3),
            joint(-1.7918, 1.7918, 2.62, 2.585, 0.2),
            joint(-2.9065, 2.9065, 2.62, 3.5, 0.2),
            joint(-3.0481, -0.1458, 2.62, 4.0, 0.3),
            joint(-2.8101, 2.8101, 5.26, 17.0, 0.35),
            joint(0.54092, 4.5205, 4.18, 5.5, 0.35),
            joint(-3.0196, 3.0196, 5.26, 17.0, 0.35),
        ],
        ..model()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ready_pose_puts_the_hand_where_franka_reports_it() {
        let ready = [0.0, -1.0, 0.0, -3.0, 0.0, 2.0, 1.0].map(|turns| turns * FRAC_PI_4);
        let tool = model().kinematics.tool(&ready);

        assert!((tool.translation.vector - Vector3::new(0.3069, 0.0, 0.4869)).norm() < 2e-4);
        assert!((tool * Vector3::z() + Vector3::z()).norm() < 1e-9);
        assert!((tool * Vector3::x() - Vector3::x()).norm() < 1e-9);
    }
}
