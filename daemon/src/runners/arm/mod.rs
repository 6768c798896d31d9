//! The arm side: the gate that a stop closes, the inlet for commands, and each arm's loops.

mod gate;
mod inlet;
mod lease;
mod loops;

pub use gate::Gate;
pub use inlet::Inlet;
pub use lease::{LEASE_S, Lease};
pub use loops::{GripperLoop, Port, ServoLoop};

use std::sync::Arc;

use anyhow::Result;
use tactus_drivers::arm::Devices;
use tactus_drivers::sim::{Pace, SimArm, SimGripper};

use crate::rig::{Rig, RigArm};

/// The way from a joint command to each arm, before the devices are there.
pub fn wire(rig: &Rig, boot: &str) -> (Arc<Gate>, Inlet, Vec<Port>) {
    let gate = Arc::new(Gate::default());
    let (queues, ports) = (rig.arms.iter())
        .map(|arm| {
            let (queue, port) = Port::new(arm.clone(), gate.clone());
            ((arm.clone(), queue), port)
        })
        .unzip();
    (gate, Inlet::new(boot, queues), ports)
}

/// A simulated arm at home, with its gripper open. `seed` picks its lag.
pub fn simulated(arm: &RigArm, pace: Pace, seed: u64) -> Devices {
    (
        Box::new(SimArm::new(arm.home.clone(), pace, seed)),
        (arm.gripper.as_ref()).map(|_| Box::new(SimGripper::new(arm.gripper_width)) as _),
    )
}

/// The whole arm side on the caller's thread.
pub struct ArmSide {
    pub gate: Arc<Gate>,
    pub inlet: Inlet,
    pub servos: Vec<ServoLoop>,
    pub grippers: Vec<GripperLoop>,
}

impl ArmSide {
    pub fn new(rig: &Rig, boot: &str, open: impl Fn(&RigArm) -> Devices) -> Result<Self> {
        let (gate, inlet, ports) = wire(rig, boot);
        let (mut servos, mut grippers) = (Vec::new(), Vec::new());
        for port in ports {
            let devices = open(&port.arm);
            let (servo, gripper) = port.connect(devices)?;
            servos.push(servo);
            grippers.extend(gripper);
        }
        Ok(Self {
            gate,
            inlet,
            servos,
            grippers,
        })
    }
}
