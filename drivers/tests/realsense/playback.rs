//! A bag as the camera.

use std::time::Duration;

use tactus_drivers::camera::realsense::Settings;
use tactus_drivers::camera::{Camera, Frame};
use tactus_drivers::clock;

use super::bags::*;

fn play_out(camera: &mut dyn Camera) -> Vec<Frame> {
    await_error(camera, "colour frames have ended").1
}

fn numbers(frames: &[Frame]) -> Vec<u32> {
    frames.iter().map(number).collect()
}

fn depth_numbers(frames: &[Frame]) -> Vec<u32> {
    let images = frames.iter().filter_map(|frame| frame.depth.as_ref());
    images.map(depth_number).collect()
}

#[test]
fn every_channel_order_arrives_as_exact_rgb_without_depth() {
    for format in ["rgb8", "bgr8", "rgba8", "bgra8"] {
        let bag = Bag::new(&format!("--frames 10 --format {format}"));
        let frame = await_frame(&mut *opened(&bag.looped()));

        assert!((1..=10).contains(&number(&frame)), "{format}");
        assert_eq!(frame.depth, None);
    }
}

#[test]
fn depth_is_exact_millimetres_in_any_unit_and_no_image_comes_twice() {
    for steps in [1, 10] {
        let bag = Bag::new(&format!("--frames 20 --depth-steps-per-mm {steps}"));
        let frames = play_out(&mut *opened(&with_depth(bag.once())));

        assert_rising(&numbers(&frames));
        assert_rising(&depth_numbers(&frames));
        assert!(depth_numbers(&frames).iter().all(|n| (1..=20).contains(n)));
    }
}

#[test]
fn old_frames_delivered_again_do_not_pass_as_new() {
    let bag = Bag::new("--numbers 1,2,3,4,4,4,2,3,4,5,6,7,7,5,6,300,301,8,9,301");
    assert_rising(&numbers(&play_out(&mut *opened(&bag.once()))));
}

#[test]
fn a_frozen_image_is_a_dead_camera() {
    let bag = Bag::new("--numbers 7,7,7,7,7,7,7,7,7,7");
    let mut camera = opened(&bag.looped());

    let (_, frames) = await_error(&mut *camera, "colour frames stop");
    assert_eq!(numbers(&frames), [7]);
    // Starting it again does not make that image new.
    for _ in 0..4 {
        assert!(camera.next_frame().is_err());
    }
}

#[test]
fn depth_that_stops_is_not_repeated_and_becomes_an_error() {
    let bag = Bag::new("--frames 75 --depth-frames 15");
    let (_, frames) = await_error(&mut *opened(&with_depth(bag.once())), "depth frames");

    assert_rising(&depth_numbers(&frames));
    assert_eq!(frames.last().unwrap().depth, None);
}

#[test]
fn a_repeating_bag_starts_again_with_no_frame_twice_in_a_row() {
    let bag = Bag::new("--frames 10");
    let mut camera = opened(&with_depth(bag.looped()));
    let frames: Vec<_> = (0..45).map(|_| camera.next_frame().unwrap()).collect();

    for numbers in [numbers(&frames), depth_numbers(&frames)] {
        assert!(numbers.len() > 10, "{numbers:?}");
        assert!(numbers.windows(2).all(|n| n[0] != n[1]), "{numbers:?}");
    }
}

#[test]
fn stamps_are_arrival_less_the_latency() {
    let bag = Bag::new("--frames 10");
    for latency_s in [0.0, 0.09] {
        let mut previous = clock::now();
        let mut camera = opened(&Settings {
            latency_ms: 1000.0 * latency_s,
            ..bag.looped()
        });

        for _ in 0..15 {
            let arrived = await_frame(&mut *camera).captured.plus(latency_s);
            assert!(previous < arrived && arrived <= clock::now());
            previous = arrived;
        }
    }
}

#[test]
fn frames_that_waited_for_a_stalled_caller_keep_their_age() {
    let bag = Bag::new("--frames 10");
    let mut camera = opened(&bag.once());
    await_frame(&mut *camera);

    std::thread::sleep(Duration::from_secs(3));
    let resumed = clock::now();
    let frames = play_out(&mut *camera);
    assert!(!frames.is_empty());
    assert!(frames.iter().all(|frame| frame.captured < resumed));
}

#[test]
fn a_bag_that_ended_stays_dead_until_another_takes_its_place() {
    let bag = Bag::new("--numbers 31,32,33,34,35,36,37,38,39,40");
    let mut camera = opened(&bag.once());
    assert_rising(&numbers(&play_out(&mut *camera)));
    // The first errors may come while the old connection is still closing.
    for _ in 0..4 {
        assert!(play_out(&mut *camera).is_empty());
    }

    std::fs::remove_file(&bag.path).unwrap();
    assert!(await_error(&mut *camera, "No such file").1.is_empty());

    bag.record("--frames 10");
    let first = number(&await_frame(&mut *camera));
    let mut returned = numbers(&play_out(&mut *camera));
    returned.insert(0, first);
    assert_rising(&returned);
    assert!(returned.iter().all(|n| *n <= 10), "{returned:?}");
}

#[test]
fn what_the_bag_lacks_is_refused_with_what_it_has() {
    let bag = Bag::new("--frames 3 --depth-frames 0");
    for (size, fps) in [([640, 480], FPS), (SIZE, 60.0)] {
        let message = refusal(&bag.once(), size, fps);
        assert!(message.contains("it has 64x48 at 30 fps"), "{message}");
    }

    let message = refusal(&with_depth(bag.once()), SIZE, FPS);
    assert!(message.contains("no depth stream"), "{message}");
    for fps in [29.97, 0.0, f64::NAN] {
        assert!(refusal(&bag.once(), SIZE, fps).contains("no RealSense runs at"));
    }
}

#[test]
fn a_missing_or_damaged_file_is_refused_by_name() {
    let bag = Bag::missing();
    let message = refusal(&bag.once(), SIZE, FPS);
    assert!(message.contains("camera.bag: No such file"), "{message}");

    bag.record("--frames 3");
    let whole = std::fs::read(&bag.path).unwrap();
    for damaged in [&whole[..whole.len() / 2], b"not a bag", b""] {
        std::fs::write(&bag.path, damaged).unwrap();
        let message = refusal(&bag.once(), SIZE, FPS);
        assert!(
            message.contains("camera.bag: librealsense cannot play"),
            "{message}"
        );
    }
}
