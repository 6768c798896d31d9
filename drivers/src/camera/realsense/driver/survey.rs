//! Finds a device and picks its streams. librealsense answers every such problem with "cannot be
//! resolved", so the causes are told apart here, before it is asked.

use std::collections::HashSet;
use std::path::Path;

use realsense_rust::context::Context;
use realsense_rust::device::Device;
use realsense_rust::kind::{Rs2CameraInfo, Rs2Format, Rs2StreamKind};

use super::source::Source;
use super::{Failure, pixels};
use crate::camera::realsense::info::by_size;
use crate::camera::realsense::{DeviceInfo, Mode};

/// The streams to ask for. Colour is in the mode that the rig names.
pub struct Choice {
    pub colour_format: Rs2Format,
    pub depth: Option<Mode>,
}

pub fn plugged_in(context: &Context) -> Vec<Device> {
    context.query_devices(HashSet::new())
}

pub fn find_camera(context: &Context, serial: &str) -> Result<Device, Failure> {
    let mut others = Vec::new();
    for device in plugged_in(context) {
        match text(&device, Rs2CameraInfo::SerialNumber) {
            found if found == serial => return Ok(device),
            other => others.push(other),
        }
    }

    others.sort();
    Err(Failure::Outage(if others.is_empty() {
        "no RealSense camera is present; plug it in, close other programs that use it, and check \
         that librealsense's udev rules are installed"
            .into()
    } else {
        format!(
            "no camera has this serial number (present: {}); plug it in, close other programs \
             that use it, or correct `serial`",
            others.join(", ")
        )
    }))
}

pub fn load_bag(context: &mut Context, bag: &Path) -> Result<Device, Failure> {
    context.add_device(bag).map_err(|error| {
        Failure::Mistake(format!(
            "librealsense cannot play it; use a complete .bag file recorded with librealsense \
             ({error})"
        ))
    })
}

pub fn describe(device: &Device) -> DeviceInfo {
    let sorted = |streams: Vec<(Mode, Rs2Format)>| {
        let mut modes: Vec<_> = streams.into_iter().map(|(mode, _)| mode).collect();
        modes.sort();
        modes.dedup();
        modes
    };

    DeviceInfo {
        name: text(device, Rs2CameraInfo::Name),
        serial: text(device, Rs2CameraInfo::SerialNumber),
        firmware: text(device, Rs2CameraInfo::FirmwareVersion),
        usb: text(device, Rs2CameraInfo::UsbTypeDescriptor),
        colour_modes: sorted(streams(device, Rs2StreamKind::Color)),
        depth_modes: sorted(streams(device, Rs2StreamKind::Depth)),
    }
}

pub fn choose(device: &Device, source: &Source) -> Result<Choice, Failure> {
    let colour_format = streams(device, Rs2StreamKind::Color)
        .into_iter()
        .filter_map(|(mode, format)| (mode == source.mode).then_some(format))
        .min_by_key(|format| *format != Rs2Format::Rgb8)
        .ok_or_else(|| no_such_mode(&describe(device), source))?;

    let depth = source.settings.depth.then(|| {
        let modes = streams(device, Rs2StreamKind::Depth).into_iter();
        nearest(modes.map(|(mode, _)| mode), source.mode)
            .ok_or_else(|| Failure::Mistake("it has no depth stream; set `depth = false`".into()))
    });

    Ok(Choice {
        colour_format,
        depth: depth.transpose()?,
    })
}

/// The depth sensor has sizes of its own. The same rate matters most, then a like pixel count.
fn nearest(modes: impl Iterator<Item = Mode>, wanted: Mode) -> Option<Mode> {
    let pixels = |mode: &Mode| u64::from(mode.size[0]) * u64::from(mode.size[1]);
    modes.min_by_key(|mode| {
        (
            mode.fps.abs_diff(wanted.fps),
            pixels(mode).abs_diff(pixels(&wanted)),
        )
    })
}

fn no_such_mode(info: &DeviceInfo, source: &Source) -> Failure {
    let offered = match by_size(&info.colour_modes).join(", ") {
        none if none.is_empty() => "none in RGB or BGR".into(),
        modes => modes,
    };
    let problem = format!("it has no colour mode {} (it has {offered})", source.mode);

    if source.settings.bag.is_none() && info.on_usb_2() {
        // Replugging can mend this one.
        return Failure::Outage(format!(
            "{problem}; it is on USB 2, which carries fewer modes, so use a USB 3 port and cable"
        ));
    }
    Failure::Mistake(format!("{problem}; change the camera's `size` or `fps`"))
}

/// The device's streams of one kind, in the formats that we can copy.
fn streams(device: &Device, kind: Rs2StreamKind) -> Vec<(Mode, Rs2Format)> {
    let usable = |format| match kind {
        Rs2StreamKind::Depth => format == Rs2Format::Z16,
        _ => pixels::Layout::of(format).is_some(),
    };

    let sensors = device.sensors();
    let profiles = sensors.iter().flat_map(|sensor| sensor.stream_profiles());
    profiles
        .filter(|profile| profile.kind() == kind && usable(profile.format()))
        .filter_map(|profile| {
            // The binding gives a profile's size only through its intrinsics.
            let image = profile.intrinsics().ok()?;
            let mode = Mode {
                size: [image.width() as u32, image.height() as u32],
                fps: profile.framerate().try_into().ok()?,
            };
            Some((mode, profile.format()))
        })
        .collect()
}

fn text(device: &Device, field: Rs2CameraInfo) -> String {
    device
        .info(field)
        .map_or("unknown".into(), |text| text.to_string_lossy().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn depth_takes_the_colour_rate_and_then_the_nearest_size() {
        let mode = |width, height, fps| Mode {
            size: [width, height],
            fps,
        };
        let offered = [mode(640, 480, 60), mode(848, 480, 60), mode(1280, 720, 30)];

        for (colour, depth) in [
            (mode(640, 480, 60), offered[0]),
            (mode(960, 540, 60), offered[1]),
            (mode(640, 480, 30), offered[2]),
        ] {
            assert_eq!(nearest(offered.into_iter(), colour), Some(depth));
        }
    }
}
