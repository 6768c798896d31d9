//! The servo, judged as a Franka judges it: by finite differences of the setpoints.

use proptest::prelude::*;
use tactus_drivers::Joints;
use tactus_drivers::arm::panda;
use tactus_drivers::clock::Stamp;
use tactus_drivers::motion::{
    Envelope, MotionFault, Servo, Setpoint, Tolerances, Trajectory, Waypoint, Workspace,
};

const HOME: [f64; 7] = [0.0, -0.3, 0.0, -2.2, 0.0, 1.9, 0.785];
const TICK: f64 = 0.064;

fn envelope() -> Envelope {
    let model = panda::model();
    Envelope {
        joints: model.limits,
        workspace: Workspace {
            min: [-0.25, -0.35, 0.2],
            max: [0.65, 0.35, 0.9],
        },
        tool_speed: 0.8,
        tolerances: Tolerances::default(),
        kinematics: model.kinematics,
    }
}

/// A servo whose arm follows perfectly, and whose every setpoint is checked against the limits.
struct Rig {
    servo: Servo,
    envelope: Envelope,
    period: f64,
    now: Stamp,
    trace: Vec<Joints>,
}

impl Rig {
    fn new(envelope: Envelope, period: f64) -> Self {
        let home: Joints = HOME.into_iter().collect();
        Self {
            servo: Servo::new(envelope.clone(), period, &home),
            envelope,
            period,
            now: Stamp(0),
            trace: vec![home; 3],
        }
    }

    fn position(&self) -> &Joints {
        self.trace.last().unwrap()
    }

    /// Sends three ticks of `offset(seconds, joint)` from home.
    fn send(&mut self, offset: impl Fn(f64, usize) -> f64) {
        let waypoint = |ticks: u32| {
            let due = self.now.plus(f64::from(ticks) * TICK);
            let at = |joint| HOME[joint] + offset(due.since(Stamp(0)), joint);
            Waypoint {
                due,
                position: (0..7).map(at).collect(),
                gripper: Some(0.01),
            }
        };
        self.servo
            .follow(self.now, &(1..=3).map(waypoint).collect::<Trajectory>());
    }

    fn stream(&mut self, ticks: u32, offset: impl Fn(f64, usize) -> f64) {
        for _ in 0..ticks {
            self.send(&offset);
            self.run(TICK);
        }
    }

    fn run(&mut self, seconds: f64) -> Setpoint {
        let cycles = (seconds / self.period).round().max(1.0) as u32;
        (0..cycles)
            .map(|_| self.cycle())
            .reduce(|_, last| last)
            .unwrap()
    }

    fn cycle(&mut self) -> Setpoint {
        let setpoint = self.servo.step(self.now, &self.position().clone());
        self.now = self.now.plus(self.period);
        self.trace.push(setpoint.position.clone());

        let Workspace { min, max } = self.envelope.workspace;
        for frame in self.envelope.kinematics.frames(&setpoint.position) {
            assert!(
                (0..3)
                    .all(|axis| (min[axis]..=max[axis]).contains(&frame.translation.vector[axis]))
            );
        }

        let [a, b, c, d] = self.trace.last_chunk().unwrap();
        let tip = |position: &Joints| self.envelope.kinematics.tool(position).translation.vector;
        assert!((tip(d) - tip(c)).norm() / self.period <= self.envelope.tool_speed);

        for (j, limits) in self.envelope.joints.iter().enumerate() {
            assert!((limits.min..=limits.max).contains(&d[j]), "joint {j}");
            if let Some(taper) = limits.taper {
                let room = if d[j] > c[j] {
                    taper.max - c[j]
                } else {
                    c[j] - taper.min
                };
                let allowed = ((2.0 * taper.deceleration * room).sqrt() - taper.offset).max(0.0);
                assert!(
                    (d[j] - c[j]).abs() / self.period <= allowed + 1e-9,
                    "joint {j} near its end"
                );
            }
            for (order, difference, limit) in [
                (1, d[j] - c[j], limits.velocity),
                (2, d[j] - 2.0 * c[j] + b[j], limits.acceleration),
                (3, d[j] - 3.0 * c[j] + 3.0 * b[j] - a[j], limits.jerk),
            ] {
                let derivative = difference.abs() / self.period.powi(order);
                assert!(
                    derivative <= limit * (1.0 + 1e-6),
                    "joint {j}, order {order}: {derivative}"
                );
            }
        }
        setpoint
    }
}

