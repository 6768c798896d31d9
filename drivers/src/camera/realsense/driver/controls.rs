//! Sets the colour sensor's exposure and white balance. A camera keeps what its last user set
//! until it loses power, so the automatic modes are set too.

use realsense_rust::device::Device;
use realsense_rust::kind::{Rs2Option, Rs2StreamKind};
use realsense_rust::sensor::Sensor;

use super::Failure;
use crate::camera::realsense::Settings;

/// The colour sensor counts exposure in steps of 100 us, unlike the depth sensor.
const EXPOSURE_STEPS_PER_MS: f64 = 10.0;

pub fn apply(device: &Device, settings: &Settings) -> Result<(), Failure> {
    let mut sensor = sensor_of(device, Rs2StreamKind::Color)?;
    let sensor = &mut sensor;

    switch(
        sensor,
        Rs2Option::EnableAutoExposure,
        settings.exposure_ms.is_none(),
    )?;
    // With this on, dim light lengthens the exposure past the frame period.
    switch(sensor, Rs2Option::AutoExposurePriority, false)?;

    if let Some(exposure_ms) = settings.exposure_ms {
        let steps = exposure_ms * EXPOSURE_STEPS_PER_MS;
        fix(sensor, "exposure_ms", Rs2Option::Exposure, Some(steps))?;
        fix(sensor, "gain", Rs2Option::Gain, settings.gain)?;
    }

    let kelvin = settings.white_balance_k;
    switch(sensor, Rs2Option::EnableAutoWhiteBalance, kelvin.is_none())?;
    if kelvin.is_some() {
        fix(sensor, "white_balance_k", Rs2Option::WhiteBalance, kelvin)?;
    }
    Ok(())
}

/// Millimetres in one step of the depth image.
///
/// `DepthFrame::depth_units` would leak a sensor on each call, and with it the device's threads.
pub fn depth_step_mm(device: &Device) -> Result<f32, Failure> {
    sensor_of(device, Rs2StreamKind::Depth)?
        .get_option(Rs2Option::DepthUnits)
        .map(|metres| metres * 1000.0)
        .filter(|step| step.is_finite() && *step > 0.0)
        .ok_or_else(|| {
            Failure::Outage("it gives no depth unit; replug it, or set `depth = false`".into())
        })
}

fn sensor_of(device: &Device, kind: Rs2StreamKind) -> Result<Sensor, Failure> {
    let has_kind = |sensor: &Sensor| {
        let profiles = sensor.stream_profiles();
        profiles.iter().any(|profile| profile.kind() == kind)
    };
    let sensor = device.sensors().into_iter().find(has_kind);
    sensor.ok_or_else(|| Failure::library(format!("no {kind:?} sensor")))
}

/// A sensor without the option has no such behaviour to switch.
fn switch(sensor: &mut Sensor, option: Rs2Option, on: bool) -> Result<(), Failure> {
    if !sensor.supports_option(option) {
        return Ok(());
    }
    set(sensor, option, on.into())
}

/// Sets the nearest value that the sensor has a step for, or its default for `None`.
fn fix(
    sensor: &mut Sensor,
    key: &str,
    option: Rs2Option,
    value: Option<f64>,
) -> Result<(), Failure> {
    let range = sensor.get_option_range(option).ok_or_else(|| {
        Failure::Outage(format!(
            "it does not offer {option:?}; replug it, or remove `{key}`"
        ))
    })?;

    let step = range.step.max(1.0);
    let wanted = value.map_or(range.default, |value| value as f32);
    let stepped = range.min + ((wanted - range.min) / step).round() * step;
    if !(range.min..=range.max).contains(&stepped) {
        return Err(Failure::Mistake(format!(
            "its {option:?} goes from {} to {}, and `{key}` asks for {stepped}; change that key",
            range.min, range.max
        )));
    }
    set(sensor, option, stepped)
}

fn set(sensor: &mut Sensor, option: Rs2Option, value: f32) -> Result<(), Failure> {
    sensor
        .set_option(option, value)
        .map_err(|error| Failure::library(format!("{option:?}: {error}")))
}
