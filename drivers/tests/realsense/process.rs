//! Hangs, threads and the exit. These concern a whole process, so each test runs in its own.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use tactus_drivers::camera::realsense::{self, Settings};

use super::bags::*;

const CHILD_BAG: &str = "TACTUS_TEST_BAG";
/// Tells a child that reached its end from one that ran no test.
const PASSED: u8 = 42;

/// In a child, the settings for its bag.
fn child_settings() -> Option<Settings> {
    Some(Settings {
        bag: Some(PathBuf::from(std::env::var_os(CHILD_BAG)?)),
        repeat: true,
        depth: true,
        ..Settings::default()
    })
}

/// Runs the calling test again as a child, and expects it to exit with `PASSED`.
fn run_child(bag: &Bag) {
    let mut child = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
        .env(CHILD_BAG, &bag.path)
        .stdout(Stdio::null())
        .spawn()
        .unwrap();

    let ended = eventually(|| child.try_wait().unwrap().is_some());
    if !ended {
        child.kill().unwrap();
    }
    let status = child.wait().unwrap();
    assert_eq!(status.code(), Some(PASSED.into()), "{status}");
}

fn eventually(mut holds: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !holds() {
        if start.elapsed() > GIVE_UP_AFTER {
            return false;
        }
        thread::sleep(Duration::from_millis(10));
    }
    true
}

/// librealsense blocks for good when it opens a pipe that nobody writes to.
fn make_pipe(path: &Path) {
    let status = Command::new("mkfifo").arg(path).status();
    assert!(status.unwrap().success());
}

#[test]
fn a_dropped_camera_leaves_no_thread_or_file_open() {
    let Some(settings) = child_settings() else {
        return run_child(&Bag::new("--frames 10"));
    };
    let held = || {
        ["task", "fd"].map(|kind| {
            Path::new("/proc/self")
                .join(kind)
                .read_dir()
                .unwrap()
                .count()
        })
    };

    let before = held();
    for _ in 0..3 {
        let mut camera = opened(&settings);
        while await_frame(&mut *camera).depth.is_none() {}
        assert!(held()[0] > before[0]);
        drop(camera);
        // A thread that has been joined can still be listed for a moment.
        assert!(eventually(|| held() == before), "{before:?}, {:?}", held());
    }
    realsense::exit(PASSED);
}

#[test]
fn the_process_exits_cleanly_while_cameras_stream() {
    let Some(settings) = child_settings() else {
        let bag = Bag::new("--frames 5");
        return (0..20).for_each(|_| run_child(&bag));
    };

    let mut camera = opened(&settings);
    await_frame(&mut *camera);
    // This one is caught starting or stopping.
    thread::spawn(move || {
        loop {
            drop(opened(&settings));
        }
    });
    thread::sleep(Duration::from_millis(
        (std::process::id() * 37 % 200).into(),
    ));
    realsense::exit(PASSED);
}

#[test]
fn a_hang_in_the_library_blocks_neither_errors_nor_the_return_nor_the_exit() {
    let Some(settings) = child_settings() else {
        return run_child(&Bag::new("--frames 10"));
    };
    let path = settings.bag.as_deref().unwrap();
    let aside = path.with_extension("aside");
    std::fs::rename(path, &aside).unwrap();
    make_pipe(path);

    let other = settings.clone();
    let dropping = thread::spawn(move || drop(opened(&other)));
    let mut camera = opened(&settings);
    let message = camera.next_frame().unwrap_err().to_string();
    assert!(message.contains("does not answer"), "{message}");
    dropping.join().unwrap();

    std::fs::rename(&aside, path).unwrap();
    assert!(number(&await_frame(&mut *camera)) <= 10);
    realsense::exit(PASSED);
}
