//! An operator's payload, under every command's name.

#![no_main]

use tactus::messages::Command;

/// `payload` writes out the fields that the sender left out.
const ROOM_FOR_DEFAULTS: usize = 512;

const SEEDS: [&str; 11] = [
    "{}",
    r#"{"seed": 18446744073709551615, "instruction": "pose le bloc \u00e9 \"rouge\"\n"}"#,
    r#"{"seed": null, "instruction": [1.5e3, true, {}]}"#,
    r#"{"sed": 1, "heartbeat": {"id": 7, "timeout_s": 0.5}}"#,
    r#"{"heartbeat": {"id": 7, "timeout_s": 0.5}}"#,
    r#"{"pose": "park"}"#,
    r#"{"bundle": "/bundles/a b"}"#,
    r#"{"demo": "recat-recall"}"#,
    r#"{"time_limit_s": 2.5, "trial": {"plan": "a", "number": 1, "round": 1, "policy": "b"}}"#,
    r#"{"label": "void", "stage": "a", "note": "b", "recording": "c/d.mcap"}"#,
    r#"{"plan": "day-1"}"#,
];

libfuzzer_sys::fuzz_target!(init: tactus_fuzz::sow(SEEDS), |payload: &[u8]| parse(payload));

fn parse(payload: &[u8]) {
    assert_eq!(Command::parse("stop", payload), Ok(Command::Stop));

    for name in [
        "start", "home", "recover", "load", "label", "trials", "unknown",
    ] {
        if let Ok(command) = Command::parse(name, payload) {
            assert_eq!(command.name(), name);

            let again = command.payload();
            if payload.len() + ROOM_FOR_DEFAULTS <= Command::MAX_PAYLOAD_BYTES {
                assert_eq!(Command::parse(name, again.as_bytes()), Ok(command));
            }
        }
    }
}
