//! What the daemon needs from a camera.

use crate::arm::DeviceError;
use crate::clock::Stamp;

#[derive(Clone, Debug)]
pub struct Frame {
    /// When the light was captured, not when the frame arrived.
    pub captured: Stamp,
    /// Width and height in pixels.
    pub size: [u32; 2],
    /// Packed rows of red, green and blue bytes.
    pub rgb: Vec<u8>,
}

/// A colour camera. It has a thread to itself, and nothing else ever waits for that thread.
pub trait Camera: Send {
    /// Waits for the next frame.
    fn next_frame(&mut self) -> Result<Frame, DeviceError>;
}
