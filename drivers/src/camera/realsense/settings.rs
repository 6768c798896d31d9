//! A RealSense camera's table in the rig file.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The camera's serial number. Either this or `bag` is needed.
    pub serial: Option<String>,
    /// A recording to play in place of a camera.
    pub bag: Option<PathBuf>,
    /// Starts the bag again at its end. Otherwise its end is a dead camera.
    pub repeat: bool,
    /// Adds depth images to the frames.
    pub depth: bool,
    /// A fixed exposure. Automatic if absent.
    pub exposure_ms: Option<f64>,
    /// The gain for a fixed exposure, in the camera's own steps. The camera's default if absent.
    pub gain: Option<f64>,
    /// A fixed white balance. Automatic if absent.
    pub white_balance_k: Option<f64>,
    /// The time from the light to the frame's arrival, which is taken off each stamp.
    pub latency_ms: f64,
}

impl Settings {
    /// Returns the first key that is wrong, with its problem and the fix.
    pub fn check(&self) -> Result<(), (String, String)> {
        self.check_source()?;

        // The ranges of the D435's and the D455's colour sensors.
        for (key, value, range) in [
            ("exposure_ms", self.exposure_ms, 0.1..=1000.0),
            ("gain", self.gain, 0.0..=128.0),
            ("white_balance_k", self.white_balance_k, 2800.0..=6500.0),
        ] {
            let Some(value) = value else { continue };
            if self.bag.is_some() {
                return refuse(key, "a bag's images are already taken; remove this key");
            }
            within(key, value, range)?;
        }

        if self.gain.is_some() && self.exposure_ms.is_none() {
            return refuse(
                "gain",
                "automatic exposure sets the gain itself; set exposure_ms too, or remove this key",
            );
        }
        within("latency_ms", self.latency_ms, 0.0..=100.0)
    }

    fn check_source(&self) -> Result<(), (String, String)> {
        match (self.serial.as_deref().map(str::trim), &self.bag) {
            (Some(_), Some(_)) => refuse("bag", "serial is set too; remove one of the two"),
            (None | Some(""), None) => refuse(
                "serial",
                "fill in the camera's serial number, which `tactus devices` lists",
            ),
            (Some(_), None) if self.repeat => {
                refuse("repeat", "only a bag can repeat; remove this key")
            }
            (None, Some(bag)) if bag.as_os_str().is_empty() => {
                refuse("bag", "fill in the path of a .bag file")
            }
            _ => Ok(()),
        }
    }
}

fn within(key: &str, value: f64, range: RangeInclusive<f64>) -> Result<(), (String, String)> {
    if range.contains(&value) {
        return Ok(());
    }
    let (low, high) = range.into_inner();
    refuse(
        key,
        &format!("is {value}; use a value from {low} to {high}"),
    )
}

fn refuse(key: &str, problem: &str) -> Result<(), (String, String)> {
    Err((key.into(), problem.into()))
}
