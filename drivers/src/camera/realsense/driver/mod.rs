//! The driver proper. `link` keeps librealsense on a thread that may hang without harm, and
//! `stream` is what that thread does.

mod controls;
mod counter;
mod link;
mod pixels;
mod source;
mod stream;
mod survey;

use std::io::Write;

use realsense_rust::context::Context;

use self::link::Link;
use self::source::Source;
use super::{DeviceInfo, Settings};
use crate::arm::DeviceError;
use crate::camera::Camera;

/// Why there is no frame.
#[derive(Debug)]
enum Failure {
    /// The rig asks for something that cannot be.
    Mistake(String),
    /// The camera may yet come back.
    Outage(String),
}

impl Failure {
    /// An error from librealsense that we cannot explain any better.
    fn library(error: impl std::fmt::Display) -> Self {
        Self::Outage(format!(
            "librealsense reports \"{error}\"; close other programs that use the camera, or \
             replug it"
        ))
    }

    fn of(self, name: &str) -> DeviceError {
        let (Self::Mistake(cause) | Self::Outage(cause)) = self;
        DeviceError::new(format!("{name}: {cause}"))
    }
}

pub fn open(settings: &Settings, size: [u32; 2], fps: f64) -> Result<Box<dyn Camera>, DeviceError> {
    let source = Source::new(settings, size, fps).map_err(DeviceError::new)?;
    Ok(Box::new(Link::open(source)?))
}

pub fn devices() -> Result<Vec<DeviceInfo>, DeviceError> {
    let context = new_context().map_err(|failure| failure.of("RealSense"))?;
    let mut cameras: Vec<_> = survey::plugged_in(&context)
        .iter()
        .map(survey::describe)
        .collect();
    cameras.sort_by(|a, b| a.serial.cmp(&b.serial));
    Ok(cameras)
}

pub fn exit(code: i32) -> ! {
    // SAFETY: this is the C library's signature, and `_exit` may be called at any time.
    #[allow(unsafe_code)]
    unsafe extern "C" {
        safe fn _exit(status: std::ffi::c_int) -> !;
    }

    std::io::stdout().flush().ok();
    _exit(code)
}

fn new_context() -> Result<Context, Failure> {
    Context::new().map_err(|error| {
        Failure::Outage(format!(
            "librealsense did not start ({error}); check that it is version 2.56 or later"
        ))
    })
}
