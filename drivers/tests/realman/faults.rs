//! Each fault stops the arm, stays latched, and is cleared by a recovery that moves nothing.

use std::time::Duration;

use tactus_drivers::Joints;
use tactus_drivers::arm::realman;
use tactus_drivers::clock;

use crate::rig::{GENERATIONS, HOME_DEG, Rig, StandIn, assert_says, eventually, radians};

#[test]
fn system_error_is_decoded_and_latched_in_every_format() {
    for generation in GENERATIONS {
        for (format, code, meaning) in [
            ("list", "0x100D", "collision"),
            ("single", "0x7777", "unknown"),
            ("fields", "0x1013", "fence"),
            ("fields", "0x5003", "too hot"),
        ] {
            let mut rig = Rig::new(&format!("{generation} --errors {format}"));
            rig.get_moving();
            rig.peer.tell(&format!("error {code}"));
            let fault = rig.turn_until_fault();
            assert_says(&fault, &[code, meaning]);
            rig.peer.wait_for_stop();

            // The controller forgets its error; the driver does not.
            let frames = rig.peer.tell("error 0")["frames"].take();
            for _ in 0..10 {
                rig.turn();
            }
            assert_eq!(rig.device_fault(), fault);
            assert_eq!(rig.peer.tell(&format!("error {code}"))["frames"], frames);
            rig.recover_and_move();
        }
    }
}

#[test]
fn joint_error_names_the_joint_and_each_cause() {
    let mut rig = Rig::new("");
    rig.get_moving();
    rig.peer.tell("joint-error 3 0xF448");

    let fault = rig.turn_until_fault();
    let causes = ["lost frames", "too hot", "overcurrent", "0x0400, unknown"];
    assert_says(&fault, &causes);
    assert_eq!(fault.matches("joint3").count(), causes.len());
    rig.recover_and_move();
}

#[test]
fn recovery_fails_while_a_joint_is_disabled_and_never_enables_it() {
    // With a fixed port, each attempt must first give up the last one's socket.
    let port = std::net::UdpSocket::bind("127.0.0.1:0")
        .unwrap()
        .local_addr();
    let port = port.unwrap().port();
    let mut rig = Rig::with("", |settings| settings.state_port = port);
    assert_eq!(rig.peer.tell("enable 2 0")["state_port"], port);
    assert_says(rig.turn_until_fault(), &["joint2 is disabled"]);

    rig.drive.recover();
    assert_says(rig.device_fault(), &["joint2 is disabled", "teach pendant"]);
    rig.peer.tell("enable 2 1");
    rig.recover_and_move();
}

#[test]
fn silence_in_mid_run_stops_the_arm() {
    for push in ["off", "foreign"] {
        let mut rig = Rig::with("", |settings| settings.state_timeout_s = 0.5);
        rig.get_moving();
        rig.peer.tell(&format!("push {push}"));
        assert_says(rig.turn_until_fault(), &["no state", "state_timeout_s"]);
        rig.peer.wait_for_stop();

        rig.peer.tell("push on");
        rig.recover_and_move();
    }
}

