//! The arm side on simulated time: which commands reach an arm, and which never do.

#[path = "../../tests/support/allocations.rs"]
mod counting;

use std::sync::{Arc, Mutex};

use tactus::config::{Base, Config};
use tactus::control::joints::ArmReport;
use tactus::messages::JointCommand;
use tactus::messages::ros::JointTrajectory;
use tactus::rig::Rig;
use tactus::runners::arm::{ArmSide, simulated};
use tactus_drivers::Joints;
use tactus_drivers::arm::{Arm, ArmState, DeviceError};
use tactus_drivers::clock::Stamp;
use tactus_drivers::motion::MotionFault;
use tactus_drivers::sim::{Model, Pace, Task};

/// Two arms: `main` with a gripper, and `other` without.
struct Bench {
    rig: Rig,
    side: ArmSide,
}

impl Bench {
    fn new() -> Self {
        let mut config = Config::simulator(Task::Recall, Model::Franka);
        let mut other = config.arms["main"].clone();
        other.joints = Some((1..=7).map(|joint| format!("other{joint}")).collect());
        other.gripper = None;
        config.arms.insert("other".into(), other);
        for (arm, y) in config.arms.values_mut().zip([0.0, 1.5]) {
            arm.base = Some(Base {
                position: [0.0, y, 0.0],
                yaw_rad: 0.0,
            });
        }

        let rig = Rig::new(config).unwrap();
        let side = ArmSide::new(&rig, "boot", |arm| {
            simulated(arm, Pace::LockStep(Stamp(0)), 0)
        })
        .unwrap();
        Self { rig, side }
    }

    fn now(&self) -> Stamp {
        self.side.servos[0].at()
    }

    /// Turns the first joint of each arm and closes the gripper. The joints are listed backwards.
    fn command(&self, sequence: u64, main: f64, other: f64) -> JointCommand {
        let home = &self.rig.arms[0].home;
        let mut action = [&[main], &home[1..], &[0.0], &[other], &home[1..]].concat();
        let mut names = self.rig.joint_names();
        action.reverse();
        names.reverse();

        let trajectory = JointTrajectory::new(self.now(), 0.3, &names, &vec![action; 3]);
        JointCommand::new("boot", 1, sequence, trajectory)
    }

    fn send(&mut self, command: &JointCommand) -> Result<(), String> {
        let now = self.now();
        self.side
            .inlet
            .accept(command, now)
            .map_err(|error| error.to_string())
    }

    fn run(&mut self, ms: u32) -> Vec<ArmReport> {
        let mut reports = Vec::new();
        for _ in 0..ms {
            reports = self
                .side
                .servos
                .iter_mut()
                .map(|servo| servo.cycle())
                .collect();
            self.side.grippers[0].cycle(reports[0].at);
        }
        reports
    }
}

fn turned(reports: &[ArmReport]) -> [f64; 2] {
    [0, 1].map(|arm| (reports[arm].commanded[0] * 1e3).round() / 1e3)
}

#[test]
fn joints_are_matched_by_name_across_arms() {
    let mut bench = Bench::new();
    bench.side.gate.open(1, 0);
    bench.send(&bench.command(1, 0.1, -0.05)).unwrap();

    assert_eq!(turned(&bench.run(800)), [0.1, -0.05]);
}

#[test]
fn nothing_moves_before_a_start() {
    let mut bench = Bench::new();
    bench.send(&bench.command(1, 0.1, 0.1)).unwrap();

    assert_eq!(turned(&bench.run(500)), [0.0, 0.0]);
}

#[test]
fn command_from_before_a_stop_never_moves_the_arm() {
    let mut bench = Bench::new();
    bench.side.gate.open(1, 0);
    let (queued, delayed) = (bench.command(1, 0.1, 0.1), bench.command(2, 0.1, 0.1));
    bench.send(&queued).unwrap();

    // The next episode starts before the servo has even seen the stop.
    bench.side.gate.stop();
    assert!(bench.side.gate.open(3, 1));
    bench.run(10);
    bench.send(&delayed).unwrap();

    assert_eq!(turned(&bench.run(500)), [0.0, 0.0]);
}

