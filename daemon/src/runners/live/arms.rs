//! Opens an arm on its servo thread, and starts its gripper's thread.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use anyhow::{Context, Result};
use tactus_drivers::arm::{DeviceError, Devices, franka, realman};
use tactus_drivers::clock;
use tactus_drivers::sim::Pace;

use super::random;
use super::threads::{Priority, Threads};
use crate::bus;
use crate::control::joints::ArmReport;
use crate::rig::{ArmDriver, RigArm};
use crate::runners::arm::{GripperLoop, Port, simulated};
use crate::service::vitals::{self, Loop, Pulse};
use crate::tap::{Source, Tap, tap};

/// Servo reports that may wait for a reader: a few seconds' worth.
const REPORT_BACKLOG: usize = 4096;

fn open(arm: &RigArm, zenoh: &zenoh::Session) -> Result<Devices> {
    Ok(match &arm.driver {
        ArmDriver::Sim => simulated(arm, Pace::RealTime, random()),
        ArmDriver::Franka(settings) => franka::open(settings, arm.gripper.is_some())?,
        ArmDriver::Realman(settings) => realman::open(settings, arm.gripper.is_some())?,
        ArmDriver::Zenoh(settings) => bus::open_arm(zenoh, arm, settings)?,
    })
}

/// Keeps a second Tactus on this machine away from the arm, for as long as the socket lives.
fn claim(arm: &RigArm) -> Result<Option<UnixListener>> {
    let Some(address) = arm.driver.address() else {
        return Ok(None);
    };
    let name = SocketAddr::from_abstract_name(format!("tactus/arm/{address}"))?;
    let claimed = UnixListener::bind_addr(&name).ok().with_context(|| {
        format!(
            "{address} is in use by another Tactus or another arm of this rig; stop that one first"
        )
    })?;
    Ok(Some(claimed))
}

/// What an arm said of itself when it was opened.
pub struct Opened {
    pub description: String,
    pub refusal: Option<DeviceError>,
}

pub type Readers<const N: usize> = [Tap<ArmReport>; N];

/// Hands each of an arm's reports to all its readers.
pub struct Reporter(Vec<Source<ArmReport>>);

impl Reporter {
    pub fn report(&mut self, report: &ArmReport) {
        self.0
            .iter_mut()
            .for_each(|source| source.try_push(report.clone()));
    }
}

pub fn reporter<const N: usize>() -> (Reporter, Readers<N>) {
    let mut sources = Vec::new();
    let readers = std::array::from_fn(|_| {
        let (source, reader) = tap(REPORT_BACKLOG);
        sources.push(source);
        reader
    });
    (Reporter(sources), readers)
}

pub fn spawn<const N: usize>(
    threads: &mut Threads,
    port: Port,
    zenoh: &zenoh::Session,
) -> Result<(Opened, Readers<N>)> {
    let (mut reporter, readers) = reporter();
    let (context, zenoh) = (format!("cannot open arms.{}", port.arm.name), zenoh.clone());
    let opened = threads.open_and_repeat("servo", Priority::Servo, move || {
        let claim = claim(&port.arm)?;
        let devices = open(&port.arm, &zenoh)?;
        let (mut servo, gripper) = port.connect(devices)?;
        let opened = Opened {
            description: servo.drive().describe(),
            refusal: servo.drive().refusal(),
        };

        let pulse = Pulse::new(Loop::Servo);
        // Only after a panic does a cycle begin with the arm still owed a setpoint.
        let mut owed = false;
        let cycle = move || {
            let _held = &claim;
            pulse.beat();
            let resting_since = clock::now();
            if !owed {
                servo.wait();
                owed = true;
            }
            let woke = clock::now();
            vitals::checkpoint("servo");
            let mut report = servo.act();
            owed = false;
            report.woke_late_by = (report.at > resting_since).then(|| woke.since(report.at));
            // A failing arm keeps no beat, and may have taken long to say so.
            if report.fault.is_some() {
                report.at = clock::now();
            }
            if report.braking_began.is_some() {
                report.braking_began = Some(clock::now());
            }
            reporter.report(&report);
        };
        Ok((cycle, (opened, gripper)))
    });
    let (opened, gripper) = opened.context(context)?;

    if let Some(mut gripper) = gripper {
        threads.repeat("gripper", Priority::Device, move || {
            let now = clock::now();
            gripper.cycle(now);
            clock::sleep_until(now.plus(GripperLoop::PERIOD_S));
        })?;
    }
    Ok((opened, readers))
}
