//! Reflexes, refusals, lost connections and recovery.

use std::net::TcpListener;

use tactus_drivers::arm::franka::{self, Control, Model, Settings};

use crate::rig::{CONTROLS, Peer, Rig, assert_says, free_address, gap};

fn refusal(settings: &Settings) -> String {
    franka::open(settings, false).err().unwrap().to_string()
}

/// The fault outlasts further commands. Recovery starts no motion, and a new one then runs.
fn assert_latched_until_recovery(rig: &mut Rig) {
    let fault = rig.device_fault();
    let motions = rig.peer.order("report")["motions"].clone();
    rig.set_off();
    assert_eq!(rig.device_fault(), fault);

    assert!(rig.drive.recover());
    rig.idle(300);
    rig.assert_no_fault();
    let position = rig.position();
    rig.idle(100);
    assert!(gap(&rig.position(), &position) < 1e-3);
    assert_eq!(rig.peer.order("report")["motions"], motions);

    rig.assert_moves();
}

#[test]
fn reflex_is_named_and_latched_until_recovery() {
    for control in CONTROLS {
        let mut rig = Rig::new(control);
        rig.set_off();
        rig.peer.order("lose 25");
        rig.idle(50);

        let parts = [
            "reflex (communication_constraints_violation)",
            "last state: position [0.0",
        ];
        assert_says(&rig.device_fault(), &parts);
        assert_latched_until_recovery(&mut rig);
        assert_eq!(rig.peer.order("report")["recoveries"], 1);
    }
}

#[test]
fn servo_with_limits_too_wide_does_raise_a_reflex() {
    let mut rig = Rig::with(Control::Impedance, |envelope| {
        envelope.joints[0].velocity *= 2.0;
        envelope.joints[0].taper = None;
        envelope.tool_speed = 2.8;
    });
    let mut goal = rig.position();
    goal[0] = 2.5;
    rig.follow(&rig.path_to(&goal, 1.0), 700, |_, _| {});

    assert_says(&rig.device_fault(), &["reflex (joint_velocity_violation)"]);
}

#[test]
fn lost_connection_is_latched_and_recovery_reconnects() {
    for control in CONTROLS {
        let mut rig = Rig::new(control);
        rig.set_off();
        rig.peer.order("hang up");
        rig.idle(200);

        assert_says(&rig.device_fault(), &["cable", "last state"]);
        assert_latched_until_recovery(&mut rig);
    }
}

#[test]
fn recovery_fails_while_the_robot_is_off_and_works_once_it_is_back() {
    let mut rig = Rig::new(Control::Impedance);
    rig.peer.order("mode Reflex");
    rig.idle(200);
    rig.set_off();
    rig.peer.kill();

    rig.drive.recover();
    assert_says(&rig.device_fault(), &["no connection", "FCI is active"]);

    rig.peer = Peer::with(rig.peer.settings.clone());
    assert_latched_until_recovery(&mut rig);
}

#[test]
fn motion_is_refused_in_guiding_user_stopped_and_reflex_modes() {
    let mut rig = Rig::new(Control::Impedance);
    for (mode, reason) in [
        ("Guiding", "guiding mode"),
        ("UserStopped", "user-stopped"),
        ("Reflex", "reflex"),
    ] {
        rig.peer.order(&format!("mode {mode}"));
        rig.idle(200);
        rig.assert_no_fault();

        rig.cycle(true, None);
        assert_says(&rig.device_fault(), &[reason]);
        assert_eq!(rig.peer.order("report")["motions"], 0);
        rig.drive.recover();
    }
    rig.idle(1);
    rig.assert_moves();
}

#[test]
fn other_protocol_version_is_refused_with_both_versions() {
    let mut peer = Peer::start();
    let panda = Settings {
        model: Model::Panda,
        ..peer.settings.clone()
    };
    let parts = ["FCI version 10", "version 5", "model = \"fr3\""];
    assert_says(&refusal(&panda), &parts);

    peer.order("version 9");
    let parts = ["FCI version 9", "version 10", "update"];
    assert_says(&refusal(&peer.settings), &parts);
}

#[test]
fn silence_stops_a_motion_and_refuses_a_connection() {
    let mut rig = Rig::new(Control::Position);
    rig.set_off();
    rig.peer.order("lose 1000000");
    rig.idle(10);

    assert_says(&rig.device_fault(), &["no state", "firewall"]);
    assert!(!rig.drive.engaged());
    assert_says(&refusal(&rig.peer.settings), &["no state", "firewall"]);
}

#[test]
fn robot_that_never_answers_is_given_up() {
    let settings = Settings {
        address: free_address(),
        ..Settings::default()
    };
    let _listener = TcpListener::bind((settings.address.as_str(), 1337)).unwrap();
    assert_says(&refusal(&settings), &["no reply in 3 s"]);
}

#[test]
fn bad_settings_are_refused_by_key() {
    let key = |json: &str| {
        let settings: Settings = serde_json::from_str(json).unwrap();
        settings.check().err().map(|(key, _)| key)
    };
    assert_says(&refusal(&Settings::default()), &["address: fill in"]);
    assert_eq!(key(r#"{"address": "127.0.0.1", "model": "panda"}"#), None);
    assert_eq!(key(r#"{"address": "127.0.0.1:1337"}"#).unwrap(), "address");
    assert_eq!(
        key(r#"{"address": "127.0.0.1", "collision_force_n": [20, 0, 20]}"#).unwrap(),
        "collision_force_n"
    );
    assert!(serde_json::from_str::<Settings>(r#"{"adress": "127.0.0.1"}"#).is_err());
}
