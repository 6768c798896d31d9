//! One cycle of an arm's servo, and one of its gripper. They share only wait-free cells.

use std::sync::Arc;

use anyhow::Result;
use crossbeam::atomic::AtomicCell;

use tactus_drivers::arm::{DeviceError, Devices, Gripper};
use tactus_drivers::clock::Stamp;
use tactus_drivers::motion::{Drive, MotionFault, Trajectory};

use super::Gate;
use crate::control::joints::ArmReport;
use crate::rig::RigArm;
use crate::tap::{Source, Tap, tap};

const _: () = assert!(AtomicCell::<f64>::is_lock_free() && AtomicCell::<Stamp>::is_lock_free());

/// Commands that may wait for the servo. It takes only the newest.
const COMMAND_BACKLOG: usize = 16;

/// Policies often ask a gripper for a little more than its range. This much is not reported.
const GRIPPER_SLACK_M: f64 = 0.005;

/// A policy must not go on reading a width that has stopped changing.
const GRIPPER_HUNG_AFTER_S: f64 = 2.0;

/// A command's sequence number, and one arm's part of it.
pub(super) type ArmCommand = (u64, Trajectory);

/// Each cell holds only the newest value, so nothing piles up behind a slow gripper.
struct GripperCells {
    /// NaN means hold.
    target: AtomicCell<f64>,
    width: AtomicCell<f64>,
    /// When the gripper's thread last began a cycle.
    alive_at: AtomicCell<Stamp>,
    /// The fingers have a target, or have yet to be stopped.
    busy: AtomicCell<bool>,
}

/// The servo's end of a gripper.
struct GripperLink {
    cells: Arc<GripperCells>,
    errors: Tap<DeviceError>,
    hung: DeviceError,
    widest: f64,
    last_target: f64,
}

/// The place where one arm's devices plug in. It can be taken to the thread that opens them.
pub struct Port {
    pub arm: RigArm,
    gate: Arc<Gate>,
    commands: Tap<ArmCommand>,
}

pub struct ServoLoop {
    drive: Drive,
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

impl Port {
    pub(super) fn new(arm: RigArm, gate: Arc<Gate>) -> (Source<ArmCommand>, Self) {
        let (sender, commands) = tap(COMMAND_BACKLOG);
        (
            sender,
            Self {
                arm,
                gate,
                commands,
            },
        )
    }

