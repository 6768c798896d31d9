//! The envelope is tight as well as safe: an arm can use nearly all that it is allowed.

use nalgebra::Isometry3;
use tactus_drivers::Joints;
use tactus_drivers::clock::Stamp;
use tactus_drivers::motion::{
    Envelope, JointLimits, Kinematics, Link, MotionFault, Servo, Taper, Tolerances, Waypoint,
    Workspace,
};

const PERIOD: f64 = 0.001;

/// One joint that swings a tool on a radius of 2 m, level at a height of 1 m.
fn pendulum() -> Envelope {
    let link = Link {
        a: 0.0,
        alpha: 0.0,
        d: 1.0,
        offset: 0.0,
    };
    Envelope {
        joints: vec![JointLimits {
            min: -3.0,
            max: 3.0,
            velocity: 2.0,
            acceleration: 5.0,
            jerk: 1000.0,
            taper: None,
        }],
        workspace: Workspace {
            min: [-9.0; 3],
            max: [9.0; 3],
        },
        tool_speed: 9.0,
        tolerances: Tolerances {
            sustained_s: 10.0,
            ..Tolerances::default()
        },
        kinematics: Kinematics::new(&[link], Isometry3::translation(2.0, 0.0, 0.0)),
    }
}

/// Asks for `speed` rad/s for 3 s. Returns each setpoint, and the velocity that led to it.
fn swing(envelope: Envelope, speed: f64) -> Vec<(f64, f64)> {
    swing_for(envelope, speed, 3000)
}

fn swing_for(envelope: Envelope, speed: f64, cycles: u32) -> Vec<(f64, f64)> {
    let mut position: Joints = [0.0].into_iter().collect();
    let mut servo = Servo::new(envelope, PERIOD, &position);

    let cycle = |cycle: u32| {
        let now = Stamp(0).plus(f64::from(cycle) * PERIOD);
        let waypoint = |ahead: f64| Waypoint {
            due: now.plus(ahead),
            position: [speed * (now.since(Stamp(0)) + ahead)]
                .into_iter()
                .collect(),
            gripper: None,
        };
        servo.follow(now, &[0.1, 0.5, 1.0].map(waypoint).into_iter().collect());

        let before = position[0];
        position = servo.step(now, &position).position;
        (position[0], (position[0] - before) / PERIOD)
    };
    (0..cycles).map(cycle).collect()
}

fn top_speed(swing: &[(f64, f64)]) -> f64 {
    swing
        .iter()
        .map(|(_, velocity)| velocity.abs())
        .fold(0.0, f64::max)
}

#[test]
fn clearance_is_to_the_nearest_wall_and_a_wall_is_still_inside() {
    let mut envelope = pendulum();
    envelope.workspace = Workspace {
        min: [-0.5, -3.0, 0.25],
        max: [2.25, 3.0, 3.0],
    };
    assert_eq!(envelope.clearance(&[0.0]), 0.25);
    assert_eq!(envelope.clearance(&[1.0]), 0.5);

    envelope.workspace.max[0] = 2.0;
    assert_eq!(envelope.check(&[0.0]), Ok(()));
    envelope.workspace.max[0] = 1.5;
    assert_eq!(
        envelope.check(&[0.0]),
        Err(MotionFault::OutsideWorkspace { metres: 0.5 })
    );
    assert_eq!(
        envelope.check(&[3.5]),
        Err(MotionFault::OutsideLimits {
            joint: 0,
            position: 3.5
        })
    );
}

#[test]
fn arm_goes_at_full_speed_until_it_must_brake_and_stops_at_the_wall() {
    for way in [-1.0, 1.0] {
        let mut envelope = pendulum();
        envelope.workspace.min[0] = -0.5;
        let wall = (-0.5_f64 / 2.0).acos();
        let swing = swing(envelope, way * 1.9);

        // From 1.9 rad/s the brake takes 0.37 rad.
        let last_fast = swing
            .iter()
            .rfind(|(_, velocity)| velocity.abs() > 1.89)
            .unwrap();
        assert!(wall - way * last_fast.0 < 0.38);
        assert!(swing.iter().all(|(position, _)| way * position <= wall));
        assert!(wall - way * swing[2999].0 < 1e-3);
    }
}

