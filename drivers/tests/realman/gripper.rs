//! The gripper, through the tool port of either generation.

use tactus_drivers::arm::Gripper;
use tactus_drivers::arm::realman::{self, GripperSettings};
use tactus_drivers::clock;
use tactus_drivers::motion::Drive;

use crate::rig::{GENERATIONS, Rig, StandIn, assert_says, envelope, eventually};

fn open(peer: &StandIn, adjust: impl FnOnce(&mut GripperSettings)) -> Box<dyn Gripper> {
    let mut settings = peer.settings();
    adjust(&mut settings.gripper);
    realman::open(&settings, true).unwrap().1.unwrap()
}

fn millimetres(gripper: &mut dyn Gripper) -> f64 {
    std::thread::sleep(std::time::Duration::from_millis(5));
    gripper.width(clock::now()).unwrap() * 1000.0
}

#[track_caller]
fn wait_until_at(gripper: &mut dyn Gripper, wanted: f64) {
    eventually(|| (millimetres(gripper) - wanted).abs() < 0.006);
}

#[test]
fn opening_and_holding_write_nothing_and_leave_the_supply_alone() {
    for generation in GENERATIONS {
        let mut peer = StandIn::start(generation);
        // The low byte of this position is over 127, so generation 3 sends it as negative.
        peer.tell("fingers 40.02");
        let mut gripper = open(&peer, |_| {});
        gripper.hold().unwrap();
        assert!((millimetres(gripper.as_mut()) - 40.02).abs() < 1e-9);

        let report = peer.tell("report");
        assert_eq!(report["gripper_writes"], 0);
        assert!(report["tool_voltage_type"].is_null());
    }
}

#[test]
fn fingers_reach_their_target_and_a_repeat_is_not_sent() {
    for generation in GENERATIONS {
        let mut peer = StandIn::start(generation);
        let mut gripper = open(&peer, |map| map.speed_counts = 200);
        for (asked, reached) in [(0.03, 30.0), (-1.0, 0.0), (1.0, 90.0)] {
            gripper.move_to(asked).unwrap();
            wait_until_at(gripper.as_mut(), reached);
        }

        let writes = peer.number("gripper_writes");
        gripper.move_to(0.09).unwrap();
        assert_says(gripper.move_to(f64::NAN).unwrap_err(), &["NaN"]);
        assert_eq!(peer.number("gripper_writes"), writes);
        peer.assert_no_violation();
    }
}

#[test]
fn register_map_direction_and_scale_come_from_the_settings() {
    let mut peer = StandIn::start("--gripper-position-register 0x418");
    let wrong_register = realman::open(&peer.settings(), true).err().unwrap();
    assert_says(wrong_register, &["read register 0x060d", "register map"]);

    let mut gripper = open(&peer, |map| {
        map.position_register = 0x418;
        (map.open_counts, map.closed_counts, map.stroke_m) = (4000, 0, 0.08);
    });
    assert_eq!(millimetres(gripper.as_mut()), 0.0);
    gripper.move_to(0.02).unwrap();
    assert_eq!(peer.number("gripper_target_mm"), 80.0);

    peer.tell("fingers 0");
    let wrong_scale = gripper.width(clock::now()).unwrap_err();
    assert_says(wrong_scale, &["outside 4000 to 0", "gripper.open_counts"]);
}

#[test]
fn hold_stops_moving_fingers() {
    for (generation, (from, to)) in GENERATIONS.into_iter().zip([(90.0, 0.0), (0.0, 90.0)]) {
        let mut peer = StandIn::start(generation);
        peer.tell(&format!("fingers {from}"));
        let mut gripper = open(&peer, |map| map.speed_counts = 8);
        gripper.move_to(to / 1000.0).unwrap();
        eventually(|| (millimetres(gripper.as_mut()) - from).abs() > 5.0);

        gripper.hold().unwrap();
        let report = peer.tell("report");
        let target = report["gripper_target_mm"].as_f64().unwrap();
        assert!((target - report["gripper_mm"].as_f64().unwrap()).abs() < 10.0);
        assert!((target - to).abs() > 40.0);
        wait_until_at(gripper.as_mut(), target);
    }
}

