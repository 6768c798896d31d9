//! RealSense D435 and D455 cameras, and `.bag` files recorded from them.
//!
//! The driver needs the Cargo feature `realsense`. Without it this module has the same API, and
//! its functions say how to get the driver.

#[cfg(feature = "realsense")]
mod driver;
mod info;
mod settings;

#[cfg(not(feature = "realsense"))]
#[path = "absent.rs"]
mod driver;

pub use info::{DeviceInfo, Mode};
pub use settings::Settings;

use super::Camera;
use crate::arm::DeviceError;

/// Whether this build has the driver.
pub const AVAILABLE: bool = cfg!(feature = "realsense");

/// Opens a camera or a bag for colour frames of `size` (width and height) at `fps`.
///
/// It waits up to 5 s for a first frame, and fails only for a mistake that waiting cannot mend. A
/// camera that is absent or hung gives its errors from `next_frame`, which never takes much over a
/// second. A process that has called this must end through [`exit`].
pub fn open(settings: &Settings, size: [u32; 2], fps: f64) -> Result<Box<dyn Camera>, DeviceError> {
    driver::open(settings, size, fps)
}

/// The cameras that are plugged in, by serial number. It takes about 2 s.
pub fn devices() -> Result<Vec<DeviceInfo>, DeviceError> {
    driver::devices()
}

/// Ends the process like [`std::process::exit`], but safely while a camera is open or hung.
///
/// An ordinary exit destroys librealsense's globals under its running threads, which can crash.
/// So in a build with the driver, this flushes standard output and skips the C exit handlers.
pub fn exit(code: u8) -> ! {
    driver::exit(code.into())
}
