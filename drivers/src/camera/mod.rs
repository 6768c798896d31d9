//! What the daemon needs from a camera.

pub mod realsense;

use crate::arm::DeviceError;
use crate::clock::Stamp;

#[derive(Clone, Debug, PartialEq)]
pub struct Frame {
    /// When the light was captured, not when the frame arrived.
    pub captured: Stamp,
    /// Width and height in pixels.
    pub size: [u32; 2],
    /// Packed rows of red, green and blue bytes.
    pub rgb: Vec<u8>,
    pub depth: Option<Depth>,
}

/// A depth image in the depth sensor's own view.
#[derive(Clone, Debug, PartialEq)]
pub struct Depth {
    pub size: [u32; 2],
    /// Packed rows; 0 where there is no reading.
    pub millimetres: Vec<u16>,
}

/// A colour camera. It has a thread to itself, and nothing else ever waits for that thread.
pub trait Camera {
    /// Waits for the next frame that it has not delivered before. After an error, later calls try to
    /// find the camera again.
    fn next_frame(&mut self) -> Result<Frame, DeviceError>;
}
