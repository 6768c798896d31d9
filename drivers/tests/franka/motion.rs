//! Motion that must raise no reflex.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tactus_drivers::Joints;
use tactus_drivers::arm::franka::{self, Control};
use tactus_drivers::clock;
use tactus_drivers::motion::{Trajectory, Waypoint};

use crate::rig::{CONTROLS, HOME, Peer, Rig, gap};

/// Sixteen waypoints at 15 Hz that start with a jump and ask for up to twice the speed limits.
fn chunk(rig: &Rig, rng: &mut ChaCha8Rng) -> Trajectory {
    let start: Joints = (rig.position().iter())
        .map(|position| position + rng.random_range(-0.3..0.3))
        .collect();
    let velocity: Joints = (rig.envelope.joints.iter())
        .map(|limits| limits.velocity * rng.random_range(-2.0..2.0))
        .collect();

    (1..=16)
        .map(|tick| f64::from(tick) / 15.0)
        .map(|time| Waypoint {
            due: rig.drive.state().at.plus(time),
            position: (start.iter().zip(&velocity))
                .map(|(start, velocity)| start + velocity * time)
                .collect(),
            gripper: None,
        })
        .collect()
}

/// Follows a chunk until a joint is at the servo's top speed. Returns whether one got there.
fn reach_full_speed(rig: &mut Rig, chunk: &Trajectory) -> bool {
    rig.cycle(true, Some(chunk));
    let mut last = rig.cycle(true, None).position;
    (0..700).any(|_| {
        let position = rig.cycle(true, None).position;
        let last = std::mem::replace(&mut last, position.clone());
        (rig.envelope.joints.iter().enumerate())
            .any(|(j, limits)| (position[j] - last[j]).abs() > 0.96 * limits.velocity * 0.001)
    })
}

fn random_chunks_and_stops(control: Control, lossy: bool) {
    // The robot allows 3 m/s at the flange, which can outrun the fingertips.
    let mut rig = Rig::with(control, |envelope| envelope.tool_speed = 2.0);
    if lossy {
        rig.peer.order("lossy");
    }
    let mut rng = ChaCha8Rng::seed_from_u64(u64::from(lossy));
    let mut stops_at_full_speed = 0;

    for round in 0..40 {
        if round >= 12 && stops_at_full_speed >= 3 {
            break;
        }
        let chunk = chunk(&rig, &mut rng);
        if round % 2 == 0 {
            rig.follow(&chunk, rng.random_range(100..700), |_, _| {});
        } else {
            stops_at_full_speed += usize::from(reach_full_speed(&mut rig, &chunk));
            while rig.drive.engaged() {
                rig.cycle(false, None);
            }
            // Some motions come to their end, and others are taken up again on the way there.
            rig.idle(rng.random_range(0..200));
        }
        rig.assert_no_fault();
    }

    rig.set_off();
    rig.come_to_rest();
    assert!(stops_at_full_speed >= 3, "{stops_at_full_speed}");
    let lost = rig.peer.order("report")["lost"].as_u64().unwrap();
    assert!(!lossy || lost > 100, "{lost}");
}

#[test]
fn random_chunks_and_stops_raise_no_reflex_in_impedance_control() {
    random_chunks_and_stops(Control::Impedance, false);
}

#[test]
fn random_chunks_and_stops_raise_no_reflex_in_position_control() {
    random_chunks_and_stops(Control::Position, false);
}

#[test]
fn lost_packets_raise_no_reflex_in_impedance_control() {
    random_chunks_and_stops(Control::Impedance, true);
}

#[test]
fn lost_packets_raise_no_reflex_in_position_control() {
    random_chunks_and_stops(Control::Position, true);
}

#[test]
fn tool_keeps_within_five_millimetres_of_its_setpoint() {
    for control in CONTROLS {
        let mut rig = Rig::new(control);
        let kinematics = rig.envelope.kinematics.clone();
        let tool = |joints: &[f64]| kinematics.tool(joints).translation.vector;
        let (mut metres, mut radians) = (0.0_f64, 0.0_f64);

        // The fastest joint peaks at 1.2 rad/s.
        for goal in [HOME, [0.64, 0.2, -0.3, -1.9, 0.3, 2.3, 0.3]] {
            rig.follow(&rig.path_to(&goal, 1.0), 1100, |drive, setpoint| {
                let measured = &drive.state().position;
                metres = metres.max((tool(measured) - tool(&setpoint.position)).norm());
                radians = radians.max(gap(measured, &setpoint.position));
            });
            assert!(gap(&rig.position(), &goal) < 0.01, "{control:?}");
        }

        rig.assert_no_fault();
        println!("{control:?}: at most {metres:.4} m and {radians:.4} rad from the setpoint");
        assert!(metres < 0.005, "{control:?}: {metres}");
    }
}

#[test]
fn impedance_starts_and_ends_without_torque_and_sets_the_thresholds() {
    let mut rig = Rig::new(Control::Impedance);
    for _ in 0..100 {
        rig.cycle(true, None);
    }
    rig.set_off();
    rig.come_to_rest();

    let report = rig.peer.order("report");
    for end in ["first_torque", "last_torque"] {
        assert!(report[end].as_f64().unwrap() < 0.1, "{report}");
    }

    let settings = &rig.peer.settings;
    let wrench = [settings.collision_force_n, settings.collision_moment_nm].concat();
    let thresholds = [settings.collision_torque_nm.repeat(4), wrench.repeat(4)].concat();
    assert_eq!(report["thresholds"], serde_json::json!(thresholds));
}

#[test]
fn opening_moves_nothing_and_dates_states_on_our_clock() {
    let mut peer = Peer::start();
    let policy = thread_priority::thread_schedule_policy().unwrap();
    let (mut arm, _hand) = franka::open(&peer.settings, true).unwrap();
    assert_eq!(thread_priority::thread_schedule_policy().unwrap(), policy);

    let mut last = arm.read().unwrap();
    for _ in 0..200 {
        let before = clock::now();
        let state = arm.read().unwrap();
        assert!(last.at < state.at && state.at <= clock::now());
        assert!(before.since(state.at) <= 0.02);
        assert!(gap(&last.position, &state.position) < 1e-6);
        last = state;
    }

    let report = peer.order("report");
    assert_eq!(report["motions"], 0);
    assert_eq!(report["hand"], serde_json::json!([]));
}
