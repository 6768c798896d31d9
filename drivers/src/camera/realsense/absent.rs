//! What stands in for the driver in a build without the feature.

pub use std::process::exit;

use super::{DeviceInfo, Settings};
use crate::arm::DeviceError;
use crate::camera::Camera;

const HOW_TO_GET_IT: &str = "this build has no RealSense driver; install librealsense 2.56 \
    (`tests/peers/realsense/setup` takes it from conda-forge, then `source \
    tests/peers/realsense/env`) and build with `cargo build --release --features realsense`; see \
    docs/realsense.md";

pub fn open(_: &Settings, _: [u32; 2], _: f64) -> Result<Box<dyn Camera>, DeviceError> {
    Err(DeviceError::new(HOW_TO_GET_IT))
}

pub fn devices() -> Result<Vec<DeviceInfo>, DeviceError> {
    Err(DeviceError::new(HOW_TO_GET_IT))
}
