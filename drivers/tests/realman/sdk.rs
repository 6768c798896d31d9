//! Realman's SDK as the oracle for our commands and our kinematics.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};

use nalgebra::{Quaternion, UnitQuaternion, Vector3};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use tactus_drivers::arm::realman::{self, Follow, Settings, Stop};

use crate::rig::{GENERATIONS, PEERS, StandIn, eventually, radians};

fn sdk(arguments: &[&str], input: &Value) -> Value {
    let mut child = Command::new("timeout")
        .args(["30", "python3", &format!("{PEERS}/sdk.py")])
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    serde_json::to_writer(child.stdin.take().unwrap(), input).ok();

    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "the SDK failed: {output:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    serde_json::from_str(text.lines().last().unwrap()).unwrap()
}

#[test]
fn forward_kinematics_equal_the_sdks() {
    let settings = |tool_length_m| Settings {
        tool_length_m,
        ..Settings::default()
    };
    let (bare, tooled) = (settings(0.0).model(), settings(0.17).model());

    let mut rng = ChaCha8Rng::seed_from_u64(65);
    let mut angle = |j: usize| rng.random_range(bare.limits[j].min..bare.limits[j].max);
    let poses: Vec<[f64; 6]> = (0..500)
        .map(|_| std::array::from_fn(|joint| angle(joint).to_degrees()))
        .collect();
    let flanges = sdk(&["kinematics"], &json!(poses));
    let flanges: Vec<[f64; 7]> = serde_json::from_value(flanges).unwrap();
    assert_eq!(flanges.len(), poses.len());

    let (mut metres, mut turn) = (0.0_f64, 0.0_f64);
    for (pose, [x, y, z, w, i, j, k]) in poses.into_iter().zip(flanges) {
        let rotation = UnitQuaternion::from_quaternion(Quaternion::new(w, i, j, k));
        for (model, length) in [(&bare, 0.0), (&tooled, 0.17)] {
            let ours = model.kinematics.tool(&radians(pose));
            let tip = Vector3::new(x, y, z) + rotation * Vector3::z() * length;
            metres = metres.max((ours.translation.vector - tip).norm());
            turn = turn.max(ours.rotation.angle_to(&rotation));
        }
    }
    println!("within {metres:.1e} m and {turn:.1e} rad of the SDK");
    assert!(metres < 1e-5 && turn < 1e-4, "{metres} m, {turn} rad");
}

/// The fractions show how angles are cut to 0.001 degree.
const SETPOINT: [f64; 6] = [0.0047, 19.9963, 70.0052, -0.0037, 60.0, -0.0003];

/// Has our driver send every command that it knows. Returns the SDK calls that mean the same.
fn exercise(peer: &mut StandIn, fourth: bool) -> Vec<Value> {
    let mut calls = Vec::new();
    let mut pushes = BTreeSet::new();
    for (follow, smoothing, stop, volts, high, mode) in [
        (Follow::Raw, 0, Stop::Fast, 24, true, 0),
        (Follow::Fit, 50, Stop::Slow, 12, true, 1),
        (Follow::Filter, 999, Stop::Fast, 24, true, 2),
        (Follow::Low, 0, Stop::Fast, 24, false, 0),
    ] {
        let mut settings = peer.settings();
        (settings.follow, settings.smoothing, settings.stop) = (follow, smoothing, stop);
        settings.gripper.tool_voltage_v = Some(volts);
        settings.max_backlog_s = 1.0;
        settings.state_port = pushes.first().copied().unwrap_or(0);
        let (mut arm, gripper) = realman::open(&settings, true).unwrap();
        pushes.insert(peer.number("state_port") as u16);
        gripper.unwrap().move_to(0.0).unwrap();

        arm.engage().unwrap();
        arm.write(&radians(SETPOINT)).unwrap();
        arm.release().unwrap();
        calls.push(json!([
            "rm_movej_canfd",
            SETPOINT,
            high,
            0,
            mode,
            smoothing
        ]));
        eventually(|| {
            arm.read().unwrap();
            peer.tell("report")["counts"]["get_joint_degree"] == calls.len()
        });

        peer.tell("joint-error 2 8");
        eventually(|| arm.read().is_err());
        arm.recover().unwrap();
        pushes.insert(peer.number("state_port") as u16);
    }

    calls.extend([
        json!(["rm_get_joint_degree"]),
        json!(["rm_set_arm_stop"]),
        json!(["rm_set_arm_slow_stop"]),
        json!(["rm_set_joint_clear_err", 2]),
        json!(["rm_clear_system_err"]),
        json!(["rm_set_tool_voltage", 3]),
        json!(["rm_set_tool_voltage", 2]),
    ]);
    calls.extend(modbus_calls(fourth));
    calls.extend(pushes.iter().map(|p| json!(["rm_set_realtime_push", p])));
    calls
}

