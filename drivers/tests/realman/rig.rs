//! The stand-in as a child process, and a `Drive` connected to it.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tactus_drivers::Joints;
use tactus_drivers::arm::realman::{self, Settings};
use tactus_drivers::motion::{
    Drive, Envelope, MotionFault, Setpoint, Tolerances, Trajectory, Waypoint, Workspace,
};

pub const PEERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/peers/realman");
pub const HOME_DEG: [f64; 6] = [0.0, 20.0, 70.0, 0.0, 60.0, 0.0];
pub const GENERATIONS: [&str; 2] = ["--generation 3", "--generation 4"];

pub fn radians(degrees: [f64; 6]) -> Joints {
    degrees.into_iter().map(f64::to_radians).collect()
}

/// Repeats `done` until it holds. The deadline only keeps a failure from hanging.
#[track_caller]
pub fn eventually(mut done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(20);
    while !done() {
        assert!(Instant::now() < deadline, "it never happened");
    }
}

#[track_caller]
pub fn assert_says(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in {text:?}");
    }
}

pub struct StandIn {
    child: Child,
    answers: BufReader<ChildStdout>,
    pub address: String,
}

impl StandIn {
    pub fn start(arguments: &str) -> Self {
        let mut child = Command::new(format!("{PEERS}/serve"))
            .args(arguments.split_whitespace())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("the stand-in needs python3");
        let mut answers = BufReader::new(child.stdout.take().unwrap());
        let mut ready = String::new();
        answers.read_line(&mut ready).unwrap();

        Self {
            address: ready.strip_prefix("ready ").unwrap().trim().into(),
            child,
            answers,
        }
    }

    /// The time limits are at their widest, so that a busy machine causes no fault.
    pub fn settings(&self) -> Settings {
        Settings {
            address: self.address.clone(),
            state_timeout_s: 2.0,
            max_backlog_s: 2.0,
            max_gap_s: 2.0,
            ..Settings::default()
        }
    }

    pub fn tell(&mut self, command: &str) -> Value {
        let stdin = self.child.stdin.as_mut().unwrap();
        stdin.write_all(format!("{command}\n").as_bytes()).unwrap();
        let mut answer = String::new();
        self.answers.read_line(&mut answer).unwrap();
        serde_json::from_str(&answer).unwrap()
    }

    pub fn number(&mut self, key: &str) -> f64 {
        self.tell("report")[key].as_f64().unwrap()
    }

    /// The lines that have come since the last call.
    pub fn received(&mut self) -> Vec<String> {
        serde_json::from_value(self.tell("received")["received"].take()).unwrap()
    }

    /// The pass-through frames among `received`, in degrees.
    pub fn frames(&mut self) -> Vec<[f64; 6]> {
        let frame = |line: &String| {
            let mut command: Value = serde_json::from_str(line).unwrap();
            serde_json::from_value::<[f64; 6]>(command["joint"].take()).ok()
        };
        let frames = self.received();
        (frames.iter().filter_map(frame))
            .map(|frame| frame.map(|angle| angle / 1000.0))
            .collect()
    }

    #[track_caller]
    pub fn wait_for(&mut self, wanted: impl Fn(&Value) -> bool) {
        eventually(|| {
            std::thread::sleep(Duration::from_millis(5));
            wanted(&self.tell("report"))
        });
    }

    /// Waits until a stop is the last word on motion.
    #[track_caller]
    pub fn wait_for_stop(&mut self) {
        self.wait_for(|report| report["last_motion"] == "set_arm_stop");
    }

    #[track_caller]
    pub fn assert_no_violation(&mut self) {
        assert_eq!(self.tell("report")["violations"], Value::Array(vec![]));
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

pub fn envelope(settings: &Settings) -> Envelope {
    let model = settings.model();
    Envelope {
        joints: model.limits,
        kinematics: model.kinematics,
        workspace: Workspace {
            min: [-2.0; 3],
            max: [2.0; 3],
        },
        // Wild chunks and a busy machine must not end a run: the driver is on trial here.
        tool_speed: f64::INFINITY,
        tolerances: Tolerances {
            sustained_s: 100.0,
            silence_s: 100.0,
            ..Tolerances::default()
        },
    }
}

/// The drive comes first, so that it is dropped while the stand-in still runs.
pub struct Rig {
    pub drive: Drive,
    pub peer: StandIn,
}

impl Rig {
    pub fn new(arguments: &str) -> Self {
        Self::with(arguments, |_| {})
    }

    pub fn with(arguments: &str, adjust: impl FnOnce(&mut Settings)) -> Self {
        let peer = StandIn::start(arguments);
        let mut settings = peer.settings();
        adjust(&mut settings);
        let (arm, _) = realman::open(&settings, false).unwrap();
        Self {
            drive: Drive::new(arm, envelope(&settings)).unwrap(),
            peer,
        }
    }

    pub fn idle(&mut self, cycles: u32) {
        for _ in 0..cycles {
            self.drive.wait();
            self.drive.step(false, None);
        }
    }

    /// One cycle toward `path(seconds from now)`.
    pub fn follow(&mut self, path: impl Fn(f64) -> Joints) -> Setpoint {
        self.drive.wait();
        let now = self.drive.state().at;
        let waypoints = [0.05, 0.1, 0.15, 0.2].map(|ahead| Waypoint {
            due: now.plus(ahead),
            position: path(ahead),
            gripper: None,
        });
        (self.drive).step(true, Some(&Trajectory::from_iter(waypoints)))
    }

    /// One cycle of turning the last joint steadily.
    pub fn turn(&mut self) {
        self.follow(|ahead| radians([0.0, 20.0, 70.0, 0.0, 60.0, 300.0 + ahead]));
    }

    /// Turns until the stand-in is seen to move.
    pub fn get_moving(&mut self) {
        let from = self.drive.state().position[5];
        eventually(|| {
            self.turn();
            assert_eq!(self.drive.fault(), None);
            self.drive.state().position[5] > from + 0.02
        });
    }

    pub fn come_to_rest(&mut self) {
        eventually(|| {
            self.idle(1);
            !self.drive.engaged()
        });
        assert_eq!(self.drive.fault(), None);
    }

    pub fn device_fault(&self) -> String {
        match self.drive.fault() {
            Some(MotionFault::Device(error)) => error.to_string(),
            other => panic!("expected a device fault, not {other:?}"),
        }
    }

    pub fn turn_until_fault(&mut self) -> String {
        eventually(|| {
            self.turn();
            self.drive.fault().is_some()
        });
        assert!(!self.drive.engaged());
        self.device_fault()
    }

    /// Recovers, which must move nothing, and shows that the arm then moves again.
    pub fn recover_and_move(&mut self) {
        self.peer.wait_for_stop();
        let before = self.peer.tell("report");

        assert!(self.drive.recover());
        self.idle(20);
        assert_eq!(self.drive.fault(), None);
        let after = self.peer.tell("report");
        assert_eq!(after["frames"], before["frames"]);
        assert_eq!(after["joints_deg"], before["joints_deg"]);

        self.get_moving();
        self.come_to_rest();
        self.peer.assert_no_violation();
    }
}
