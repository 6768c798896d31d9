//! A JointTrajectory in CDR, through the inlet to a servo: from rest, in motion, and into a stop.

#![no_main]

use tactus::messages::ros::{JointTrajectory, Message};
use tactus::runners::arm::simulated;
use tactus_drivers::clock::Stamp;
use tactus_drivers::sim::Pace;
use tactus_fuzz::servo::{Bench, RIG, nudge};

fn started() -> Bench {
    Bench::started(|arm| simulated(arm, Pace::LockStep(Stamp(0)), 0))
}

fn seeds() -> Vec<Vec<u8>> {
    let mut bench = started();
    assert!(bench.send(nudge(3)));
    bench.run(35);
    assert_ne!(
        bench.side.servos[0].drive().state().position,
        RIG.arms[0].home
    );

    let mut seeds = vec![nudge(1), nudge(3), nudge(32)];
    // Mutations seldom make the ends of the range of floats.
    for extreme in [f64::MAX, 1e160, 1e-320, f64::NAN] {
        let mut trajectory = nudge(3);
        for (point, sign) in trajectory.points.iter_mut().zip([-1.0, 0.0, 1.0]) {
            point.positions[0] = sign * extreme;
        }
        seeds.push(trajectory);
    }
    seeds.iter().map(Message::to_cdr).collect()
}

fn follow(bytes: &[u8]) {
    let Ok(trajectory) = JointTrajectory::from_cdr(bytes) else {
        return;
    };
    let mut bench = started();

    if bench.send(trajectory.clone()) {
        bench.run(35);
        bench.send(trajectory);
        bench.run(35);
        bench.side.gate.stop();
        bench.run(10);
    }
}

libfuzzer_sys::fuzz_target!(init: tactus_fuzz::sow(seeds()), |bytes: &[u8]| follow(bytes));
