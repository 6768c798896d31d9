//! One cycle of an arm's servo, and one of its gripper. They share only wait-free cells.

use std::sync::Arc;

use anyhow::{Context, Result};
use crossbeam::atomic::AtomicCell;

use tactus_drivers::arm::{Arm, ArmState, DeviceError, Gripper};
use tactus_drivers::clock::Stamp;
use tactus_drivers::motion::{MotionFault, Servo, Trajectory};

use super::{Devices, Gate};
use crate::control::joints::ArmReport;
use crate::rig::RigArm;
use crate::tap::{Source, Tap, tap};

const _: () = assert!(AtomicCell::<f64>::is_lock_free());

/// Commands that may wait for the servo. It takes only the newest.
const COMMAND_BACKLOG: usize = 16;

/// Policies often ask a gripper for a little more than its range. This much is not reported.
const GRIPPER_SLACK_M: f64 = 0.005;

/// A command's sequence number, and one arm's part of it.
pub(super) type ArmCommand = (u64, Trajectory);

/// Each cell holds only the newest value, so nothing piles up behind a slow gripper.
struct GripperCells {
    /// NaN means hold.
    target: AtomicCell<f64>,
    width: AtomicCell<f64>,
}

/// The servo's end of a gripper.
struct GripperLink {
    cells: Arc<GripperCells>,
    errors: Tap<DeviceError>,
    widest: f64,
    last_target: f64,
}

pub struct ServoLoop {
    arm: Box<dyn Arm>,
    servo: Servo,
    state: ArmState,
    gate: Arc<Gate>,
    commands: Tap<ArmCommand>,
    gripper: Option<GripperLink>,
    opening: Option<u64>,
    recoveries: u64,
}

pub struct GripperLoop {
    gripper: Box<dyn Gripper>,
    cells: Arc<GripperCells>,
    errors: Source<DeviceError>,
    sent: Option<f64>,
}

fn read(arm: &mut dyn Arm) -> Result<ArmState, DeviceError> {
    let state = arm.read()?;
    if state.position.iter().all(|position| position.is_finite()) {
        Ok(state)
    } else {
        Err(DeviceError(
            "it reports a position that is not a finite number",
        ))
    }
}

pub(super) fn connect(
    rig_arm: &RigArm,
    (mut arm, gripper): Devices,
    gate: Arc<Gate>,
) -> Result<(Source<ArmCommand>, ServoLoop, Option<GripperLoop>)> {
    let context = || format!("cannot read arms.{}", rig_arm.name);
    let state = read(arm.as_mut()).with_context(context)?;

    let connect_gripper = |mut gripper: Box<dyn Gripper>| -> Result<_> {
        let width = gripper.width(state.at).with_context(context)?;
        let cells = Arc::new(GripperCells {
            target: AtomicCell::new(f64::NAN),
            width: AtomicCell::new(width),
        });
        let (report, errors) = tap(1);

        let link = GripperLink {
            cells: cells.clone(),
            errors,
            widest: rig_arm.gripper_width,
            last_target: width,
        };
        Ok((
            link,
            GripperLoop {
                gripper,
                cells,
                errors: report,
                sent: None,
            },
        ))
    };
    let (link, gripper) = gripper.map(connect_gripper).transpose()?.unzip();

    let (sender, commands) = tap(COMMAND_BACKLOG);
    let servo = ServoLoop {
        servo: Servo::new(rig_arm.envelope.clone(), arm.period(), &state.position),
        arm,
        state,
        gate,
        commands,
        gripper: link,
        opening: None,
        recoveries: 0,
    };
    Ok((sender, servo, gripper))
}

impl GripperLink {
    /// Passes a target on within the gripper's range, and says whether that limited it.
    fn set(&mut self, asked: Option<f64>) -> bool {
        let target = asked.map(|width| width.clamp(0.0, self.widest));
        self.cells.target.store(target.unwrap_or(f64::NAN));
        self.last_target = target.unwrap_or(self.last_target);
        asked.is_some_and(|asked| (asked - self.last_target).abs() > GRIPPER_SLACK_M)
    }
}

impl ServoLoop {
    /// The instant of the last cycle.
    pub fn at(&self) -> Stamp {
        self.state.at
    }

    /// Waits for the arm, then sends it one setpoint. Nothing here allocates, logs or locks.
    pub fn cycle(&mut self) -> ArmReport {
        // The device recovers first, so that the servo then rests where the arm is now.
        let asked = self.gate.recoveries();
        let recovering = asked != self.recoveries && !self.servo.moving();
        let faulted = self.servo.fault().is_some();
        let cleared = if recovering && faulted {
            self.arm.recover()
        } else {
            Ok(())
        };

        match read(self.arm.as_mut()).and_then(|state| cleared.map(|()| state)) {
            Ok(state) => {
                self.state = state;
                if recovering && faulted {
                    self.servo.recover(&self.state.position);
                }
            }
            Err(error) => {
                self.state.at = self.state.at.plus(self.arm.period());
                self.servo.latch(MotionFault::Device(error));
            }
        }
        if recovering {
            self.recoveries = asked;
        }
        if let Some(error) = self
            .gripper
            .as_mut()
            .and_then(|link| link.errors.drain().last())
        {
            self.servo.latch(MotionFault::Device(error));
        }
        self.take_command();

        let setpoint = self.servo.step(self.state.at, &self.state.position);
        if let Err(error) = self.arm.write(&setpoint.position) {
            self.servo.latch(MotionFault::Device(error));
        }
        let gripper_limited =
            (self.gripper.as_mut()).is_some_and(|link| link.set(setpoint.gripper));
        if self.servo.fault().is_some() {
            self.gate.close();
        }

        ArmReport {
            at: self.state.at,
            measured: self.state.position.clone(),
            commanded: setpoint.position,
            gripper: (self.gripper.as_ref())
                .map(|link| (link.cells.width.load(), link.last_target)),
            limited: setpoint.limited || gripper_limited,
            at_rest: !setpoint.moving && self.opening.is_none(),
            fault: self.servo.fault(),
            recoveries: self.recoveries,
        }
    }

    fn take_command(&mut self) {
        // The command is taken first: the gate opens before one is sent, so it is then seen open.
        let command = self.commands.drain().last();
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
}

impl GripperLoop {
    pub const PERIOD_S: f64 = 0.01;

    pub fn cycle(&mut self, now: Stamp) {
        if let Err(error) = self.try_cycle(now) {
            self.errors.try_push(error);
        }
    }

    fn try_cycle(&mut self, now: Stamp) -> Result<(), DeviceError> {
        self.cells.width.store(self.gripper.width(now)?);

        let target = Some(self.cells.target.load()).filter(|width| !width.is_nan());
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
