//! What a camera says about itself.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct DeviceInfo {
    pub name: String,
    pub serial: String,
    pub firmware: String,
    /// The USB version of the link as it is plugged in, such as `3.2` or `2.1`.
    pub usb: String,
    /// In ascending order, like `depth_modes`.
    pub colour_modes: Vec<Mode>,
    pub depth_modes: Vec<Mode>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Mode {
    /// Width and height in pixels.
    pub size: [u32; 2],
    pub fps: u32,
}

impl DeviceInfo {
    /// Whether the link is too slow for some of the camera's modes, which it then does not list.
    pub fn on_usb_2(&self) -> bool {
        self.usb.starts_with('2')
    }
}

impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}: serial {}, firmware {}, USB {}",
            self.name, self.serial, self.firmware, self.usb
        )?;
        if self.on_usb_2() {
            write!(f, " (a USB 3 port and cable give more modes)")?;
        }

        for (stream, modes) in [("colour", &self.colour_modes), ("depth", &self.depth_modes)] {
            for (place, line) in by_size(modes).iter().enumerate() {
                let label = if place == 0 { stream } else { "" };
                write!(f, "\n  {label:6}  {line}")?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{} at {} fps", self.size[0], self.size[1], self.fps)
    }
}

/// One entry for each size of the sorted `modes`, such as `640x480 at 15/30/60 fps`.
pub(super) fn by_size(modes: &[Mode]) -> Vec<String> {
    modes
        .chunk_by(|a, b| a.size == b.size)
        .map(|modes| {
            let [width, height] = modes[0].size;
            let rates: Vec<_> = modes.iter().map(|mode| mode.fps.to_string()).collect();
            format!("{width}x{height} at {} fps", rates.join("/"))
        })
        .collect()
}