#[test]
fn lost_connection_or_bad_message_stops_the_arm() {
    for (injected, cause) in [
        ("disconnect", "lost the connection"),
        ("say x 100000", "over 16384 bytes"),
        ("say hello", "not JSON"),
        (r#"say {"state":"joint_state","arm_err":4103}"#, "overspeed"),
        ("push garbled", "cannot read the state"),
    ] {
        let mut rig = Rig::new("");
        rig.get_moving();
        rig.peer.tell(injected);
        assert_says(rig.turn_until_fault(), &[cause]);

        rig.peer.tell("push on");
        rig.recover_and_move();
    }
}

#[test]
fn unasked_message_is_passed_over() {
    let mut rig = Rig::new("");
    rig.get_moving();
    (rig.peer).tell(r#"say {"state":"current_trajectory_state","trajectory_state":true}"#);
    rig.get_moving();
    rig.get_moving();
    rig.come_to_rest();
}

#[test]
fn frames_stuck_in_our_socket_are_a_fault_and_never_arrive() {
    let mut rig = Rig::with("", |settings| settings.max_backlog_s = 0.5);
    rig.get_moving();
    rig.peer.tell("network off");
    let frames = rig.peer.number("frames");
    assert_says(rig.turn_until_fault(), &["backing up", "max_backlog_s"]);

    rig.drive.recover();
    assert_says(rig.device_fault(), &["cannot connect"]);
    assert_eq!(rig.peer.tell("network on")["stops"], 0);

    // The stop is still being tried. Then the kernel gets time to send again whatever it has kept.
    rig.peer.wait_for_stop();
    rig.idle(400);
    assert_eq!(rig.peer.number("frames"), frames);
    rig.recover_and_move();
}

#[test]
fn controller_that_stops_reading_gets_a_bounded_backlog_with_a_stop_behind_it() {
    let mut rig = Rig::with("", |settings| settings.max_backlog_s = 0.5);
    rig.get_moving();
    let frames = rig.peer.tell("reading off")["frames"].as_f64().unwrap();
    assert_says(rig.turn_until_fault(), &["backing up"]);

    rig.peer.tell("reading on");
    rig.peer.wait_for_stop();
    assert!(rig.peer.number("frames") - frames <= 100.0);
    rig.recover_and_move();
}

#[test]
fn servo_held_up_in_mid_motion_does_not_resume_at_speed() {
    let mut rig = Rig::with("", |settings| settings.max_gap_s = 0.5);
    rig.get_moving();
    std::thread::sleep(Duration::from_millis(600));
    rig.turn();

    assert_says(rig.device_fault(), &["held up", "max_gap_s"]);
    rig.recover_and_move();
}

#[test]
fn arm_that_is_being_moved_is_not_engaged() {
    let mut rig = Rig::new("");
    rig.peer.tell("drift 60");
    eventually(|| {
        rig.idle(1);
        rig.drive.state().position[0] > 0.05
    });
    rig.turn();

    assert_says(rig.device_fault(), &["already moving"]);
    assert_eq!(rig.peer.number("frames"), 0.0);
}

#[test]
fn dropping_an_engaged_arm_stops_it() {
    let mut rig = Rig::new("");
    rig.get_moving();
    let Rig { drive, mut peer } = rig;
    drop(drive);
    assert_eq!(peer.tell("report")["last_motion"], "set_arm_stop");
}

/// `Drive` never sends these, so they go to the arm directly.
#[test]
fn bad_setpoint_never_reaches_the_wire() {
    let mut peer = StandIn::start("--pose 178 20 70 0 60 0");
    let (mut arm, _) = realman::open(&peer.settings(), false).unwrap();
    let with = |joint: usize, degrees: f64| {
        let mut pose = [178.0, 20.0, 70.0, 0.0, 60.0, 0.0];
        pose[joint] = degrees;
        radians(pose)
    };

    let error = arm.write(&radians(HOME_DEG)).unwrap_err();
    assert_says(error, &["not engaged"]);
    for (setpoint, cause) in [
        (with(1, f64::NAN), "joint2 at NaN"),
        (with(5, f64::NEG_INFINITY), "joint6 at -inf"),
        (with(0, 178.002), "joint1 at 178.002 deg, limit 178"),
        (with(2, 71.0), "joint3 at 200 deg/s, limit 180"),
        (Joints::new(), "0 joints"),
    ] {
        arm.recover().unwrap();
        arm.read().unwrap();
        arm.engage().unwrap();
        let stops = peer.number("stops");
        let error = arm.write(&setpoint).unwrap_err();
        assert_says(&error, &[cause]);
        peer.wait_for(|report| report["stops"].as_f64() > Some(stops));

        // Every call repeats the error, and `read` goes on pacing.
        assert_eq!(arm.write(&with(0, 178.0)), Err(error.clone()));
        assert_eq!(arm.engage(), Err(error.clone()));
        let start = clock::now();
        for _ in 0..5 {
            assert_eq!(arm.read().unwrap_err(), error);
        }
        assert!(clock::now().since(start) >= 4.0 * 0.0045);
    }
    assert_eq!(peer.number("frames"), 0.0);
}

/// Without this, a count of no violations would show nothing.
#[test]
fn stand_in_objects_to_what_the_controller_forbids() {
    use std::io::Write;

    let mut peer = StandIn::start("--pose 0 0 0 0 0 0");
    let mut socket = std::net::TcpStream::connect(&peer.address).unwrap();
    for angle in [178_001, 10_001, 901, 16, 14] {
        let line = format!(r#"{{"command":"movej_canfd","joint":[{angle},0,0,0,0,0]}}"#);
        write!(socket, "{line}\r\n").unwrap();
    }
    write!(socket, "{{\"command\":\"set_tool_rs485_mode\"}}\r\n").unwrap();

    peer.wait_for(|report| report["counts"]["set_tool_rs485_mode"] == 1);
    let mut report = peer.tell("report");
    assert_eq!(report["violation_count"], 5);
    let expected = ["angle", "step", "speed", "acceleration", "no such command"];
    assert_says(report["violations"].take(), &expected);
}