#[test]
fn arm_that_rests_on_the_tables_plane_can_slide_along_it() {
    let mut envelope = pendulum();
    envelope.workspace.min[2] = 1.0;

    assert!(swing(envelope, 0.5)[2999].0 > 1.4);
}

#[test]
fn tool_reaches_nearly_its_speed_limit_and_no_more() {
    for (limit, way) in [(1.0, 1.0), (3.0, -1.0)] {
        let envelope = Envelope {
            tool_speed: limit,
            ..pendulum()
        };
        let reached = 2.0 * top_speed(&swing(envelope, way * 1.9));

        assert!((0.9 * limit..=limit).contains(&reached), "{reached}");
    }
}

#[test]
fn tapered_joint_keeps_under_its_taper_and_not_far_under() {
    for way in [-1.0, 1.0] {
        let mut envelope = pendulum();
        envelope.joints[0].taper = Some(Taper {
            min: -1.5,
            max: 1.5,
            deceleration: 0.75,
            offset: 0.3,
        });
        let allowed = |position: f64| ((1.5 * (1.5 - way * position)).sqrt() - 0.3).max(0.0);

        for (position, velocity) in &swing(envelope, way * 1.9)[500..] {
            assert!(way * velocity <= allowed(*position) + 1e-3);
            assert!(
                way * velocity >= 0.75 * allowed(*position) - 1e-2,
                "{position} {velocity}"
            );
        }
    }
}

#[test]
fn long_arm_stops_short_of_the_wall_with_hard_brakes_and_with_weak_ones() {
    for (radius, acceleration) in [(20.0, 100.0), (200.0, 0.02)] {
        let mut envelope = pendulum();
        envelope.kinematics = tool_at(radius, 0.0);
        envelope.workspace = Workspace {
            min: [-999.0; 3],
            max: [999.0, radius / 2.0, 999.0],
        };
        envelope.tool_speed = 1e6;
        envelope.joints[0] = JointLimits {
            velocity: 10.0,
            acceleration,
            jerk: 1e5,
            ..envelope.joints[0]
        };

        let farthest = (swing_for(envelope, 9.0, 11_000).iter())
            .fold(0.0, |most, (position, _)| position.max(most));
        assert!((0.49..=0.5).contains(&farthest.sin()), "{farthest}");
    }
}

#[test]
fn arm_just_outside_may_come_back_but_not_go_further_and_one_well_outside_stays() {
    type Edge = fn(&mut Envelope, f64);
    let edges: [(Edge, f64); 4] = [
        (|envelope, by| envelope.joints[0].max = -2.0 * by, -1.0),
        (|envelope, by| envelope.joints[0].min = 2.0 * by, 1.0),
        (
            |envelope, by| {
                (envelope.kinematics, envelope.workspace.min[1]) = (tool_at(2.0, -1.0), by - 1.0)
            },
            1.0,
        ),
        (
            |envelope, by| {
                (envelope.kinematics, envelope.workspace.max[1]) = (tool_at(2.0, 1.0), 1.0 - by)
            },
            -1.0,
        ),
    ];

    for (edge, inward) in edges {
        let end = |outside_by: f64, way: f64| {
            let mut envelope = pendulum();
            edge(&mut envelope, outside_by);
            way * swing(envelope, way * 0.2)[2999].0
        };
        assert!(end(0.009, inward) > 0.5);
        assert!(end(0.009, -inward) <= 0.0);
        assert_eq!(end(0.011, inward), 0.0);
    }
}

fn tool_at(x: f64, y: f64) -> Kinematics {
    let link = Link {
        a: 0.0,
        alpha: 0.0,
        d: 0.0,
        offset: 0.0,
    };
    Kinematics::new(&[link], Isometry3::translation(x, y, 0.0))
}
