//! The arm side: the gate that a stop closes, the inlet for commands, and each arm's loops.

mod gate;
mod inlet;
mod loops;

pub use gate::Gate;
pub use inlet::Inlet;
pub use loops::{GripperLoop, ServoLoop};

use std::sync::Arc;

use anyhow::Result;
use tactus_drivers::arm::{Arm, Gripper};
use tactus_drivers::sim::{Pace, SimArm, SimGripper};

use crate::config::DeviceKind;
use crate::rig::{Rig, RigArm};

pub type Devices = (Box<dyn Arm>, Option<Box<dyn Gripper>>);

/// Everything between a joint command and the devices. There is no other way to an arm.
pub struct ArmSide {
    pub gate: Arc<Gate>,
    pub inlet: Inlet,
    pub servos: Vec<ServoLoop>,
    pub grippers: Vec<GripperLoop>,
}

impl ArmSide {
    /// Opens the rig's devices. Simulated ones start at home, and `seed` picks their lag.
    pub fn open(rig: &Rig, boot: &str, pace: Pace, seed: u64) -> Result<Self> {
        Self::with_devices(rig, boot, |arm| match rig.config.arms[&arm.name].kind {
            DeviceKind::Sim => (
                Box::new(SimArm::new(arm.home.clone(), pace, seed)),
                (arm.gripper.as_ref()).map(|_| Box::new(SimGripper::new(arm.gripper_width)) as _),
            ),
        })
    }

    pub fn with_devices(rig: &Rig, boot: &str, open: impl Fn(&RigArm) -> Devices) -> Result<Self> {
        let gate = Arc::new(Gate::default());
        let (mut queues, mut servos, mut grippers) = (Vec::new(), Vec::new(), Vec::new());

        for arm in &rig.arms {
            let (queue, servo, gripper) = loops::connect(arm, open(arm), gate.clone())?;
            queues.push((arm.clone(), queue));
            servos.push(servo);
            grippers.extend(gripper);
        }

        Ok(Self {
            inlet: Inlet::new(boot, queues),
            gate,
            servos,
            grippers,
        })
    }
}
