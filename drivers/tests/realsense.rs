//! The RealSense driver. With the feature `realsense` it runs on the real librealsense, after
//! `tests/peers/realsense/setup` and `source tests/peers/realsense/env`.

use tactus_drivers::camera::realsense::{DeviceInfo, Mode, Settings};

#[cfg(feature = "realsense")]
#[path = "realsense"]
mod with_library {
    mod bags;
    mod cameras;
    mod playback;
    mod process;
    mod usb;
}

#[cfg(not(feature = "realsense"))]
#[test]
fn a_build_without_the_driver_says_how_to_get_it() {
    use tactus_drivers::camera::realsense::{AVAILABLE, devices, open};

    const { assert!(!AVAILABLE) };
    let opened = open(&settings(r#"{"serial": "1"}"#), [640, 480], 30.0);
    for error in [opened.err(), devices().err()] {
        let message = error.unwrap().to_string();
        assert!(message.contains("--features realsense"), "{message}");
        assert!(message.contains("install librealsense"), "{message}");
    }
}

fn settings(json: &str) -> Settings {
    serde_json::from_str(json).unwrap()
}

#[test]
fn wrong_settings_are_refused_by_key() {
    for (json, key, fix) in [
        ("{}", "serial", "fill in"),
        (r#"{"serial": " "}"#, "serial", "fill in"),
        (r#"{"bag": ""}"#, "bag", "fill in"),
        (r#"{"serial": "1", "bag": "a"}"#, "bag", "remove one"),
        (r#"{"serial": "1", "repeat": true}"#, "repeat", "only a bag"),
        (r#"{"bag": "a", "exposure_ms": 5}"#, "exposure_ms", "remove"),
        (r#"{"serial": "1", "exposure_ms": 0}"#, "exposure_ms", "0.1"),
        (r#"{"serial": "1", "gain": 9}"#, "gain", "set exposure_ms"),
        (r#"{"serial": "1", "gain": 129}"#, "gain", "0 to 128"),
        (
            r#"{"serial": "1", "white_balance_k": 9}"#,
            "white_balance_k",
            "2800",
        ),
        (
            r#"{"serial": "1", "latency_ms": -1}"#,
            "latency_ms",
            "from 0",
        ),
    ] {
        let (found, problem) = settings(json).check().unwrap_err();
        assert_eq!(found, key, "{json}");
        assert!(problem.contains(fix), "{json}: {problem}");
    }

    let mut camera = settings(r#"{"serial": "1", "exposure_ms": 8, "gain": 64}"#);
    assert_eq!(camera.check(), Ok(()));
    camera.latency_ms = f64::NAN;
    assert_eq!(camera.check().unwrap_err().0, "latency_ms");
    assert!(serde_json::from_str::<Settings>(r#"{"exposure": 8}"#).is_err());
}

#[test]
fn a_listing_groups_rates_by_size_and_points_out_usb_2() {
    let mode = |size, fps| Mode { size, fps };
    let info = DeviceInfo {
        name: "D435".into(),
        serial: "12".into(),
        firmware: "5.16".into(),
        usb: "2.1".into(),
        colour_modes: vec![
            mode([640, 480], 15),
            mode([640, 480], 30),
            mode([1280, 720], 6),
        ],
        depth_modes: vec![mode([480, 270], 60)],
    };

    assert_eq!(
        info.to_string().lines().collect::<Vec<_>>(),
        [
            "D435: serial 12, firmware 5.16, USB 2.1 (a USB 3 port and cable give more modes)",
            "  colour  640x480 at 15/30 fps",
            "          1280x720 at 6 fps",
            "  depth   480x270 at 60 fps",
        ]
    );
}
