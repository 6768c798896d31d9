//! Makes bags with `make-bag`, and checks frames against its formula.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use tactus_drivers::camera::realsense::{Settings, open};
use tactus_drivers::camera::{Camera, Depth, Frame};
use tempfile::TempDir;

pub const SIZE: [u32; 2] = [64, 48];
pub const FPS: f64 = 30.0;
/// Only there to end a test that has failed.
pub const GIVE_UP_AFTER: Duration = Duration::from_secs(40);

const MAKE_BAG: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../tests/peers/realsense/make-bag"
);

pub struct Bag {
    pub path: PathBuf,
    _folder: TempDir,
}

impl Bag {
    /// A place for a bag, with no file in it.
    pub fn missing() -> Self {
        let folder = TempDir::new().unwrap();
        Self {
            path: folder.path().join("camera.bag"),
            _folder: folder,
        }
    }

    pub fn new(options: &str) -> Self {
        let bag = Self::missing();
        bag.record(options);
        bag
    }

    pub fn record(&self, options: &str) {
        let status = Command::new(MAKE_BAG)
            .arg(&self.path)
            .args(["--size", &format!("{}x{}", SIZE[0], SIZE[1])])
            .args(["--fps", &FPS.to_string()])
            .args(options.split(' '))
            .status();
        assert!(status.unwrap().success(), "make-bag {options} failed");
    }

    pub fn once(&self) -> Settings {
        Settings {
            bag: Some(self.path.clone()),
            ..Settings::default()
        }
    }

    pub fn looped(&self) -> Settings {
        Settings {
            repeat: true,
            ..self.once()
        }
    }
}

pub fn with_depth(settings: Settings) -> Settings {
    Settings {
        depth: true,
        ..settings
    }
}

pub fn opened(settings: &Settings) -> Box<dyn Camera> {
    open(settings, SIZE, FPS).unwrap()
}

pub fn refusal(settings: &Settings, size: [u32; 2], fps: f64) -> String {
    let error = open(settings, size, fps).err();
    error.expect("it opened").to_string()
}

/// The next frame, however many errors come first.
pub fn await_frame(camera: &mut dyn Camera) -> Frame {
    let start = Instant::now();
    loop {
        match camera.next_frame() {
            Ok(frame) => return frame,
            Err(error) => assert!(start.elapsed() < GIVE_UP_AFTER, "{error}"),
        }
    }
}

/// The first error that has these words, and the frames before it.
pub fn await_error(camera: &mut dyn Camera, words: &str) -> (String, Vec<Frame>) {
    let (start, mut frames) = (Instant::now(), Vec::new());
    let mut last = String::new();
    while !last.contains(words) {
        assert!(start.elapsed() < GIVE_UP_AFTER, "no '{words}': {last}");
        match camera.next_frame() {
            Ok(frame) => frames.push(frame),
            Err(error) => last = error.to_string(),
        }
    }
    (last, frames)
}

fn positions() -> impl Iterator<Item = (u32, u32)> {
    (0..SIZE[1]).flat_map(|y| (0..SIZE[0]).map(move |x| (x, y)))
}

/// The frame's number, after checking every pixel.
pub fn number(frame: &Frame) -> u32 {
    let n = u32::from(frame.rgb[0]) + 256 * u32::from(frame.rgb[1]);
    let expected = positions().flat_map(|(x, y)| [n + x, n / 256 + y, 128 + x + y]);

    assert_eq!(frame.size, SIZE);
    let found = frame.rgb.iter().copied();
    assert!(found.eq(expected.map(|value| value as u8)), "frame {n}");
    n
}

/// The depth image's number, after checking every pixel.
pub fn depth_number(depth: &Depth) -> u32 {
    let n = u32::from(depth.millimetres[0]) - 500;
    let expected = positions().map(|(x, y)| 500 + n + x + 2 * y);

    assert_eq!(depth.size, SIZE);
    let found = depth.millimetres.iter().copied().map(u32::from);
    assert!(found.eq(expected), "depth image {n}");
    n
}

/// Playback drops frames on a busy machine, so this asks for order and not for every number.
pub fn assert_rising(numbers: &[u32]) {
    assert!(numbers.len() >= 2, "{numbers:?}");
    assert!(numbers.is_sorted_by(|a, b| a < b), "{numbers:?}");
}
