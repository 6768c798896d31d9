//! The Realman RM65-B, over its controller's JSON protocol, and the CTAG2F90-C gripper on its
//! tool port.
//!
//! The servo thread writes pass-through frames to the socket itself. One thread parses the pushed
//! state and another the replies. The gripper has a connection of its own.

mod arm;
mod backlog;
mod client;
mod commands;
mod errors;
mod gripper;
mod handshake;
mod modbus;
mod model;
mod pacer;
mod session;
mod settings;
mod state;

pub use settings::{Follow, GripperSettings, Settings, Stop};

use super::{DeviceError, Devices, Gripper};

const JOINTS: usize = 6;

/// Connects to the arm, and moves nothing. Call it on the servo thread once that has its priority:
/// the driver's own threads run just below it.
pub fn open(settings: &Settings, with_gripper: bool) -> Result<Devices, DeviceError> {
    let invalid = |(key, problem)| DeviceError::new(format!("{key}: {problem}"));
    settings.check().map_err(invalid)?;
    let address = settings.socket_address().map_err(invalid)?;

    let arm = arm::Rm65::open(address, settings)?;
    let gripper = with_gripper
        .then(|| gripper::Ctag::open(address, &settings.gripper))
        .transpose()?;
    Ok((
        Box::new(arm),
        gripper.map(|gripper| Box::new(gripper) as Box<dyn Gripper>),
    ))
}
