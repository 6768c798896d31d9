//! A simulated robot, and a drive on it that keeps the robot's time.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicU8, Ordering};

use serde_json::Value;
use tactus_drivers::Joints;
use tactus_drivers::arm::franka::{self, Control, Settings};
use tactus_drivers::arm::{Arm, ArmState, DeviceError};
use tactus_drivers::clock::Stamp;
use tactus_drivers::motion::{
    Drive, Envelope, MotionFault, Setpoint, Tolerances, Trajectory, Waypoint, Workspace,
    minimum_jerk,
};

pub const CONTROLS: [Control; 2] = [Control::Impedance, Control::Position];
pub const HOME: [f64; 7] = [0.0, -0.3, 0.0, -2.2, 0.0, 1.9, 0.785];

/// The robot's ports are fixed, so each simulator has a loopback address of its own.
pub fn free_address() -> String {
    static NEXT: AtomicU8 = AtomicU8::new(1);
    let [.., high, low] = std::process::id().to_be_bytes();
    let host = NEXT.fetch_add(1, Ordering::Relaxed);
    format!("127.{}.{low}.{host}", high | 0x80)
}

pub struct Peer {
    process: Child,
    output: BufReader<ChildStdout>,
    pub settings: Settings,
}

impl Peer {
    pub fn start() -> Self {
        Self::with(Settings {
            address: free_address(),
            ..Settings::default()
        })
    }

    pub fn with(settings: Settings) -> Self {
        let serve = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/peers/franka/serve");
        let mut process = Command::new(serve)
            .arg(&settings.address)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut peer = Self {
            output: BufReader::new(process.stdout.take().unwrap()),
            process,
            settings,
        };
        assert_eq!(peer.line(), "ready\n", "run tests/peers/franka/setup");
        peer
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line
    }

    /// Gives one of the orders in tests/peers/franka/main.py, and returns the peer's report.
    pub fn order(&mut self, order: &str) -> Value {
        writeln!(self.process.stdin.as_ref().unwrap(), "{order}").unwrap();
        serde_json::from_str(&self.line()).unwrap()
    }

    pub fn kill(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Dates states by their count, so that a test runs the same however busy the machine is.
struct Counted(Box<dyn Arm>, Stamp);

impl Arm for Counted {
    fn period(&self) -> f64 {
        self.0.period()
    }

    fn describe(&self) -> String {
        self.0.describe()
    }

    fn read(&mut self) -> Result<ArmState, DeviceError> {
        self.1 = self.1.plus(self.period());
        (self.0.read()).map(|state| ArmState {
            at: self.1,
            ..state
        })
    }

    fn engage(&mut self) -> Result<Joints, DeviceError> {
        self.0.engage()
    }

    fn write(&mut self, setpoint: &Joints) -> Result<(), DeviceError> {
        self.0.write(setpoint)
    }

    fn release(&mut self) -> Result<(), DeviceError> {
        self.0.release()
    }

    fn recover(&mut self) -> Result<(), DeviceError> {
        self.0.recover()
    }
}

pub struct Rig {
    pub drive: Drive,
    pub envelope: Envelope,
    pub peer: Peer,
}

impl Rig {
    pub fn new(control: Control) -> Self {
        Self::with(control, |_| {})
    }

    pub fn with(control: Control, adjust: impl FnOnce(&mut Envelope)) -> Self {
        let mut peer = Peer::start();
        peer.settings.control = control;
        let model = peer.settings.model();
        let mut envelope = Envelope {
            joints: model.limits,
            kinematics: model.kinematics,
            workspace: Workspace {
                min: [-2.0; 3],
                max: [2.0; 3],
            },
            // These tests ask for more than the limits allow.
            tool_speed: 1.5,
            tolerances: Tolerances {
                limiting_rad: f64::INFINITY,
                ..Tolerances::default()
            },
        };
        adjust(&mut envelope);

        let (arm, _) = franka::open(&peer.settings, false).unwrap();
        let drive = Drive::new(Box::new(Counted(arm, Stamp(0))), envelope.clone()).unwrap();
        Self {
            drive,
            envelope,
            peer,
        }
    }

    pub fn position(&self) -> Joints {
        self.drive.state().position.clone()
    }

    pub fn cycle(&mut self, active: bool, trajectory: Option<&Trajectory>) -> Setpoint {
        self.drive.wait();
        self.drive.step(active, trajectory)
    }

    /// A minimum-jerk path from here.
    pub fn path_to(&self, goal: &[f64], seconds: f64) -> Trajectory {
        let state = self.drive.state();
        let waypoint = |phase: f64| Waypoint {
            due: state.at.plus(phase * seconds),
            position: (state.position.iter().zip(goal))
                .map(|(from, to)| from + (to - from) * minimum_jerk(phase))
                .collect(),
            gripper: None,
        };
        (1..=20).map(|k| waypoint(f64::from(k) / 20.0)).collect()
    }

    /// Follows a trajectory for this many cycles, and shows `watch` the drive and each setpoint.
    pub fn follow(
        &mut self,
        trajectory: &Trajectory,
        cycles: usize,
        mut watch: impl FnMut(&Drive, &Setpoint),
    ) {
        for cycle in 0..cycles {
            let setpoint = self.cycle(true, (cycle == 0).then_some(trajectory));
            watch(&self.drive, &setpoint);
        }
    }

    /// Starts turning the first joint, and returns while it turns.
    pub fn set_off(&mut self) {
        let mut goal = self.position();
        goal[0] += 0.3;
        self.follow(&self.path_to(&goal, 0.6), 200, |_, _| {});
    }

    /// Brakes, and returns once the robot has ended every motion that it has not aborted.
    pub fn come_to_rest(&mut self) {
        let finished = self.peer.order("report")["finished"].clone();
        for _ in 0..100 {
            self.idle(20);
            self.assert_no_fault();
            if self.peer.order("report")["finished"] != finished {
                return self.idle(5);
            }
        }
        panic!("the motion never ended");
    }

    pub fn idle(&mut self, cycles: usize) {
        for _ in 0..cycles {
            self.cycle(false, None);
        }
    }

    pub fn assert_moves(&mut self) {
        let mut goal = self.position();
        goal[0] -= 0.1;
        self.follow(&self.path_to(&goal, 0.3), 400, |_, _| {});
        self.come_to_rest();
        assert!(gap(&self.position(), &goal) < 0.01, "{:?}", self.position());
    }

    pub fn assert_no_fault(&self) {
        assert_eq!(self.drive.fault(), None, "{}", self.drive.describe());
    }

    pub fn device_fault(&self) -> String {
        match self.drive.fault() {
            Some(MotionFault::Device(error)) => error.to_string(),
            other => panic!("{other:?} is no fault of the device"),
        }
    }
}

/// The largest difference in any joint.
pub fn gap(a: &[f64], b: &[f64]) -> f64 {
    (a.iter().zip(b)).fold(0.0, |most, (a, b)| (a - b).abs().max(most))
}

#[track_caller]
pub fn assert_says(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "no {part:?} in {message:?}");
    }
}