#[test]
fn hold_keeps_a_grip_and_stops_the_fingers_if_the_object_goes() {
    let mut peer = StandIn::start("");
    peer.tell("fingers 52");
    peer.tell("object 50");
    let mut gripper = open(&peer, |map| map.speed_counts = 8);
    gripper.move_to(0.0).unwrap();
    wait_until_at(gripper.as_mut(), 50.0);

    let writes = peer.number("gripper_writes");
    gripper.hold().unwrap();
    // The object pushes the fingers back.
    peer.tell("object 52");
    wait_until_at(gripper.as_mut(), 52.0);
    let report = peer.tell("report");
    assert_eq!(report["gripper_writes"].as_f64(), Some(writes));
    assert_eq!(report["gripping"], true);
    assert_eq!(report["gripper_target_mm"], 0.0);

    peer.tell("object 0");
    eventually(|| millimetres(gripper.as_mut()) < 51.0);
    assert!(peer.number("gripper_target_mm") > 30.0);
}

#[test]
fn hold_just_before_contact_still_ends_in_a_grip() {
    let mut peer = StandIn::start("");
    peer.tell("fingers 52");
    peer.tell("object 50");
    let mut gripper = open(&peer, |map| map.speed_counts = 8);
    gripper.move_to(0.0).unwrap();
    gripper.hold().unwrap();

    wait_until_at(gripper.as_mut(), 50.0);
    peer.wait_for(|report| report["gripping"] == true);
}

#[test]
fn hold_after_a_lost_command_to_open_does_not_open_closing_fingers() {
    let mut peer = StandIn::start("");
    let mut gripper = open(&peer, |map| map.speed_counts = 4);
    gripper.move_to(0.0).unwrap();
    eventually(|| millimetres(gripper.as_mut()) < 85.0);
    peer.tell("modbus fail");
    assert_says(
        gripper.move_to(0.09).unwrap_err(),
        &["write register 0x0102"],
    );

    peer.tell("modbus on");
    gripper.hold().unwrap();
    let mut narrowest = 90.0;
    eventually(|| {
        let width = millimetres(gripper.as_mut());
        assert!(width <= narrowest);
        narrowest = width;
        (peer.number("gripper_target_mm") - width).abs() < 0.006
    });
    assert!(narrowest > 40.0);
}

#[test]
fn hung_modbus_delays_no_frame_and_no_command_piles_up() {
    let mut peer = StandIn::start("");
    let mut settings = peer.settings();
    // Less than the gripper's time-out, so frames that waited behind it would be a fault.
    settings.max_backlog_s = 0.8;
    let (arm, gripper) = realman::open(&settings, true).unwrap();
    let mut gripper = gripper.unwrap();
    peer.tell("modbus hang");

    let drive = Drive::new(arm, envelope(&settings)).unwrap();
    let mut rig = Rig { drive, peer };
    std::thread::scope(|scope| {
        let calls = scope.spawn(|| [0.01, 0.02].map(|width| gripper.move_to(width)));
        while !calls.is_finished() {
            rig.turn();
        }
        for call in calls.join().unwrap() {
            assert_says(call.unwrap_err(), &["gripper", "sent no"]);
        }
    });
    rig.come_to_rest();

    let report = rig.peer.tell("modbus on");
    assert_eq!(report["counts"]["write_registers"], 1);
    assert_eq!(millimetres(gripper.as_mut()), 90.0);
    assert_eq!(rig.peer.number("gripper_writes"), 0.0);
    rig.peer.assert_no_violation();
}

#[test]
fn later_calls_try_again_after_an_error() {
    for (generation, failure) in GENERATIONS.into_iter().zip(["modbus fail", "disconnect"]) {
        let mut peer = StandIn::start(generation);
        let mut gripper = open(&peer, |_| {});
        peer.tell(failure);
        assert!(gripper.move_to(0.08).is_err());

        peer.tell("modbus on");
        gripper.move_to(0.08).unwrap();
        wait_until_at(gripper.as_mut(), 80.0);
    }
}
