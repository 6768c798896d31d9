//! One cycle of an arm's servo, and one of its gripper. They share only lock-free cells.

use std::sync::Arc;

use anyhow::{Context, Result};
use crossbeam::atomic::AtomicCell;
use crossbeam::queue::ArrayQueue;
use tactus_drivers::arm::{Arm, ArmState, DeviceError, Gripper};
use tactus_drivers::clock::Stamp;
use tactus_drivers::motion::{MotionFault, Servo, Trajectory};

use super::{Devices, Gate};
use crate::control::joints::ArmReport;
use crate::rig::RigArm;

const _: () = assert!(AtomicCell::<f64>::is_lock_free());

/// Each cell holds only the newest value, so nothing piles up behind a slow reader.
pub(super) struct Link {
    /// A command's sequence number, and this arm's part of it.
    pub command: ArrayQueue<(u64, Trajectory)>,
    /// NaN means hold.
    gripper_target: AtomicCell<f64>,
    gripper_width: AtomicCell<f64>,
    gripper_error: ArrayQueue<DeviceError>,
}

pub struct ServoLoop {
    arm: Box<dyn Arm>,
    servo: Servo,
    state: ArmState,
    gate: Arc<Gate>,
    link: Arc<Link>,
    opening: Option<u64>,
    recoveries: u64,
    /// The gripper's widest opening and its last target, if there is a gripper.
    gripper: Option<(f64, f64)>,
}

pub struct GripperLoop {
    gripper: Box<dyn Gripper>,
    link: Arc<Link>,
    sent: Option<f64>,
}

pub(super) fn connect(
    rig_arm: &RigArm,
    (mut arm, gripper): Devices,
    gate: Arc<Gate>,
) -> Result<(ServoLoop, Option<GripperLoop>)> {
    let context = || format!("cannot read arms.{}", rig_arm.name);
    let state = arm.read().with_context(context)?;
    let link = Arc::new(Link {
        command: ArrayQueue::new(1),
        gripper_target: AtomicCell::new(f64::NAN),
        gripper_width: AtomicCell::new(f64::NAN),
        gripper_error: ArrayQueue::new(1),
    });

    let mut gripper = gripper.map(|gripper| GripperLoop {
        gripper,
        link: link.clone(),
        sent: None,
    });
    if let Some(gripper) = &mut gripper {
        gripper.try_cycle(state.at).with_context(context)?;
    }

    let servo = ServoLoop {
        servo: Servo::new(rig_arm.envelope.clone(), arm.period(), &state.position),
        arm,
        state,
        gate,
        opening: None,
        recoveries: 0,
        gripper: (gripper.as_ref()).map(|_| (rig_arm.gripper_width, link.gripper_width.load())),
        link,
    };
    Ok((servo, gripper))
}

impl ServoLoop {
    pub(super) fn link(&self) -> Arc<Link> {
        self.link.clone()
    }

    /// The instant of the last cycle.
    pub fn at(&self) -> Stamp {
        self.state.at
    }

    /// Waits for the arm, then sends it one setpoint. Nothing here allocates, logs or locks.
    pub fn cycle(&mut self) -> ArmReport {
        match self.arm.read() {
            Ok(state) => self.state = state,
            Err(error) => {
                self.state.at = self.state.at.plus(self.arm.period());
                self.servo.latch(MotionFault::Device(error));
            }
        }
        if let Some(error) = self.link.gripper_error.pop() {
            self.servo.latch(MotionFault::Device(error));
        }
        self.take_command();

        let setpoint = self.servo.step(self.state.at, &self.state.position);
        if let Err(error) = self.arm.write(&setpoint.position) {
            self.servo.latch(MotionFault::Device(error));
        }
        if let Some((widest, last_target)) = &mut self.gripper {
            let target = setpoint.gripper.map(|width| width.clamp(0.0, *widest));
            self.link.gripper_target.store(target.unwrap_or(f64::NAN));
            *last_target = target.unwrap_or(*last_target);
        }

        if !setpoint.moving {
            self.recover_if_asked();
        }
        if self.servo.fault().is_some() {
            self.gate.close();
        }

        ArmReport {
            at: self.state.at,
            measured: self.state.position.clone(),
            commanded: setpoint.position,
            gripper: (self.gripper).map(|(_, target)| (self.link.gripper_width.load(), target)),
            limited: setpoint.limited,
            at_rest: !setpoint.moving && self.opening.is_none(),
            fault: self.servo.fault(),
            recoveries: self.recoveries,
        }
    }

    fn take_command(&mut self) {
        // The command is taken first: the gate opens before one is sent, so it is then seen open.
        let command = self.link.command.pop();
        let opening = self.gate.opening();
        if opening != self.opening {
            self.opening = opening;
            self.servo.stop();
        }

        if let (Some((sequence, trajectory)), Some(first)) = (command, opening)
            && sequence >= first
        {
            self.servo.follow(self.state.at, &trajectory);
        }
    }

    fn recover_if_asked(&mut self) {
        let asked = self.gate.recoveries();
        if asked != self.recoveries && self.servo.fault().is_some() {
            self.servo.recover(&self.state.position);
            if let Err(error) = self.arm.recover() {
                self.servo.latch(MotionFault::Device(error));
            }
        }
        self.recoveries = asked;
    }
}

impl GripperLoop {
    pub const PERIOD_S: f64 = 0.01;

    pub fn cycle(&mut self, now: Stamp) {
        if let Err(error) = self.try_cycle(now) {
            self.link.gripper_error.force_push(error);
        }
    }

    fn try_cycle(&mut self, now: Stamp) -> Result<(), DeviceError> {
        self.link.gripper_width.store(self.gripper.width(now)?);

        let target = Some(self.link.gripper_target.load()).filter(|width| !width.is_nan());
        if target != self.sent {
            match target {
                Some(width) => self.gripper.move_to(width)?,
                None => self.gripper.hold()?,
            }
            self.sent = target;
        }
        Ok(())
    }
}
