//! What the servo needs from an arm and from a gripper.

pub mod panda;

use crate::Joints;
use crate::clock::Stamp;
use crate::motion::{JointLimits, Kinematics};

/// The fixed facts about a type of arm.
#[derive(Clone, Debug)]
pub struct ArmModel {
    pub kinematics: Kinematics,
    /// The maker's limits. A rig may only tighten them.
    pub limits: Vec<JointLimits>,
    /// The widest opening of its gripper, in metres.
    pub gripper_width: f64,
}

#[derive(Clone, Debug)]
pub struct ArmState {
    pub at: Stamp,
    pub position: Joints,
}

/// Why a device cannot go on. It holds no heap data, because the servo thread passes it on.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct DeviceError(pub &'static str);

/// An arm under position control. Only the servo thread calls it, so nothing here may allocate.
pub trait Arm: Send {
    /// Seconds between cycles.
    fn period(&self) -> f64;

    /// Waits for the next cycle and returns its state. This call paces the servo, so it must
    /// take about a period even when it fails.
    fn read(&mut self) -> Result<ArmState, DeviceError>;

    /// Sets the position for this cycle.
    fn write(&mut self, setpoint: &Joints) -> Result<(), DeviceError>;

    /// Clears the device's own fault, without moving.
    fn recover(&mut self) -> Result<(), DeviceError>;
}

/// A parallel gripper. It has a thread to itself, so its calls may block.
pub trait Gripper: Send {
    /// The opening in metres.
    fn width(&mut self, now: Stamp) -> Result<f64, DeviceError>;

    /// Starts moving the fingers to an opening in metres.
    fn move_to(&mut self, width: f64) -> Result<(), DeviceError>;

    /// Stops the fingers where they are and keeps any grip.
    fn hold(&mut self) -> Result<(), DeviceError>;
}
