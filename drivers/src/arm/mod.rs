//! What the servo needs from an arm and from a gripper.

pub mod franka;
pub mod panda;
pub mod realman;

use std::sync::Arc;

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

/// Why a device cannot go on. Cloning it allocates nothing, so a driver can repeat it each cycle.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct DeviceError(Arc<str>);

impl DeviceError {
    pub fn new(cause: impl ToString) -> Self {
        Self(cause.to_string().into())
    }
}

/// An arm, and its gripper if the rig names one.
pub type Devices = (Box<dyn Arm>, Option<Box<dyn Gripper>>);

/// An arm that follows position setpoints. It is opened on its servo thread and stays there.
///
/// Opening it moves nothing. `read` and `write` must not allocate while all is well. An error from
/// any call means that the driver has stopped the arm as best it can and has released it, and the
/// driver then repeats that error until `recover`.
pub trait Arm {
    /// Seconds between cycles.
    fn period(&self) -> f64;

    /// The model, versions and mode, in one line.
    fn describe(&self) -> String;

    /// Waits for the next cycle and returns its state, engaged or not. This call paces the servo,
    /// so it must take about a period even when it fails.
    fn read(&mut self) -> Result<ArmState, DeviceError>;

    /// A fault that leaves the arm under control, so that the servo can still brake it.
    fn trouble(&self) -> Option<DeviceError> {
        None
    }

    /// Why `engage` would be refused in the robot's present mode.
    fn refusal(&self) -> Option<DeviceError> {
        None
    }

    /// Takes control of the arm at rest. Returns the position that setpoints must start from.
    fn engage(&mut self) -> Result<Joints, DeviceError>;

    /// Sets the position for this cycle. While engaged, one call follows each `read`.
    fn write(&mut self, setpoint: &Joints) -> Result<(), DeviceError>;

    /// Hands the arm back to its own controller. It comes in place of a `write`, at rest.
    fn release(&mut self) -> Result<(), DeviceError>;

    /// The last `release` needs more `read`s to complete.
    fn releasing(&self) -> bool {
        false
    }

    /// Clears the device's own fault, and reconnects if need be. It moves nothing.
    fn recover(&mut self) -> Result<(), DeviceError>;
}

/// A parallel gripper. It has a thread to itself, so its calls may block, but not for a whole
/// move. After an error, later calls try again.
pub trait Gripper: Send {
    /// The opening in metres.
    fn width(&mut self, now: Stamp) -> Result<f64, DeviceError>;

    /// Starts moving the fingers to an opening in metres.
    fn move_to(&mut self, width: f64) -> Result<(), DeviceError>;

    /// Stops the fingers where they are and keeps any grip.
    fn hold(&mut self) -> Result<(), DeviceError>;

    /// The last `hold` needs more calls of `width` to complete.
    fn stopping(&self) -> bool {
        false
    }
}
