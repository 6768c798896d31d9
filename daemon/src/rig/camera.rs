//! A checked camera.

use tactus_drivers::camera::realsense;
use tactus_drivers::sim::View;

use super::section::{Checked, Section};
use crate::config::{CameraConfig, CameraKind, ZenohCameraConfig};

#[derive(Clone, Debug)]
pub enum CameraDriver {
    Sim(View),
    RealSense(realsense::Settings),
    Zenoh(ZenohCameraConfig),
}

#[derive(Clone, Debug)]
pub struct RigCamera {
    pub driver: CameraDriver,
    pub size: [u32; 2],
    pub fps: f64,
}

impl RigCamera {
    pub(super) fn new(section: &Section<'_>, camera: &CameraConfig) -> Checked<Self> {
        section.require(
            (1.0..=200.0).contains(&camera.fps),
            "fps",
            "must be from 1 to 200",
        )?;
        let size = camera.size.iter().all(|side| (1..=8192).contains(side));
        section.require(size, "size", "sides must be from 1 to 8192")?;

        let is = |kind| camera.kind == kind;
        let view = section.settings("view", &camera.view, is(CameraKind::Sim))?;
        let realsense =
            section.settings("realsense", &camera.realsense, is(CameraKind::Realsense))?;
        let zenoh = section.settings("zenoh", &camera.zenoh, is(CameraKind::Zenoh))?;

        if let Some(settings) = &realsense {
            section.table("realsense").adopt(settings.check())?;
        }
        if let Some(settings) = &zenoh {
            section.require_zenoh_key("zenoh.key", &settings.key)?;
            // A tick could not wait for later frames than these.
            let latency = (0.0..=100.0).contains(&settings.latency_ms);
            section.require(latency, "zenoh.latency_ms", "must be from 0 to 100")?;
        }

        let driver = (view.map(CameraDriver::Sim))
            .or(realsense.map(CameraDriver::RealSense))
            .or(zenoh.map(CameraDriver::Zenoh));
        Ok(Self {
            driver: driver.expect("every kind needs its settings"),
            size: camera.size,
            fps: camera.fps,
        })
    }
}
