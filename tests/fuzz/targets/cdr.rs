//! Bytes as every ROS 2 message in both byte orders, and as a Zenoh camera's image.

#![no_main]

use byteorder::BigEndian;
use tactus::bus::ZenohCamera;
use tactus::messages::ros::{
    CompressedImage, Header, Image, JointState, JointTrajectory, Memory, Message, Plan, Text, Tick,
};
use tactus_drivers::clock::Stamp;
use tactus_fuzz::servo::nudge;

fn big_endian(message: &impl Message) -> Vec<u8> {
    let mut bytes = vec![0; 4];
    cdr_encoding::to_writer::<_, BigEndian, _>(&mut bytes, message).unwrap();
    bytes
}

fn both_orders(message: &impl Message) -> [Vec<u8>; 2] {
    [message.to_cdr(), big_endian(message)]
}

fn seeds() -> Vec<Vec<u8>> {
    let header = || Header::new(Stamp(1), "side");
    let names = ["joint1".to_owned(), "gripper".to_owned()];
    let image = |encoding, bytes| Image::packed(header(), [2, 2], encoding, vec![7; bytes]);

    [
        both_orders(&JointState::new(Stamp(1), &names, &[0.5, 0.08])),
        both_orders(&nudge(2)),
        both_orders(&image("rgb8", 12)),
        both_orders(&image("bgr8", 16)),
        both_orders(&image("rgba8", 16)),
        both_orders(&image("bgra8", 16)),
        both_orders(&CompressedImage {
            header: header(),
            format: "jpeg".into(),
            data: vec![7; 4],
        }),
        both_orders(&Text { data: "{}".into() }),
        both_orders(&Tick {
            header: header(),
            tick: 1,
            plan_late_by: 0,
            limited: true,
            command_dropped: false,
            reused_frames: vec![false, true],
            lateness_ms: 0.5,
            tick_ms: 0.5,
            features: vec![0.5],
        }),
        both_orders(&Plan {
            header: header(),
            planned_at_tick: 1,
            plan_ms: 0.5,
            joint_names: names.to_vec(),
            actions: vec![0.5; 4],
        }),
        both_orders(&Memory {
            header: header(),
            values: vec![0.5],
        }),
    ]
    .concat()
}

/// Messages are compared as bytes, since they may hold NaN.
fn decode<M: Message>(bytes: &[u8]) -> Option<M> {
    let message = M::from_cdr(bytes).ok()?;
    let encodings = both_orders(&message);
    for encoding in &encodings {
        assert_eq!(M::from_cdr(encoding).unwrap().to_cdr(), encodings[0]);
    }
    Some(message)
}

fn decode_as_each(bytes: &[u8]) {
    decode::<JointState>(bytes);
    decode::<JointTrajectory>(bytes);
    decode::<CompressedImage>(bytes);
    decode::<Text>(bytes);
    decode::<Tick>(bytes);
    decode::<Plan>(bytes);
    decode::<Memory>(bytes);

    if let Some(image) = decode::<Image>(bytes) {
        // The nearest size that a rig may give its camera.
        let size = [image.width, image.height].map(|side| side.clamp(1, 8192));
        if let Ok(rgb) = ZenohCamera::packed_rgb(&image, size) {
            assert_eq!(rgb.len(), (size[0] * size[1] * 3) as usize);
        }
    }
}

libfuzzer_sys::fuzz_target!(init: tactus_fuzz::sow(seeds()), |bytes: &[u8]| decode_as_each(bytes));