fn only(moved: usize, offset: f64) -> impl Fn(f64, usize) -> f64 {
    move |_, joint| if joint == moved { offset } else { 0.0 }
}

#[test]
fn smooth_waypoints_are_passed_on_time() {
    for period in [0.001, 0.008] {
        let wave = |time: f64, _| 0.12 * (1.0 - (4.0 * time).cos());
        let mut rig = Rig::new(envelope(), period);
        for _ in 0..60 {
            rig.stream(1, wave);
            let error = rig.position()[6] - HOME[6] - wave(rig.now.since(Stamp(0)), 6);
            assert!(error.abs() < 1e-3, "{error} at a period of {period}");
        }
    }
}

#[test]
fn jump_is_closed_slowly_and_without_overshoot() {
    let mut rig = Rig::new(envelope(), 0.001);
    rig.stream(20, only(0, 0.2));

    assert!((rig.position()[0] - 0.2).abs() < 1e-4);
    assert!(rig.trace.iter().all(|position| position[0] < 0.2 + 1e-3));
    assert!(
        rig.trace
            .windows(2)
            .all(|pair| pair[1][0] - pair[0][0] < 0.501e-3)
    );
    assert_eq!(rig.servo.fault(), None);
}

#[test]
fn arm_does_not_leap_when_commands_return_after_a_pause() {
    let ramp = |time: f64, joint| if joint == 6 { 0.6 * time } else { 0.0 };
    let mut rig = Rig::new(envelope(), 0.001);
    rig.stream(5, ramp);
    rig.run(0.45);
    rig.stream(15, ramp);

    assert!(
        rig.trace
            .windows(2)
            .all(|pair| pair[1][6] - pair[0][6] < 1.101e-3)
    );
    assert!((rig.position()[6] - HOME[6] - ramp(rig.now.since(Stamp(0)), 6)).abs() < 1e-3);
}

#[test]
fn commands_that_always_come_too_late_are_a_silence() {
    let mut rig = Rig::new(envelope(), 0.001);
    for _ in 0..20 {
        let waypoint = Waypoint {
            due: rig.now,
            position: rig.position().clone(),
            gripper: None,
        };
        rig.servo.follow(rig.now, &[waypoint].into_iter().collect());
        rig.run(TICK);
    }
    assert_eq!(rig.servo.fault(), Some(MotionFault::Silence));
}

#[test]
fn stop_brakes_from_the_next_setpoint_and_holds_the_gripper() {
    let mut rig = Rig::new(envelope(), 0.001);
    rig.stream(4, |time, joint| if joint == 6 { 2.4 * time } else { 0.0 });
    rig.servo.stop();
    let first = rig.cycle();

    let [a, b, c] = rig.trace.last_chunk().unwrap();
    assert!(c[6] - b[6] < b[6] - a[6] && b[6] - a[6] > 0.002);
    assert_eq!(first.gripper, None);
    assert!(!rig.run(0.14).moving);
}

#[test]
fn silence_brakes_the_arm_and_then_latches_a_fault() {
    let mut rig = Rig::new(envelope(), 0.001);
    rig.stream(5, |time, _| 0.3 * time);

    assert!(!rig.run(0.3).moving);
    assert_eq!(rig.servo.fault(), None);
    rig.run(1.0);
    assert_eq!(rig.servo.fault(), Some(MotionFault::Silence));
}

#[test]
fn pushing_against_a_joint_limit_or_the_table_is_reported_and_then_a_fault() {
    for (joint, offset) in [(6, 2.3), (1, 0.8)] {
        let mut rig = Rig::new(envelope(), 0.001);
        rig.stream(1, only(joint, offset));
        rig.send(only(joint, offset));
        assert!(rig.cycle().limited);

        rig.stream(30, only(joint, offset));
        let fault = rig.servo.fault();
        assert!(matches!(fault, Some(MotionFault::Limited { joint: j, .. }) if j == joint));
    }
}

