//! What opening the driver checks, refuses and leaves alone.

use serde_json::{Value, json};
use tactus_drivers::arm::realman::{self, Settings};

use crate::rig::{GENERATIONS, Rig, StandIn, assert_says};

fn refusal(settings: &Settings) -> String {
    realman::open(settings, false).err().unwrap().to_string()
}

#[test]
fn opening_and_closing_only_ask_and_listen() {
    for (arguments, generation) in GENERATIONS
        .into_iter()
        .zip(["generation 3", "generation 4"])
    {
        let mut rig = Rig::new(arguments);
        assert_says(rig.drive.describe(), &["RM65-B", generation, "V1.7.1"]);
        rig.idle(10);

        let Rig { drive, mut peer } = rig;
        drop(drive);
        let asked = json!({"get_arm_software_info": 1, "set_realtime_push": 1});
        assert_eq!(peer.tell("report")["counts"], asked);
    }
}

#[test]
fn state_port_is_bound_only_on_the_address_that_leads_to_the_arm() {
    let mut rig = Rig::new("");
    let port = rig.peer.number("state_port") as u16;
    assert!(std::net::UdpSocket::bind(("127.0.0.3", port)).is_ok());

    let taken = Settings {
        state_port: port,
        ..rig.peer.settings()
    };
    assert_says(refusal(&taken), &["cannot listen", "state_port"]);
}

#[test]
fn other_model_or_generation_is_refused_with_both_versions() {
    for (arguments, found) in [
        ("--product RM75-BI", "RM75-BI"),
        ("--product RM65-6FI", "RM65-6FI"),
        ("--generation 5", "generation 5.0"),
    ] {
        let mut peer = StandIn::start(arguments);
        let supported = "RM65-B with generation 3 or 4";
        assert_says(refusal(&peer.settings()), &[found, supported]);
        assert_eq!(peer.received().len(), 1);
    }
}

#[test]
fn connection_without_the_arms_own_state_is_refused_with_the_fix() {
    for push in ["--push off", "--push foreign"] {
        let peer = StandIn::start(push);
        let parts = ["no state came", "state_port", "firewall"];
        assert_says(refusal(&peer.settings()), &parts);
    }
}

#[test]
fn mute_or_unreachable_controller_is_refused() {
    let mut peer = StandIn::start("");
    peer.tell("reading off");
    assert_says(refusal(&peer.settings()), &["no arm_software_info reply"]);
    peer.tell("network off");
    let parts = ["cannot connect", &peer.address];
    assert_says(refusal(&peer.settings()), &parts);
}

#[test]
fn standing_error_is_reported_and_not_cleared() {
    let mut peer = StandIn::start("");
    peer.tell("error 0x100D");
    assert_says(refusal(&peer.settings()), &["collision", "teach pendant"]);
    assert_eq!(peer.tell("report")["system_error"], 0x100D);
}

#[test]
fn wrong_setting_is_named() {
    let check = |mut settings: Value| {
        let keys = settings.as_object_mut().unwrap();
        keys.entry("address").or_insert("127.0.0.1".into());
        serde_json::from_value::<Settings>(settings)
            .unwrap()
            .check()
    };
    assert_eq!(check(json!({})), Ok(()));
    assert_says(Settings::default().check().unwrap_err().1, &["fill in"]);
    assert!(serde_json::from_value::<Settings>(json!({"rate": 100})).is_err());

    for (key, value) in [
        ("address", json!("arm")),
        ("rate_hz", json!(99)),
        ("rate_hz", json!(201)),
        ("smoothing", json!(10)),
        ("tool_length_m", json!(-0.1)),
        ("state_timeout_s", json!(0.0)),
        ("max_backlog_s", json!(10.0)),
        ("max_gap_s", json!(0.0)),
    ] {
        assert_eq!(check(json!({key: value})).unwrap_err().0, key);
    }
    for (key, value) in [
        ("tool_voltage_v", 48),
        ("baud", 19200),
        ("device", 0),
        ("closed_counts", 0),
        ("stroke_m", 90),
        ("speed_counts", 0),
        ("force_counts", 256),
        ("hold_lead_m", 0),
        ("start_register", 0x0103),
    ] {
        let wrong = check(json!({"gripper": {key: value}})).unwrap_err().0;
        assert_eq!(wrong, format!("gripper.{key}"));
    }
}

#[test]
fn listening_threads_run_below_the_servo() {
    use thread_priority::*;

    // Without the right to real-time priority, all threads must stay ordinary.
    let fifo = ThreadSchedulePolicy::Realtime(RealtimeThreadSchedulePolicy::Fifo);
    let peer = StandIn::start("");
    let settings = peer.settings();
    let servo = std::thread::spawn(move || {
        let priority = ThreadPriority::try_from(8).unwrap();
        let granted = set_thread_priority_and_policy(thread_native_id(), priority, fifo).is_ok();
        let _devices = realman::open(&settings, false).unwrap();

        let real_time = || {
            let tasks = std::fs::read_dir("/proc/self/task").unwrap().flatten();
            let stats = tasks.flat_map(|task| std::fs::read_to_string(task.path().join("stat")));
            (stats.filter(|stat| stat.contains("(realman-")))
                .map(|stat| stat.split(' ').nth(39).unwrap().to_string())
                .filter(|priority| priority != "0")
                .collect::<Vec<_>>()
        };
        let expected = if granted { vec!["6"; 2] } else { vec![] };
        crate::rig::eventually(|| {
            std::thread::sleep(std::time::Duration::from_millis(5));
            real_time() == expected
        });
        println!("real-time priority granted: {granted}");
    });
    servo.join().unwrap();
}
