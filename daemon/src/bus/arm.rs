//! An arm of kind `zenoh`: any robot that publishes ROS 2 joint states and follows setpoints.
//!
//! It sits behind the same servo as every other arm, so what it is sent is within the limits.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::thread::Thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use crossbeam::atomic::AtomicCell;
use tactus_drivers::Joints;
use tactus_drivers::arm::{Arm, ArmState, DeviceError, Devices, Gripper};
use tactus_drivers::clock::{self, Stamp};
use zenoh::pubsub::{Publisher, Subscriber};
use zenoh::{Session, Wait};

use super::{real_time_publisher, zenoh_error};
use crate::config::ZenohArmConfig;
use crate::messages::ros::{JointState, JointTrajectory, Message};
use crate::rig::RigArm;
use crate::tap::{Source, tap};

const FIRST_STATE_PATIENCE_S: f64 = 5.0;
const SILENT_AFTER_S: f64 = 0.25;

/// A robot that has moved this far within this time, without our asking, is not engaged.
const STILL_RAD: f64 = 0.005;
const STILL_S: f64 = 0.1;

/// A robot this close to its last setpoint is taken to be holding it, or for this long to be still
/// on its way there. The next motion starts from that setpoint, and so without a step.
const HOLDING_RAD: f64 = 0.05;
const SETTLING_S: f64 = 0.5;

fn distance(a: &Joints, b: &Joints) -> f64 {
    a.iter()
        .zip(b)
        .map(|(a, b)| (a - b).abs())
        .fold(0.0, f64::max)
}

/// One joint's newest position, and when it came. Joints may come in separate messages.
#[derive(Default)]
struct Reading {
    position: AtomicCell<f64>,
    arrived: AtomicI64,
}

struct States {
    /// The arm's joints, and then its gripper.
    readings: Arc<[Reading]>,
    silence: DeviceError,
    _subscriber: Subscriber<()>,
}

impl States {
    fn subscribe(session: &Session, key: &str, names: Vec<String>) -> Result<Self> {
        let readings: Arc<[Reading]> = names.iter().map(|_| Reading::default()).collect();
        let silence = DeviceError::new(format!(
            "no JointState on {key} has all of {}; check `joints`, and that its sender is connected to \
             the process that has the arm, and over TLS may `drive`",
            names.join(", ")
        ));

        let written = readings.clone();
        let subscriber = (session.declare_subscriber(key.to_owned()))
            .callback(move |sample| {
                let state = JointState::from_cdr(&sample.payload().to_bytes()).unwrap_or_default();
                for (joint, position) in state.positions_of(&names) {
                    written[joint].position.store(position);
                    written[joint]
                        .arrived
                        .store(clock::now().0, Ordering::SeqCst);
                }
            })
            .wait()
            .map_err(zenoh_error)?;

        Ok(Self {
            readings,
            silence,
            _subscriber: subscriber,
        })
    }

    fn fresh(&self, now: Stamp) -> bool {
        (self.readings.iter()).all(|reading| {
            now.since(Stamp(reading.arrived.load(Ordering::SeqCst))) < SILENT_AFTER_S
        })
    }
}

/// One point, due a period after it arrives. Its stamp is zero, which in ROS means "now".
fn publish(
    publisher: &Publisher<'_>,
    period: f64,
    names: &[String],
    position: &[f64],
) -> zenoh::Result<()> {
    let point = JointTrajectory::new(Stamp(0), period, names, &[position.to_vec()]);
    publisher.put(point.to_cdr()).wait()
}

struct ZenohArm {
    states: Arc<States>,
    description: String,
    joints: usize,
    period: f64,
    max_gap: f64,
    next: Stamp,
    /// When the robot last moved, and to where.
    moved: (Stamp, Joints),
    /// The last setpoint, and when it was made.
    last: Option<(Stamp, Joints)>,
    setpoints: Source<(Stamp, Joints)>,
    sender: Thread,
    /// Set by the sender once it has dropped a setpoint. It then sends no more until `recover`.
    behind: Arc<AtomicCell<bool>>,
    backlog: DeviceError,
}

impl ZenohArm {
    fn position(&self) -> Joints {
        self.states.readings[..self.joints]
            .iter()
            .map(|reading| reading.position.load())
            .collect()
    }
}

impl Arm for ZenohArm {
    fn period(&self) -> f64 {
        self.period
    }

    fn describe(&self) -> String {
        self.description.clone()
    }

    fn read(&mut self) -> Result<ArmState, DeviceError> {
        // After a late wake-up the beat starts anew, so setpoints never come in a burst.
        self.next = self.next.plus(self.period).max(clock::now());
        clock::sleep_until(self.next);

        if self.behind.load() {
            return Err(self.backlog.clone());
        }
        let position = self.position();
        if distance(&position, &self.moved.1) > STILL_RAD {
            self.moved = (self.next, position.clone());
        }
        Ok(ArmState {
            at: self.next,
            position,
        })
    }

    fn trouble(&self) -> Option<DeviceError> {
        (!self.states.fresh(self.next)).then(|| self.states.silence.clone())
    }

