//! What a Realman controller sends, from a stand-in on loopback. The first byte picks whether the
//! rest is the arm's replies, the gripper's Modbus replies or one datagram of pushed state.

#![no_main]

/// The driver's own source, whose parts are private to its crate.
#[allow(dead_code)]
#[path = "../../../drivers/src/arm/realman"]
mod driver {
    pub mod client;
    pub mod commands;
    pub mod errors;
    pub mod gripper;
    pub mod handshake;
    mod modbus;
    mod model;
    mod pacer;
    mod settings;
    pub mod state;

    pub use settings::{Follow, GripperSettings, Settings, Stop};

    const JOINTS: usize = 6;
}

use std::io::Write;
use std::net::{Ipv4Addr, Shutdown, SocketAddrV4, TcpListener, UdpSocket};
use std::sync::{LazyLock, Mutex};

use serde_json::{Value, json};
use tactus_drivers::arm::{DeviceError, Gripper};
use tactus_drivers::{Joints, arm, clock, motion};

use driver::client::Client;
use driver::gripper::Ctag;
use driver::state::StateSocket;
use driver::{GripperSettings, Settings, commands, errors, handshake};

static REPLIES: Mutex<Vec<u8>> = Mutex::new(Vec::new());

/// It sends each connection all of `REPLIES` and then hangs up, so no read waits for its time-out.
static CONTROLLER: LazyLock<SocketAddrV4> = LazyLock::new(|| {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();

    std::thread::spawn(move || {
        // Closing a connection with unread commands would reset it, so the last one stays open.
        let mut _open = None;
        for mut socket in listener.incoming().flatten() {
            socket.write_all(&REPLIES.lock().unwrap()).ok();
            socket.shutdown(Shutdown::Write).ok();
            _open = Some(socket);
        }
    });
    SocketAddrV4::new(Ipv4Addr::LOCALHOST, port)
});

fn controller(replies: &[u8]) -> SocketAddrV4 {
    *REPLIES.lock().unwrap() = replies.to_vec();
    *CONTROLLER
}

fn arm_replies(replies: &[u8]) -> Result<(), DeviceError> {
    let mut client = Client::dial(controller(replies)).unwrap();
    handshake::identify(&mut client)?;
    client.order(&commands::CLEAR_SYSTEM_ERROR)?;

    while let Ok(Some(reply)) = client.receive(None) {
        errors::report(&errors::system(&reply));
    }
    Ok(())
}

fn modbus_replies(replies: &[u8]) -> Result<(), DeviceError> {
    let settings = GripperSettings::default();
    let mut gripper = Ctag::open(controller(replies), &settings)?;
    gripper.move_to(0.0)?;

    while let Ok(width) = gripper.width(clock::now()) {
        assert!((0.0..=settings.stroke_m).contains(&width));
    }
    Ok(())
}

fn pushed_state(datagram: &[u8]) -> Result<(), DeviceError> {
    let client = Client::dial(controller(&[])).unwrap();
    let mut states = StateSocket::bind(&client, 0).unwrap();
    let sender = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();

    // The second is measured against the first, to tell whether the arm moves.
    for datagram in [state().to_string().as_bytes(), datagram] {
        sender.send_to(datagram, states.address).unwrap();
        let Some(pushed) = states.receive()? else {
            continue;
        };

        // A motion starts by sending the reported angles back.
        let angles = pushed.sample.angles;
        if let Ok(frame) = commands::frame(&commands::radians(angles), angles, 0.005) {
            assert_eq!(frame, angles);
            commands::pass_through(frame, &Settings::default());
        }
    }
    Ok(())
}

fn state() -> Value {
    json!({
        "state": "realtime_arm_joint_state",
        "err": [0],
        "joint_status": {
            "joint_position": [0, -20_000, 90_000, 0, 45_000, 360_000],
            "joint_en_flag": [1, 1, 1, 1, 1, 1],
            "joint_err_code": [0, 0, 0, 0, 0, 0],
        },
    })
}

fn seeds() -> Vec<String> {
    let lines = |replies: &[Value]| -> String {
        replies.iter().map(|reply| format!("{reply}\r\n")).collect()
    };
    let done = |name| json!({"command": name, "state": true});
    let third = json!({
        "command": "arm_software_info",
        "Product_version": "RM65-BI",
        "ctrl_info": {"version": "V1.6.4"},
    });
    let mut fourth = third.clone();
    fourth["robot_controller_version"] = json!("4.0");

    let arm = lines(&[
        fourth.clone(),
        done("clear_system_err"),
        json!({"state": "joint_degree", "joint": [0, 0, 0, 0, 0, 0], "arm_err": 4109}),
    ]);

    let read =
        json!({"command": "read_multiple_holding_registers", "data": [0, 0, 17, -108, 0, 0]});
    let mut bytes = vec![third, done("set_modbus_mode"), read.clone()];
    bytes.push(done("write_registers"));
    bytes.extend(vec![done("write_single_register"); 4]);
    bytes.push(read);

    let read = json!({"command": "read_modbus_rtu_holding_registers", "data": [0, 4500]});
    let mut words = vec![fourth, done("set_tool_rs485_mode"), read.clone()];
    words.extend(vec![done("write_modbus_rtu_registers"); 5]);
    words.push(read);

    let mut troubled = state();
    troubled["sys_err"] = json!(0x5003);
    troubled["joint_status"]["joint_err_code"][2] = json!(0xF041);

    let seeds = vec![
        format!("\x00{arm}"),
        format!("\x01{}", lines(&bytes)),
        format!("\x01{}", lines(&words)),
        format!("\x02{}", state()),
        format!("\x02{troubled}"),
    ];
    for seed in &seeds {
        receive(seed.as_bytes()).unwrap();
    }
    seeds
}

fn receive(input: &[u8]) -> Result<(), DeviceError> {
    match input {
        [0, replies @ ..] => arm_replies(replies),
        [1, replies @ ..] => modbus_replies(replies),
        [2, datagram @ ..] => pushed_state(datagram),
        _ => Ok(()),
    }
}

libfuzzer_sys::fuzz_target!(init: tactus_fuzz::sow(seeds()), |input: &[u8]| drop(receive(input)));
