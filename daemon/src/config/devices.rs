//! The arms and cameras of a configuration file. Each kind has its settings in a table of its name.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tactus_drivers::arm::{franka, realman};
use tactus_drivers::camera::realsense;
use tactus_drivers::motion::{Link, Tolerances, Workspace};
use tactus_drivers::sim::{Model, View};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ArmKind {
    Sim,
    Franka,
    Realman,
    Zenoh,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ArmConfig {
    pub kind: ArmKind,
    /// For the kind `sim`.
    pub model: Option<Model>,
    pub joints: Option<Vec<String>>,
    pub gripper: Option<String>,
    pub home: Vec<f64>,
    #[serde(default)]
    pub poses: BTreeMap<String, Vec<f64>>,
    pub workspace: Workspace,
    pub base: Option<Base>,
    #[serde(default)]
    pub limits: LimitsConfig,
    #[serde(default)]
    pub tolerances: Tolerances,
    pub franka: Option<franka::Settings>,
    pub realman: Option<realman::Settings>,
    pub zenoh: Option<ZenohArmConfig>,
}

/// Where an upright arm stands, in a frame that all the rig's arms share.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Base {
    pub position: [f64; 3],
    pub yaw_rad: f64,
}

/// One value per joint. What is left out stays at the maker's limit.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LimitsConfig {
    pub min: Option<Vec<f64>>,
    pub max: Option<Vec<f64>>,
    pub velocity: Option<Vec<f64>>,
    pub acceleration: Option<Vec<f64>>,
    pub jerk: Option<Vec<f64>>,
    /// One value, for the tool tip.
    pub tool_speed_m_s: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ZenohArmConfig {
    pub state_key: String,
    pub command_key: String,
    pub rate_hz: f64,
    /// How long a setpoint of a moving arm may be held up.
    #[serde(default = "default_max_gap")]
    pub max_gap_s: f64,
    pub links: Vec<Link>,
    /// The tool tip in the last joint's frame, in metres.
    pub tool: [f64; 3],
    pub gripper: Option<ZenohGripperConfig>,
}

fn default_max_gap() -> f64 {
    0.05
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ZenohGripperConfig {
    pub command_key: String,
    pub width_m: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CameraKind {
    Sim,
    Realsense,
    Zenoh,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CameraConfig {
    pub kind: CameraKind,
    pub size: [u32; 2],
    pub fps: f64,
    pub view: Option<View>,
    pub realsense: Option<realsense::Settings>,
    pub zenoh: Option<ZenohCameraConfig>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ZenohCameraConfig {
    pub key: String,
    /// The time from capture to arrival.
    #[serde(default)]
    pub latency_ms: f64,
}
