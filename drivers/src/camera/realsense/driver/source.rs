//! The camera or bag that a rig asks for, and what must be remembered from one connection to the
//! next so that old frames do not return as new ones.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::Failure;
use super::counter::Counter;
use crate::camera::realsense::{Mode, Settings};

/// The slowest and the fastest rate of any D400 mode.
const RATES: std::ops::RangeInclusive<f64> = 5.0..=300.0;

pub struct Source {
    /// What errors call it.
    pub name: String,
    pub settings: Settings,
    pub mode: Mode,
    history: Mutex<History>,
}

pub struct History {
    pub colour: Counter,
    pub depth: Counter,
    /// The bag that has been played, if it is not to repeat.
    pub played: Option<FileVersion>,
}

/// Differs when a file is replaced or rewritten.
#[derive(Clone, Copy, PartialEq)]
pub struct FileVersion {
    inode: u64,
    bytes: u64,
    modified: (i64, i64),
}

impl Source {
    pub fn new(settings: &Settings, size: [u32; 2], fps: f64) -> Result<Self, String> {
        settings
            .check()
            .map_err(|(key, problem)| format!("{key}: {problem}"))?;

        if !RATES.contains(&fps) || fps.fract() != 0.0 {
            return Err(format!(
                "fps: no RealSense runs at {fps}; use a rate that `tactus devices` lists"
            ));
        }
        let period_ms = 1000.0 / fps;
        if let Some(exposure) = settings.exposure_ms.filter(|ms| *ms > period_ms) {
            return Err(format!(
                "exposure_ms: {exposure} would lower the frame rate; at {fps} fps use at most {}",
                (period_ms * 10.0).floor() / 10.0
            ));
        }

        let mut settings = settings.clone();
        settings.serial = settings.serial.map(|serial| serial.trim().into());
        let name = match &settings.bag {
            Some(bag) => bag.display().to_string(),
            None => format!("RealSense {}", settings.serial.as_deref().unwrap_or("")),
        };

        Ok(Self {
            name,
            mode: Mode {
                size,
                fps: fps as u32,
            },
            history: Mutex::new(History {
                colour: Counter::new(settings.repeat),
                depth: Counter::new(settings.repeat),
                played: None,
            }),
            settings,
        })
    }

    /// Never hold this across a call into librealsense.
    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The version of `bag`, unless it is missing or has had its one play.
    pub fn unplayed(&self, bag: &Path) -> Result<FileVersion, Failure> {
        let file = bag.metadata().map_err(|error| {
            Failure::Mistake(format!("{error}; set `bag` to the path of a .bag file"))
        })?;
        let version = FileVersion {
            inode: file.ino(),
            bytes: file.size(),
            modified: (file.mtime(), file.mtime_nsec()),
        };

        if self.history().played == Some(version) {
            return Err(self.silence("colour"));
        }
        Ok(version)
    }

    /// The failure for a `stream` that has stopped.
    pub fn silence(&self, stream: &str) -> Failure {
        Failure::Outage(match self.settings.bag {
            None => format!("it sends no new {stream} frames; check its cable, or replug it"),
            Some(_) if self.settings.repeat => {
                format!("its {stream} frames stop; use a bag without gaps")
            }
            Some(_) => format!("its {stream} frames have ended; set `repeat = true` to loop it"),
        })
    }
}
