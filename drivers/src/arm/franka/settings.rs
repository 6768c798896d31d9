//! What a rig file says about a Franka, and the limits that follow from it.

use std::ops::RangeInclusive;

use franka::FciVersion;
use serde::{Deserialize, Serialize};

use super::Vector;
use crate::arm::{ArmModel, panda};
use crate::motion::{JointLimits, Taper};

/// What the servo leaves of the robot's limits. The rest is room to make up for lost packets, and
/// for a compliant arm to overshoot, without a reflex.
const POSITION_MARGIN_RAD: f64 = 0.06;
const VELOCITY_SHARE: f64 = 0.95;
const ACCELERATION_SHARE: f64 = 0.85;
const JERK_SHARE: f64 = 0.8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Model {
    Panda,
    Fr3,
}

impl Model {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Panda => "Panda",
            Self::Fr3 => "FR3",
        }
    }

    pub(super) fn protocol(self) -> FciVersion {
        match self {
            Self::Panda => FciVersion::V5,
            Self::Fr3 => FciVersion::V10,
        }
    }

    /// The number of that protocol.
    pub(super) fn version(self) -> u16 {
        match self {
            Self::Panda => 5,
            Self::Fr3 => 10,
        }
    }

    /// The limits at which the robot raises a reflex.
    pub(super) fn specified(self) -> ArmModel {
        match self {
            Self::Panda => panda::model(),
            Self::Fr3 => panda::fr3(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Control {
    /// We send torques: a spring and a damper between each joint and its setpoint.
    Impedance,
    /// We send positions, and the robot's own stiff controller follows them.
    Position,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Settings {
    /// The control box's IP address or host name.
    pub address: String,
    pub model: Model,
    pub control: Control,
    /// The spring and the damper of impedance control.
    pub stiffness_nm_rad: Vector,
    pub damping_nm_s_rad: Vector,
    /// The stiffness of the robot's own controller, in position control.
    pub position_stiffness_nm_rad: Vector,
    /// The outside torque on a joint at which the robot raises a reflex.
    pub collision_torque_nm: Vector,
    /// The same for the force on the tool along x, y and z, and the moment about them.
    pub collision_force_n: [f64; 3],
    pub collision_moment_nm: [f64; 3],
    /// How fast the Hand's opening changes.
    pub hand_speed_m_s: f64,
    pub hand_force_n: f64,
    /// A narrower target closes the Hand until it grips.
    pub hand_grasp_below_m: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            address: String::new(),
            model: Model::Fr3,
            control: Control::Impedance,
            stiffness_nm_rad: [600.0, 600.0, 600.0, 600.0, 250.0, 150.0, 50.0],
            damping_nm_s_rad: [50.0, 50.0, 50.0, 50.0, 30.0, 25.0, 15.0],
            position_stiffness_nm_rad: [3000.0, 3000.0, 3000.0, 2500.0, 2500.0, 2000.0, 2000.0],
            collision_torque_nm: [20.0, 20.0, 18.0, 18.0, 16.0, 14.0, 12.0],
            collision_force_n: [20.0; 3],
            collision_moment_nm: [25.0; 3],
            hand_speed_m_s: 0.1,
            hand_force_n: 30.0,
            hand_grasp_below_m: 0.06,
        }
    }
}

impl Settings {
    /// The key of the first bad setting, and what to do about it.
    pub fn check(&self) -> Result<(), (String, String)> {
        let address = self.address.as_str();
        if address.trim().is_empty() {
            let problem = "fill in the IP address of the robot's control box";
            return Err(("address".into(), problem.into()));
        }
        if address.contains([':', '/', ' ']) {
            let problem = format!("is {address:?}; give an IPv4 address or a host name alone");
            return Err(("address".into(), problem));
        }

        within("stiffness_nm_rad", &self.stiffness_nm_rad, 1.0..=1500.0)?;
        within("damping_nm_s_rad", &self.damping_nm_s_rad, 0.1..=100.0)?;
        within(
            "position_stiffness_nm_rad",
            &self.position_stiffness_nm_rad,
            1.0..=14250.0,
        )?;
        within(
            "collision_torque_nm",
            &self.collision_torque_nm,
            1.0..=100.0,
        )?;
        within("collision_force_n", &self.collision_force_n, 1.0..=100.0)?;
        within(
            "collision_moment_nm",
            &self.collision_moment_nm,
            1.0..=100.0,
        )?;
        within("hand_speed_m_s", &[self.hand_speed_m_s], 0.01..=0.1)?;
        within("hand_force_n", &[self.hand_force_n], 1.0..=70.0)?;
        within(
            "hand_grasp_below_m",
            &[self.hand_grasp_below_m],
            0.001..=0.075,
        )
    }

    /// The arm, with limits a little inside those at which it raises a reflex.
    pub fn model(&self) -> ArmModel {
        let mut model = self.model.specified();
        for limits in &mut model.limits {
            *limits = JointLimits {
                min: limits.min + POSITION_MARGIN_RAD,
                max: limits.max - POSITION_MARGIN_RAD,
                velocity: limits.velocity * VELOCITY_SHARE,
                acceleration: limits.acceleration * ACCELERATION_SHARE,
                jerk: limits.jerk * JERK_SHARE,
                taper: limits.taper.map(|taper| Taper {
                    min: taper.min + POSITION_MARGIN_RAD,
                    max: taper.max - POSITION_MARGIN_RAD,
                    deceleration: taper.deceleration * ACCELERATION_SHARE,
                    ..taper
                }),
            };
        }
        model
    }
}

fn within(key: &str, values: &[f64], range: RangeInclusive<f64>) -> Result<(), (String, String)> {
    match values.iter().find(|value| !range.contains(value)) {
        Some(value) => Err((
            key.into(),
            format!(
                "has {value}; use values from {} to {}",
                range.start(),
                range.end()
            ),
        )),
        None => Ok(()),
    }
}
