//! The Franka Hand, called as the daemon calls it.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tactus_drivers::arm::franka::{self, Settings};
use tactus_drivers::arm::{DeviceError, Gripper};
use tactus_drivers::clock;

use crate::rig::{Peer, assert_says};

struct Bench {
    hand: Box<dyn Gripper>,
    peer: Peer,
}

impl Bench {
    fn new(object: f64, adjust: impl FnOnce(&mut Settings)) -> Self {
        let mut peer = Peer::start();
        adjust(&mut peer.settings);
        peer.order(&format!("object {object}"));
        let (_, hand) = franka::open(&peer.settings, true).unwrap();
        Self {
            hand: hand.unwrap(),
            peer,
        }
    }

    fn poll(&mut self) -> Result<f64, DeviceError> {
        std::thread::sleep(Duration::from_millis(10));
        self.hand.width(clock::now())
    }

    fn poll_until<T>(&mut self, found: impl Fn(Result<f64, DeviceError>) -> Option<T>) -> T {
        let deadline = Instant::now() + Duration::from_secs(20);
        loop {
            let width = self.poll();
            assert!(Instant::now() < deadline, "still {width:?}");
            if let Some(found) = found(width) {
                return found;
            }
        }
    }

    /// Waits for the fingers to get there, and for anything that follows.
    fn reach(&mut self, goal: f64) -> Value {
        self.poll_until(|width| ((width.unwrap() - goal).abs() < 0.0021).then_some(()));
        self.linger()
    }

    fn linger(&mut self) -> Value {
        for _ in 0..30 {
            self.poll().unwrap();
        }
        self.peer.order("report")
    }

    fn send(&mut self, widths: &[f64]) {
        for &width in widths {
            self.hand.move_to(width).unwrap();
        }
    }
}

#[test]
fn ramp_grasps_a_block_which_a_hold_keeps_and_a_ramp_back_releases() {
    let mut bench = Bench::new(0.04, |_| {});
    bench.send(&[0.08, 0.076, 0.064, 0.04, 0.024, 0.02]);
    assert_eq!(bench.reach(0.04)["grasped"], true);

    bench.hand.hold().unwrap();
    bench.linger();
    bench.send(&[0.021, 0.019]);
    let report = bench.linger();
    assert_eq!(report["hand"], json!(["grasp"]));
    assert_eq!(report["grasped"], true);

    bench.send(&[0.024, 0.04, 0.066, 0.076, 0.08]);
    let report = bench.reach(0.08);
    assert_eq!(report["hand"], json!(["grasp", "move", "move"]));
    assert_eq!(report["grasped"], false);
}

#[test]
fn newest_target_wins_and_a_grasp_of_nothing_is_no_fault() {
    let mut bench = Bench::new(0.0, |_| {});
    bench.send(&[0.0, 0.08].repeat(20));
    bench.send(&[0.07]);
    assert!((0..50).any(|_| bench.linger()["hand"][1] == "move"));

    assert_eq!(bench.reach(0.07)["hand"], json!(["grasp", "move"]));
}

#[test]
fn hold_stops_moving_fingers_and_the_same_target_starts_them_again() {
    let mut bench = Bench::new(0.06, |settings| {
        settings.hand_speed_m_s = 0.01;
    });
    bench.send(&[0.02]);
    bench.poll_until(|width| (width.unwrap() < 0.079).then_some(()));
    bench.hand.hold().unwrap();

    bench.linger();
    let width = bench.poll().unwrap();
    assert_eq!(bench.linger()["hand"], json!(["grasp", "stop"]));
    assert_eq!(bench.poll().unwrap(), width);
    assert!(width > 0.06);

    bench.send(&[0.02]);
    bench.poll_until(|width| (width.unwrap() == 0.06).then_some(()));
    assert_eq!(bench.linger()["grasped"], true);
}

#[test]
fn grasp_that_ends_before_its_stop_is_made_again() {
    let mut bench = Bench::new(0.06, |_| {});
    bench.peer.order("late stops");
    bench.send(&[0.02]);
    bench.hand.hold().unwrap();

    let report = bench.reach(0.06);
    assert_eq!(report["hand"], json!(["grasp", "stop", "grasp"]));
    assert_eq!(report["grasped"], true);
}

#[test]
fn move_into_an_object_is_stopped_and_explained() {
    let mut bench = Bench::new(0.075, |_| {});
    bench.send(&[0.065]);
    let error = bench.poll_until(Result::err).to_string();
    assert_says(&error, &["stuck at 0.075 m", "hand_grasp_below_m"]);

    bench.poll_until(Result::ok);
    bench.send(&[0.08]);
    assert_eq!(bench.reach(0.08)["hand"], json!(["move", "stop", "move"]));
}

#[test]
fn hand_reconnects_and_keeps_its_grip() {
    let mut bench = Bench::new(0.04, |_| {});
    bench.send(&[0.02]);
    bench.reach(0.04);

    bench.peer.order("hang up");
    let error = bench.poll_until(Result::err).to_string();
    assert_says(&error, &["no connection to the Hand"]);
    bench.poll_until(Result::ok);

    bench.send(&[0.02]);
    assert_eq!(bench.linger()["hand"], json!(["grasp"]));
    bench.send(&[0.08]);
    assert_eq!(bench.reach(0.08)["grasped"], false);
}