#[test]
fn stop_cancels_a_start_that_is_still_on_its_way() {
    let gate = Bench::new().side.gate;
    let stops_when_start_came = gate.stops();
    gate.stop();

    assert!(!gate.open(1, stops_when_start_came));
    assert_eq!(gate.opening(), None);
}

#[test]
fn foreign_expired_repeated_and_malformed_commands_are_refused() {
    let mut bench = Bench::new();
    bench.side.gate.open(1, 0);
    bench.send(&bench.command(5, 0.0, 0.0)).unwrap();

    type Spoil = fn(&mut JointCommand);
    let cases: [(Spoil, &str); 5] = [
        (
            |command| command.tag.boot = "earlier".into(),
            "another boot",
        ),
        (|command| command.tag.expiry_ns = Stamp(0), "expired"),
        (|command| command.tag.sequence = 5, "repeated"),
        (
            |command| command.trajectory.joint_names[0] = "x".into(),
            "no other7",
        ),
        (
            |command| command.trajectory.points[1].positions.clear(),
            "lacks positions",
        ),
    ];
    for (spoil, cause) in cases {
        let mut command = bench.command(6, 0.1, 0.1);
        spoil(&mut command);
        assert!(bench.send(&command).unwrap_err().contains(cause));
    }
    assert_eq!(turned(&bench.run(500)), [0.0, 0.0]);
}

#[test]
fn fault_in_one_arm_stops_all_until_recovery() {
    let mut bench = Bench::new();
    bench.side.gate.open(1, 0);
    bench.send(&bench.command(1, 0.2, f64::NAN)).unwrap();
    let reports = bench.run(500);
    assert_eq!(reports[1].fault, Some(MotionFault::NotFinite));
    assert_eq!(turned(&reports), [0.0, 0.0]);

    bench.side.gate.request_recovery();
    let reports = bench.run(500);
    assert!(
        reports
            .iter()
            .all(|report| report.fault.is_none() && !report.engaged)
    );
    assert_eq!(turned(&reports), [0.0, 0.0]);
}

#[test]
fn gripper_neither_opens_nor_goes_on_after_a_stop() {
    let mut bench = Bench::new();
    bench.side.gate.open(1, 0);
    bench.send(&bench.command(1, 0.0, 0.0)).unwrap();
    bench.run(400);
    bench.side.gate.stop();

    let (width, _) = bench.run(1000)[0].gripper.unwrap();
    assert!((width - 0.04).abs() < 0.001, "{width}");
}

/// What an arm will report, and the last setpoint that it accepted.
type Wire = Arc<Mutex<(Joints, Option<Joints>)>>;

/// Takes no setpoints from its first bad reading until it has recovered.
struct FlakyArm {
    wire: Wire,
    at: Stamp,
    failed: bool,
}

impl Arm for FlakyArm {
    fn period(&self) -> f64 {
        0.001
    }

    fn read(&mut self) -> Result<ArmState, DeviceError> {
        let position = self.wire.lock().unwrap().0.clone();
        self.at = self.at.plus(0.001);
        self.failed |= position[0].is_nan();
        Ok(ArmState {
            at: self.at,
            position,
        })
    }

    fn describe(&self) -> String {
        "a flaky arm".into()
    }

    fn engage(&mut self) -> Result<Joints, DeviceError> {
        Ok(self.wire.lock().unwrap().0.clone())
    }

    fn release(&mut self) -> Result<(), DeviceError> {
        Ok(())
    }

    fn write(&mut self, setpoint: &Joints) -> Result<(), DeviceError> {
        assert!(setpoint.iter().all(|position| position.is_finite()));
        self.wire.lock().unwrap().1 = (!self.failed).then(|| setpoint.clone());
        Ok(())
    }

    fn recover(&mut self) -> Result<(), DeviceError> {
        self.failed = false;
        Ok(())
    }
}