    pub fn connect(self, (arm, gripper): Devices) -> Result<(ServoLoop, Option<GripperLoop>)> {
        let drive = Drive::new(arm, self.arm.envelope)?;

        let connect_gripper = |mut gripper: Box<dyn Gripper>| -> Result<_> {
            let width = measure(gripper.as_mut(), drive.state().at)?;
            let cells = Arc::new(GripperCells {
                target: AtomicCell::new(f64::NAN),
                width: AtomicCell::new(width),
                alive_at: AtomicCell::new(drive.state().at),
                busy: AtomicCell::new(false),
            });
            let (report, errors) = tap(1);

            let link = GripperLink {
                cells: cells.clone(),
                errors,
                hung: DeviceError::new("its gripper does not answer; check its connection"),
                widest: self.arm.gripper_width,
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

        let servo = ServoLoop {
            drive,
            gate: self.gate,
            commands: self.commands,
            gripper: link,
            opening: None,
            recoveries: 0,
        };
        Ok((servo, gripper))
    }
}

fn measure(gripper: &mut dyn Gripper, now: Stamp) -> Result<f64, DeviceError> {
    Some(gripper.width(now)?)
        .filter(|width| width.is_finite())
        .ok_or_else(|| DeviceError::new("its gripper reports a width that is not a finite number"))
}

impl GripperLink {
    fn is_hung(&self, now: Stamp) -> bool {
        now.since(self.cells.alive_at.load()) > GRIPPER_HUNG_AFTER_S
    }

    /// There is nothing more that waiting could do for the gripper.
    fn settled(&self, now: Stamp) -> bool {
        !self.cells.busy.load() || self.is_hung(now)
    }

    fn error(&mut self, now: Stamp) -> Option<DeviceError> {
        let hung = self.is_hung(now);
        (self.errors.drain().last()).or_else(|| hung.then(|| self.hung.clone()))
    }

    /// Passes a target on within the gripper's range, and says whether that limited it.
    fn set(&mut self, asked: Option<f64>) -> bool {
        let target = asked.map(|width| width.clamp(0.0, self.widest));
        self.cells.target.store(target.unwrap_or(f64::NAN));
        self.last_target = target.unwrap_or(self.last_target);
        asked.is_some_and(|asked| (asked - self.last_target).abs() > GRIPPER_SLACK_M)
    }
}

impl ServoLoop {
    pub fn drive(&self) -> &Drive {
        &self.drive
    }

    /// The instant of the last cycle.
    pub fn at(&self) -> Stamp {
        self.drive.state().at
    }

    /// Waits for the arm, then sends it one setpoint. Nothing here allocates, logs or locks.
    pub fn cycle(&mut self) -> ArmReport {
        self.wait();
        self.act()
    }

    pub fn wait(&mut self) {
        let asked = self.gate.recoveries();
        if asked != self.recoveries && self.drive.recover() {
            self.recoveries = asked;
        }

        self.drive.wait();
    }

    pub fn act(&mut self) -> ArmReport {
        let now = self.at();
        if let Some(error) = self.gripper.as_mut().and_then(|link| link.error(now)) {
            self.drive.latch(MotionFault::Device(error));
        }

        // The command is taken first: the gate opens before one is sent, so it is then seen open.
        let command = self.commands.drain().last();
        let opening = self.gate.opening();
        let stopped = self.opening.is_some() && opening != self.opening;
        self.opening = opening;
        if stopped {
            self.drive.stop();
        }

        let current = (command.as_ref())
            .filter(|(sequence, _)| opening.is_some_and(|first| *sequence >= first));
        let setpoint = self
            .drive
            .step(opening.is_some(), current.map(|(_, trajectory)| trajectory));
        let gripper_limited =
            (self.gripper.as_mut()).is_some_and(|link| link.set(setpoint.gripper));

        let fault = self.drive.fault();
        if fault.is_some() {
            self.gate.close();
        }
        ArmReport {
            at: now,
            measured: self.drive.state().position.clone(),
            commanded: setpoint.position,
            gripper: (self.gripper.as_ref())
                .map(|link| (link.cells.width.load(), link.last_target)),
            limited: setpoint.limited || gripper_limited,
            engaged: self.drive.engaged(),
            settled: self.drive.released()
                && self.gripper.as_ref().is_none_or(|link| link.settled(now)),
            stale: !self.drive.fresh(),
            unheard: false,
            braking_began: stopped.then_some(now),
            woke_late_by: None,
            fault,
            recoveries: self.recoveries,
        }
    }
}

impl GripperLoop {
    pub const PERIOD_S: f64 = 0.01;

    pub fn cycle(&mut self, now: Stamp) {
        self.cells.alive_at.store(now);
        let target = Some(self.cells.target.load()).filter(|width| !width.is_nan());
        if target.is_some() {
            self.cells.busy.store(true);
        }

        // The command comes first, so that a failing read cannot keep a hold back.
        let commanded = self.command(target);
        let measured =
            measure(self.gripper.as_mut(), now).map(|width| self.cells.width.store(width));
        let result = commanded.and(measured);
        self.cells
            .busy
            .store(target.is_some() || result.is_ok() && self.gripper.stopping());
        if let Err(error) = result {
            self.errors.try_push(error);
        }
    }

    fn command(&mut self, target: Option<f64>) -> Result<(), DeviceError> {
        if target == self.sent {
            return Ok(());
        }
        match target {
            // A move that fails may still have begun, so it too is followed by a hold.
            Some(width) => self.gripper.move_to(*self.sent.insert(width)),
            None => self.gripper.hold().map(|()| self.sent = None),
        }
    }
}
