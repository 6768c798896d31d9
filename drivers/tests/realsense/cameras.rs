//! Cameras chosen by serial number. Bags stand in for them, through `usb`.

use realsense_rust::kind::Rs2Option::*;
use tactus_drivers::camera::realsense::{AVAILABLE, Settings, devices, open};

use super::bags::*;
use super::usb::Usb;

fn camera(serial: &str) -> Settings {
    Settings {
        serial: Some(serial.into()),
        ..Settings::default()
    }
}

#[test]
fn cameras_are_listed_with_their_link_and_modes() {
    const { assert!(AVAILABLE) };
    let slow = Bag::new("--frames 2 --serial 22 --usb 2.1 --depth-frames 0");
    let fast = Bag::new("--frames 2 --serial 11");
    let usb = Usb::take();
    usb.plug_in_only(&[&slow, &fast]);

    let mut listed = devices().unwrap();
    listed.retain(|info| info.name == "Synthetic D435");
    let modes = serde_json::json!([{"size": [64, 48], "fps": 30}]);
    assert_eq!(
        serde_json::to_value(listed).unwrap(),
        serde_json::json!([
            {"name": "Synthetic D435", "serial": "11", "firmware": "5.16.0.1", "usb": "3.2",
             "colour_modes": modes, "depth_modes": modes},
            {"name": "Synthetic D435", "serial": "22", "firmware": "5.16.0.1", "usb": "2.1",
             "colour_modes": modes, "depth_modes": []},
        ])
    );
}

#[test]
fn an_unknown_serial_opens_and_then_names_those_present() {
    let others = [11, 22].map(|serial| Bag::new(&format!("--frames 2 --serial {serial}")));
    let usb = Usb::take();
    let mut absent = opened(&camera("33"));
    let message = absent.next_frame().unwrap_err().to_string();
    assert!(message.starts_with("RealSense 33: no "), "{message}");

    usb.plug_in_only(&[&others[0], &others[1]]);
    let (message, frames) = await_error(&mut *absent, "11, 22");
    assert!(message.contains("correct `serial`"), "{message}");
    assert!(frames.is_empty());
}

#[test]
fn a_camera_is_picked_up_with_its_controls_each_time_it_returns() {
    let other = Bag::new("--numbers 900,901 --serial 11");
    let ours = Bag::new("--frames 30 --serial 22");
    let usb = Usb::take();
    let mut camera = opened(&with_depth(camera("22")));

    for _ in 0..2 {
        usb.plug_in_only(&[&other, &ours]);
        let first = number(&await_frame(&mut *camera));
        assert!((2..=30).contains(&first), "frame {first}");
        usb.plug_in_only(&[&other]);

        let (_, frames) = await_error(&mut *camera, "no new colour frames");
        assert_rising(&frames.iter().map(number).collect::<Vec<_>>());
        assert!(await_error(&mut *camera, "no camera has").1.is_empty());
        usb.assert_controls(&[
            (EnableAutoExposure, 1.0),
            (AutoExposurePriority, 0.0),
            (EnableAutoWhiteBalance, 1.0),
        ]);
    }
}

#[test]
fn fixed_controls_reach_the_sensor_in_its_own_units() {
    let bag = Bag::new("--frames 30 --serial 11");
    let usb = Usb::take();
    usb.plug_in_only(&[&bag]);
    let fixed = |exposure_ms, gain| Settings {
        exposure_ms: Some(exposure_ms),
        gain,
        white_balance_k: Some(4567.0),
        ..camera("11")
    };

    for (gain, expected_gain) in [(Some(16.0), 16.0), (None, 64.0)] {
        await_frame(&mut *opened(&fixed(8.3, gain)));
        usb.assert_controls(&[
            (EnableAutoExposure, 0.0),
            (AutoExposurePriority, 0.0),
            (Exposure, 83.0),
            (Gain, expected_gain),
            (EnableAutoWhiteBalance, 0.0),
            (WhiteBalance, 4570.0),
        ]);
    }

    let message = refusal(&fixed(8.3, Some(101.0)), SIZE, FPS);
    assert!(message.contains("from 0 to 100, and `gain`"), "{message}");
    let message = refusal(&fixed(34.0, None), SIZE, FPS);
    assert!(message.contains("use at most 33.3"), "{message}");
}

#[test]
fn a_missing_mode_is_a_mistake_unless_usb_2_may_be_the_cause() {
    let fast = Bag::new("--frames 2 --serial 11");
    let slow = Bag::new("--frames 2 --serial 22 --usb 2.1");
    let usb = Usb::take();
    usb.plug_in_only(&[&fast, &slow]);

    let message = refusal(&camera("11"), [1280, 720], FPS);
    assert!(message.contains("it has 64x48 at 30 fps"), "{message}");
    assert!(!message.contains("USB"), "{message}");

    let mut on_usb_2 = open(&camera("22"), [1280, 720], FPS).unwrap();
    let (message, _) = await_error(&mut *on_usb_2, "use a USB 3 port");
    assert!(message.contains("it has 64x48 at 30 fps"), "{message}");
}