#[test]
fn arm_that_was_moved_during_a_fault_recovers_where_it_is() {
    let rig = Rig::new(Config::simulator(Task::Recall, Model::Franka)).unwrap();
    let wire: Wire = Arc::new(Mutex::new((rig.arms[0].home.clone(), None)));
    let arm = || FlakyArm {
        wire: wire.clone(),
        at: Stamp(0),
        failed: false,
    };
    let mut side = ArmSide::new(&rig, "boot", |_| (Box::new(arm()), None)).unwrap();

    wire.lock().unwrap().0[0] = f64::NAN;
    side.servos[0].cycle();
    side.gate.request_recovery();
    assert!(matches!(
        side.servos[0].cycle().fault,
        Some(MotionFault::Device(_))
    ));

    wire.lock().unwrap().0[0] = 0.7;
    side.gate.request_recovery();
    assert_eq!(side.servos[0].cycle().fault, None);
    assert_eq!(wire.lock().unwrap().1, None);

    side.gate.open(1, 0);
    (0..2).for_each(|_| drop(side.servos[0].cycle()));
    assert_eq!(wire.lock().unwrap().1.as_ref().unwrap()[0], 0.7);
}

#[test]
fn arm_outside_its_envelope_is_never_engaged() {
    let rig = Rig::new(Config::simulator(Task::Recall, Model::Franka)).unwrap();
    let mut astray = rig.arms[0].clone();
    astray.home[1] = 1.2;
    let mut side = ArmSide::new(&rig, "boot", |_| {
        simulated(&astray, Pace::LockStep(Stamp(0)), 0)
    })
    .unwrap();
    assert_eq!(side.servos[0].cycle().fault, None);

    side.gate.open(1, 0);
    let report = side.servos[0].cycle();
    assert!(matches!(
        report.fault,
        Some(MotionFault::OutsideWorkspace { .. })
    ));
    assert!(!report.engaged);
}

#[test]
fn hung_gripper_delays_no_stop_gets_no_backlog_and_becomes_a_fault() {
    let mut bench = Bench::new();
    bench.side.gate.open(1, 0);
    let cycles = |bench: &mut Bench, count| {
        (0..count)
            .map(|_| bench.side.servos[0].cycle())
            .last()
            .unwrap()
    };

    // The gripper's thread is stuck through all of these commands, and the stop.
    for sequence in 1..=10 {
        bench.side.servos[1].cycle();
        bench.send(&bench.command(sequence, 0.2, 0.0)).unwrap();
        cycles(&mut bench, 30);
    }
    bench.side.gate.stop();
    assert!(cycles(&mut bench, 1).braking_began.is_some());
    assert!(!cycles(&mut bench, 100).engaged);
    assert!(matches!(
        cycles(&mut bench, 2000).fault,
        Some(MotionFault::Device(_))
    ));

    assert_eq!(bench.run(1000)[0].gripper.unwrap().0, 0.08);
}

#[test]
fn servo_never_allocates_through_motion_silence_stop_fault_and_recovery() {
    let mut bench = Bench::new();
    // Nobody reads the reports, as when the tick thread is stalled.
    let (mut reports, _unread) = tactus::tap::tap(64);
    let mut faults = Vec::with_capacity(8);
    let at_start = counting::ALLOCATIONS.get();

    for (sequence, turn, stop) in [
        (1, 0.2, true),
        (2, 0.1, false),
        (3, 9.0, false),
        (4, f64::NAN, false),
    ] {
        bench.side.gate.open(sequence, bench.side.gate.stops());
        bench.send(&bench.command(sequence, turn, 0.0)).unwrap();

        let before = counting::ALLOCATIONS.get();
        for ms in 0..2500 {
            if stop && ms == 200 {
                bench.side.gate.stop();
            }
            if ms == 2400 {
                bench.side.gate.request_recovery();
            }
            let report = bench.side.servos[0].cycle();
            bench.side.servos[1].cycle();
            bench.side.grippers[0].cycle(report.at);
            if ms == 2399 {
                faults.push(report.fault.clone());
            }
            reports.try_push(report.clone());
        }
        assert_eq!(counting::ALLOCATIONS.get(), before);
    }

    assert!(counting::ALLOCATIONS.get() > at_start, "the counter counts");
    assert!(matches!(
        faults[..],
        [
            None,
            Some(MotionFault::Silence),
            Some(MotionFault::Limited { .. }),
            Some(MotionFault::NotFinite)
        ]
    ));
}