    fn engage(&mut self) -> Result<Joints, DeviceError> {
        let (now, position) = (clock::now(), self.position());
        let held = (self.last.take()).filter(|(_, last)| distance(last, &position) < HOLDING_RAD);
        let settling = held
            .as_ref()
            .is_some_and(|(at, _)| now.since(*at) < SETTLING_S);
        if now.since(self.moved.0) < STILL_S && !settling {
            return Err(DeviceError::new(
                "the robot is already moving; end whatever drives it",
            ));
        }
        Ok(held.map_or(position, |(_, last)| last))
    }

    fn write(&mut self, setpoint: &Joints) -> Result<(), DeviceError> {
        // After a gap the robot has stopped, and cannot go on at the speed that it had.
        let now = clock::now();
        let gap = (self.last.as_ref())
            .is_some_and(|(at, last)| now.since(*at) > self.max_gap && last != setpoint);
        if gap || self.setpoints.is_full() {
            self.behind.store(true);
            return Err(self.backlog.clone());
        }

        self.setpoints
            .try_push(self.last.insert((now, setpoint.clone())).clone());
        self.sender.unpark();
        Ok(())
    }

    fn release(&mut self) -> Result<(), DeviceError> {
        Ok(())
    }

    fn recover(&mut self) -> Result<(), DeviceError> {
        self.behind.store(false);
        Ok(())
    }
}

struct ZenohGripper {
    states: Arc<States>,
    publisher: Publisher<'static>,
    name: String,
    period: f64,
    target: Option<f64>,
}

impl ZenohGripper {
    fn measured(&self) -> f64 {
        self.states.readings[self.states.readings.len() - 1]
            .position
            .load()
    }
}

/// Opening fingers are stopped where they are. Closing ones keep their target, since that is what
/// makes the grip. The robot's own report becomes a setpoint here, so it must be a possible one.
fn holding_target(target: Option<f64>, measured: f64) -> Option<f64> {
    (measured.is_finite() && target > Some(measured)).then(|| measured.max(0.0))
}

impl Gripper for ZenohGripper {
    fn width(&mut self, _: Stamp) -> Result<f64, DeviceError> {
        Ok(self.measured())
    }

    fn move_to(&mut self, width: f64) -> Result<(), DeviceError> {
        self.target = Some(width);
        publish(
            &self.publisher,
            self.period,
            std::slice::from_ref(&self.name),
            &[width],
        )
        .map_err(DeviceError::new)
    }

    fn hold(&mut self) -> Result<(), DeviceError> {
        holding_target(self.target, self.measured()).map_or(Ok(()), |width| self.move_to(width))
    }
}

/// Call it on the servo's thread, whose priority the sender inherits.
pub fn open_arm(session: &Session, arm: &RigArm, settings: &ZenohArmConfig) -> Result<Devices> {
    let names = arm.joints.iter().chain(&arm.gripper).cloned().collect();
    let states = Arc::new(States::subscribe(session, &settings.state_key, names)?);
    let began = clock::now();
    while !states.fresh(clock::now()) {
        ensure!(
            clock::now().since(began) < FIRST_STATE_PATIENCE_S,
            states.silence.clone()
        );
        std::thread::sleep(Duration::from_millis(10));
    }

    let (period, max_gap) = (1.0 / settings.rate_hz, settings.max_gap_s);
    let publisher = real_time_publisher(session, &settings.command_key)?;
    let (setpoints, mut queued) = tap::<(Stamp, Joints)>(64);
    let behind = Arc::new(AtomicCell::new(false));

    let (names, fell_behind) = (arm.joints.clone(), behind.clone());
    let sender = std::thread::Builder::new()
        .name("setpoints".into())
        .spawn(move || {
            loop {
                for (made, setpoint) in queued.drain() {
                    let timely = !fell_behind.load() && clock::now().since(made) < max_gap;
                    if !timely || publish(&publisher, period, &names, &setpoint).is_err() {
                        fell_behind.store(true);
                    }
                }
                std::thread::park();
            }
        })?;

    let mut gripper: Option<Box<dyn Gripper>> = None;
    if let Some((name, settings)) = arm.gripper.clone().zip(settings.gripper.as_ref()) {
        let publisher = real_time_publisher(session, &settings.command_key)?;
        gripper = Some(Box::new(ZenohGripper {
            states: states.clone(),
            publisher,
            name,
            period,
            target: None,
        }));
    }

    let mut arm = ZenohArm {
        max_gap,
        moved: Default::default(),
        last: None,
        states,
        description: format!(
            "a robot on {} and {}",
            settings.state_key, settings.command_key
        ),
        joints: arm.joints.len(),
        period,
        next: clock::now(),
        setpoints,
        sender: sender.thread().clone(),
        behind,
        backlog: DeviceError::new(format!(
            "setpoints could not be published on {} within {max_gap} s (max_gap_s); give Tactus real-time priority",
            settings.command_key
        )),
    };
    arm.moved.1 = arm.position();
    Ok((Box::new(arm), gripper))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hold_never_sends_an_impossible_width_back_to_the_robot() {
        let measured = [0.02, 0.06, -3.0, f64::NEG_INFINITY, f64::NAN];
        assert_eq!(
            measured.map(|width| holding_target(Some(0.04), width)),
            [Some(0.02), None, Some(0.0), None, None]
        );
    }
}