fn modbus_calls(fourth: bool) -> Vec<Value> {
    let words = [(0x104, 30), (0x105, 20), (0x100, 1), (0x108, 1)];
    let mut calls = Vec::new();
    if fourth {
        let write = |address, data: &[u16]| {
            let fields = json!([address, 1, 1, data.len(), data]);
            json!(["rm_write_modbus_rtu_registers", {"rm_modbus_rtu_write_params_t": fields}])
        };
        let read = json!({"rm_modbus_rtu_read_params_t": [0x60D, 1, 1, 2]});
        calls.push(json!(["rm_set_tool_rs485_mode", 0, 115_200]));
        calls.push(json!(["rm_read_modbus_rtu_holding_registers", read]));
        calls.push(write(0x102, &[0, 9000]));
        calls.extend(words.map(|(address, word)| write(address, &[word])));
    } else {
        let at = |address, n| json!({"rm_peripheral_read_write_params_t": [1, address, 1, n]});
        calls.push(json!(["rm_set_modbus_mode", 1, 115_200, 2]));
        calls.push(json!(["rm_read_multiple_holding_registers", at(0x60D, 3)]));
        calls.push(json!(["rm_write_registers", at(0x102, 2), [0, 0, 35, 40]]));
        calls.extend(words.map(|(a, word)| json!(["rm_write_single_register", at(a, 1), word])));
    }
    calls
}

#[test]
fn sdk_connects_to_the_stand_in_and_sends_the_same_bytes_as_we_do() {
    for (arguments, generation) in GENERATIONS.into_iter().zip([3, 4]) {
        let mut peer = StandIn::start(arguments);
        let calls = exercise(&mut peer, generation == 4);
        let mut ours = BTreeSet::from_iter(peer.received());
        peer.assert_no_violation();

        let mut peer = StandIn::start(arguments);
        let port = peer.address.split_once(':').unwrap().1.to_string();
        let asked = json!([["rm_get_robot_info"], ["rm_get_current_arm_state"]]);
        let results = sdk(&["calls", &port], &asked);
        assert_eq!(results[0][1]["arm_model"], "RM_65");
        assert_eq!(results[0][1]["robot_controller_version"], generation);
        let home = json!([0.0, 20.0, 70.0, 0.0, 60.0, 0.0]);
        assert_eq!(results[1][1]["joint"], home);
        let connecting = peer.received();
        assert!(ours.remove(&connecting[0]), "both first ask for the model");

        // Status 0 shows that the SDK also accepts the stand-in's replies.
        let results = sdk(&["calls", &port], &json!(calls));
        for (call, result) in calls.iter().zip(results.as_array().unwrap()) {
            let status = result.get(0).unwrap_or(result);
            let returns = call[0] != "rm_set_realtime_push";
            assert!(status == 0 || !returns, "{call} gave {result}");
        }
        let mut theirs = BTreeSet::from_iter(peer.received());
        theirs.retain(|line| !connecting.contains(line) && !line.contains("get_realtime_push"));
        assert_eq!(ours, theirs);
        println!("generation {generation}: {} equal lines", ours.len() + 1);
    }
}
