//! Pass-through while all is well.

#[path = "../../../tests/support/allocations.rs"]
mod counting;

use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tactus_drivers::clock;
use tactus_drivers::motion::{Trajectory, Waypoint, minimum_jerk};

use crate::rig::{GENERATIONS, HOME_DEG, Rig, eventually, radians};

fn widest_gap(a: &[f64], b: &[f64]) -> f64 {
    (a.iter().zip(b).map(|(a, b)| (a - b).abs())).fold(0.0, f64::max)
}

#[test]
fn scripted_trajectory_is_tracked() {
    let script = |seconds: f64| -> [f64; 6] {
        let travel = [30.0, -20.0, 15.0, -40.0, 25.0, 50.0];
        std::array::from_fn(|j| HOME_DEG[j] + travel[j] * minimum_jerk((seconds - 0.2) / 1.5))
    };

    for (generation, rate_hz) in GENERATIONS.into_iter().zip([200, 100]) {
        let arguments = format!("{generation} --rate-hz {rate_hz}");
        let mut rig = Rig::with(&arguments, |settings| settings.rate_hz = rate_hz);

        // The script runs on counted cycles, so a late wake-up does not put the arm behind it.
        let time = |cycle: usize| cycle as f64 / f64::from(rate_hz);
        let cycles = 2 * rate_hz as usize;
        for cycle in 0..=cycles {
            rig.follow(|ahead| radians(script(time(cycle) - time(1) + ahead)));
        }
        rig.come_to_rest();
        eventually(|| {
            rig.idle(1);
            widest_gap(&rig.drive.state().position, &radians(script(2.0))) < 1e-3
        });

        let frames = rig.peer.frames();
        assert!(frames.len() >= cycles);
        let error = (frames.iter().enumerate())
            .map(|(cycle, frame)| widest_gap(frame, &script(time(cycle + 1))))
            .fold(0.0, f64::max);
        println!("{rate_hz} Hz: frames within {error:.3} deg of the script");
        assert!(error < 0.2, "{error} deg at {rate_hz} Hz");
        rig.peer.assert_no_violation();
    }
}

#[test]
fn random_chunks_with_jumps_and_stops_violate_nothing() {
    let run = |seed: u64| {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        // Three joints start next to their limits.
        let generation = GENERATIONS[seed as usize % 2];
        let mut rig = Rig::new(&format!("{generation} --pose 170 -125 70 0 120 0"));

        for _ in 0..16 {
            let now = rig.drive.state().at;
            let mut position = rig.drive.state().position.clone();
            let pace: [f64; 6] = std::array::from_fn(|_| rng.random_range(-0.5..0.5));
            let chunk: Trajectory = (1..=10)
                .map(|tick| {
                    let jump = if rng.random_bool(0.1) { 4.0 } else { 1.0 };
                    for (angle, pace) in position.iter_mut().zip(pace) {
                        *angle += pace * jump;
                    }
                    Waypoint {
                        due: now.plus(0.064 * f64::from(tick)),
                        position: position.clone(),
                        gripper: None,
                    }
                })
                .collect();

            for cycle in 0..rng.random_range(5..120) {
                rig.drive.wait();
                rig.drive.step(true, (cycle == 0).then_some(&chunk));
            }
            match rng.random_range(0..4) {
                0 => rig.come_to_rest(),
                1 => rig.idle(rng.random_range(1..20)),
                _ => {}
            }
        }
        rig.come_to_rest();
        rig.peer.assert_no_violation();

        let frames = rig.peer.frames();
        let steps = frames.windows(2).map(|pair| widest_gap(&pair[0], &pair[1]));
        let fastest = steps.fold(0.0, f64::max) * 200.0;
        println!("seed {seed}: {} frames, {fastest:.0} deg/s", frames.len());
        assert!(fastest > 150.0, "seed {seed} reached only {fastest} deg/s");
    };

    std::thread::scope(|scope| {
        for seed in 0..4 {
            scope.spawn(move || run(seed));
        }
    });
}

#[test]
fn frames_flow_only_while_engaged_and_start_where_the_arm_is() {
    let mut rig = Rig::new("");
    let guided = [12.345, -6.789, 70.001, -0.001, 60.0, -170.003];
    rig.peer
        .tell("place 12.345 -6.789 70.001 -0.001 60 -170.003");
    eventually(|| {
        rig.idle(1);
        widest_gap(&rig.drive.state().position, &radians(guided)) < 1e-9
    });
    std::thread::sleep(Duration::from_millis(100));
    rig.idle(40);
    assert_eq!(rig.peer.number("frames"), 0.0);

    for _ in 0..10 {
        rig.follow(|_| radians(guided));
    }
    rig.come_to_rest();
    rig.idle(40);
    rig.peer.wait_for(|report| report["frames"] == 9);
    assert_eq!(rig.peer.frames(), [guided; 9]);
    assert_eq!(rig.peer.number("stops"), 0.0);
}

#[test]
fn first_read_after_a_long_pause_is_not_stale() {
    let mut rig = Rig::new("");
    rig.peer
        .wait_for(|report| report["pushes"].as_u64() > Some(150));
    rig.peer.tell("place 5 20 70 0 60 0");
    let pushes = rig.peer.tell("report")["pushes"].as_u64().unwrap();
    (rig.peer).wait_for(|report| report["pushes"].as_u64() > Some(pushes + 50));

    rig.idle(1);
    assert_eq!(rig.drive.state().position[0], 5f64.to_radians());
}

#[test]
fn late_wake_up_is_not_followed_by_a_burst() {
    let mut rig = Rig::new("");
    rig.get_moving();

    for _ in 0..5 {
        rig.drive.wait();
        std::thread::sleep(Duration::from_millis(30));
        let late = clock::now();
        rig.drive.step(true, None);
        for cycle in 1..=8 {
            rig.turn();
            assert!(clock::now().since(late) >= f64::from(cycle) * 0.0045);
        }
    }
    rig.come_to_rest();
    rig.peer.assert_no_violation();
}

#[test]
fn servo_thread_never_allocates() {
    let mut rig = Rig::new("");
    let before = counting::ALLOCATIONS.get();
    // Long enough for probes and their replies.
    for _ in 0..2 {
        for _ in 0..150 {
            rig.turn();
        }
        rig.come_to_rest();
        rig.idle(10);
    }
    assert_eq!(counting::ALLOCATIONS.get(), before);

    let report = rig.peer.tell("error 0x100D");
    assert!(report["counts"]["get_joint_degree"].as_u64() > Some(1));
    assert!(
        counting::ALLOCATIONS.get() > before,
        "the counter must see this thread"
    );

    rig.turn_until_fault();
    let before = counting::ALLOCATIONS.get();
    rig.idle(20);
    assert_eq!(counting::ALLOCATIONS.get(), before);
}