#[test]
fn slow_creep_into_the_table_is_a_fault_too() {
    let mut rig = Rig::new(envelope(), 0.001);
    rig.stream(80, |time, joint| if joint == 1 { 0.2 * time } else { 0.0 });

    assert!(matches!(
        rig.servo.fault(),
        Some(MotionFault::Limited { joint: 1, .. })
    ));
    assert!(rig.envelope.clearance(rig.position()) < 1e-3);
}

#[test]
fn nan_latches_a_fault_and_nothing_moves_until_recovery() {
    let mut rig = Rig::new(envelope(), 0.001);
    rig.stream(1, only(3, f64::NAN));
    rig.stream(5, only(0, 0.1));
    assert_eq!(rig.servo.fault(), Some(MotionFault::NotFinite));
    assert_eq!(rig.position()[..], HOME);

    rig.servo.rest_at(&rig.position().clone());
    rig.stream(10, only(0, 0.1));
    assert!((rig.position()[0] - 0.1).abs() < 1e-3);
}

#[test]
fn arm_that_does_not_follow_is_a_fault() {
    let home: Joints = HOME.into_iter().collect();
    for stuck_at in [0.2, f64::NAN] {
        let mut servo = Servo::new(envelope(), 0.001, &home);
        let mut measured = home.clone();
        measured[2] = stuck_at;
        (0..600).for_each(|cycle| drop(servo.step(Stamp(cycle * 1_000_000), &measured)));

        assert!(matches!(
            servo.fault(),
            Some(MotionFault::Following { joint: 2, .. })
        ));
    }
}

#[test]
fn fr3_slows_toward_either_end_of_a_joint_and_gets_there() {
    for (way, end) in [(1.0, 3.0196), (-1.0, -3.0196)] {
        let mut envelope = envelope();
        envelope.joints = panda::fr3().limits;
        envelope.tolerances.sustained_s = 10.0;
        let mut rig = Rig::new(envelope, 0.001);
        rig.stream(
            40,
            |time, joint| if joint == 6 { way * 5.0 * time } else { 0.0 },
        );

        assert!(
            rig.trace
                .windows(2)
                .any(|pair| (pair[1][6] - pair[0][6]).abs() > 3e-3)
        );
        assert!(
            (rig.position()[6] - end).abs() < 0.01,
            "{}",
            rig.position()[6]
        );
    }
}

#[derive(Clone, Debug)]
enum Event {
    Waypoints(Vec<f64>),
    Stop,
    Recover,
}

fn events() -> impl Strategy<Value = Vec<(Event, f64)>> {
    let offset = prop_oneof![200 => -0.3..0.3, 200 => -4.0..4.0, 1 => Just(f64::NAN), 2 => Just(1e308), 2 => Just(-1e308)];
    let event = prop_oneof![
        8 => prop::collection::vec(offset, 21).prop_map(Event::Waypoints),
        1 => Just(Event::Stop),
        2 => Just(Event::Recover),
    ];
    prop::collection::vec((event, prop_oneof![0.0..0.1, 0.0..0.4]), 40)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_jumps_nans_silences_or_stops_pass_a_limit(
        events in events(),
        period in prop::sample::select(vec![0.001, 0.005, 0.01]),
        jerk_share in prop::sample::select(vec![1.0, 0.01]),
        fr3 in any::<bool>(),
    ) {
        let mut envelope = envelope();
        if fr3 {
            envelope.joints = panda::fr3().limits;
        }
        envelope.tolerances.sustained_s = 10.0;
        envelope.joints.iter_mut().for_each(|limits| limits.jerk *= jerk_share);
        (envelope.joints[4].min, envelope.joints[4].max) = (-0.1, 0.2);
        let mut rig = Rig::new(envelope, period);

        for (event, seconds) in events {
            let sent = rig.now.since(Stamp(0));
            match event {
                Event::Waypoints(offsets) => rig.send(|due, joint| {
                    offsets[7 * (((due - sent) / TICK).round() as usize - 1) + joint]
                }),
                Event::Stop => rig.servo.stop(),
                Event::Recover if rig.servo.moving() => {}
                Event::Recover => rig.servo.rest_at(&rig.position().clone()),
            }
            rig.run(seconds);
        }

        rig.servo.stop();
        prop_assert!(!rig.run(1.5).moving);
    }
}
