//! What the tick thread knows of its arms and cameras, and the observation of any recent instant.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use crossbeam::channel::Receiver;
use tactus_drivers::arm::DeviceError;
use tactus_drivers::camera::Frame;
use tactus_drivers::clock::{self, Stamp};
use tactus_models::{Manifest, Preparer};

use super::cameras::Sighting;
use crate::control::End;
use crate::control::frames::{Choice, FrameHistory};
use crate::control::joints::{ArmReport, JointHistory};
use crate::messages::ServoState;
use crate::recording::{Observation, Picture};
use crate::rig::{Rig, RigArm};
use crate::runners::stepper::model_fault;
use crate::tap::Tap;
use crate::timings::Timings;

/// A device that has said nothing for this long, beyond its own period, counts as gone. It is
/// under the backlog limit, so that a silent arm is not reported as a slow loop.
const SILENT_AFTER_S: f64 = 0.45;

/// Each arm's newest report, or which arm has fallen silent.
pub fn newest_reports<'a>(
    arms: &[RigArm],
    latest: impl Iterator<Item = Option<&'a ArmReport>>,
    now: Stamp,
) -> Result<Vec<&'a ArmReport>, String> {
    (latest.zip(arms))
        .map(|(report, arm)| {
            (report.filter(|report| now.since(report.at) < SILENT_AFTER_S))
                .ok_or_else(|| format!("arms.{} sends no state; check its connection", arm.name))
        })
        .collect()
}

pub fn first_fault(arms: &[RigArm], reports: &[&ArmReport]) -> Option<String> {
    (arms.iter().zip(reports)).find_map(|(arm, report)| Some(arm.describe(report.fault.as_ref()?)))
}

struct Eye {
    name: String,
    period: f64,
    history: FrameHistory<Arc<Frame>>,
    stall: Arc<AtomicU16>,
    /// Why the camera's driver last had no frame, unless one has come since.
    error: Option<DeviceError>,
}

/// Which of the rig's cameras a policy reads, in its own order, and how often.
pub struct Gaze {
    cameras: Vec<(usize, Preparer)>,
    period: f64,
}

impl Gaze {
    pub fn new(rig: &Rig, manifest: &Manifest) -> Result<Self> {
        let cameras = manifest.cameras.iter().map(|spec| {
            let place = rig.cameras.keys().position(|name| *name == spec.name);
            let place = place.with_context(|| format!("the rig has no camera `{}`", spec.name))?;
            Ok((place, Preparer::new(spec)?))
        });

        Ok(Self {
            cameras: cameras.collect::<Result<_>>()?,
            period: manifest.timing.period(),
        })
    }
}

pub struct Senses {
    pub gaze: Gaze,
    pub frames: Receiver<(usize, Sighting)>,
    eyes: Vec<Eye>,
    arms: Vec<RigArm>,
    reports: Vec<Tap<ArmReport>>,
    joints: JointHistory,
    /// The instant that was last asked for, and when that was first done.
    asked: (Stamp, Stamp),
    /// When the last arm to do so began to brake for the last stop.
    pub braked_at: Option<Stamp>,
    pub servo_lateness: Timings,
}

impl Senses {
    pub fn new(
        rig: &Rig,
        gaze: Gaze,
        reports: Vec<Tap<ArmReport>>,
        frames: Receiver<(usize, Sighting)>,
        stalls: Vec<Arc<AtomicU16>>,
    ) -> Self {
        let eyes = rig
            .cameras
            .iter()
            .zip(stalls)
            .map(|((name, camera), stall)| Eye {
                name: name.clone(),
                period: 1.0 / camera.fps,
                history: FrameHistory::new(camera.fps),
                stall,
                error: None,
            });

        Self {
            gaze,
            frames,
            eyes: eyes.collect(),
            arms: rig.arms.clone(),
            joints: JointHistory::new(reports.len()),
            reports,
            asked: Default::default(),
            braked_at: None,
            servo_lateness: Timings::default(),
        }
    }

    /// The cameras that the policy reads. The first is the main one.
    fn watched(&self) -> impl Iterator<Item = &Eye> {
        self.gaze
            .cameras
            .iter()
            .map(|(place, _)| &self.eyes[*place])
    }

    /// For `sim.inject`.
    pub fn stall_main_camera(&self, time: Duration) {
        for eye in self.watched().take(1) {
            eye.stall
                .fetch_max(time.as_millis() as u16, Ordering::Relaxed);
        }
    }

    /// Takes in whatever the devices have sent.
    pub fn update(&mut self) {
        for (camera, sighting) in self.frames.try_iter() {
            let eye = &mut self.eyes[camera];
            eye.error = sighting
                .map(|frame| eye.history.push(clock::now(), frame.captured, frame))
                .err();
        }
        for (arm, reports) in self.reports.iter_mut().enumerate() {
            for report in reports.drain() {
                self.braked_at = self.braked_at.max(report.braking_began);
                if let Some(seconds) = report.woke_late_by {
                    self.servo_lateness.record(seconds);
                }
                self.joints.push(arm, report);
            }
        }
    }

    pub fn arms(&self, now: Stamp) -> Result<Vec<&ArmReport>, String> {
        newest_reports(&self.arms, self.joints.latest(), now)
    }

    /// Milliseconds since each camera's newest frame, of those that have sent one.
    pub fn frame_ages(&self, now: Stamp) -> BTreeMap<String, f64> {
        let age = |eye: &Eye| Some((eye.name.clone(), now.since(eye.history.newest()?) * 1e3));
        self.eyes.iter().filter_map(age).collect()
    }

    /// Each arm's last cycles, up to its fault if it has one.
    pub fn last_states(&self) -> Vec<ServoState> {
        let states = self.arms.iter().enumerate().flat_map(|(index, arm)| {
            self.joints.lead_up(index).map(|report| ServoState {
                arm: arm.name.clone(),
                at_ns: report.at,
                measured: report.measured.to_vec(),
                commanded: report.commanded.to_vec(),
            })
        });
        states.collect()
    }

    pub fn check_cameras(&self, now: Stamp) -> Result<(), String> {
        self.watched()
            .try_for_each(|eye| match eye.history.newest() {
                Some(newest) if now.since(newest) < SILENT_AFTER_S + eye.period => eye
                    .history
                    .check_rate()
                    .map_err(|problem| format!("cameras.{}: {problem}", eye.name)),
                _ => Err(eye.stale()),
            })
    }

    /// Starts the grid on the main camera's newest frame, once every camera has been filming
    /// since `not_before` for a frame's time.
    pub fn lock_phase(&mut self, not_before: Stamp) -> Option<Stamp> {
        let slowest = self.watched().map(|eye| eye.period).fold(0.0, f64::max);
        let start = self
            .watched()
            .next()?
            .history
            .newest()
            .filter(|start| start.since(not_before) > slowest)?;

        self.eyes
            .iter_mut()
            .for_each(|eye| eye.history.begin(start, self.gaze.period));
        Some(start)
    }

    /// `None` while a frame or a joint state of this instant may still come.
    pub fn observe(&mut self, instant: Stamp, now: Stamp) -> Result<Option<Observation>, End> {
        if self.asked.0 != instant {
            self.asked = (instant, now);
        }
        let waited = now.since(self.asked.1);

        let waiting = |eye: &Eye| matches!(eye.history.choose(instant, waited), Choice::Wait);
        let joints = self.joints.sample(instant, self.gaze.period);
        let Some(joints) = joints.filter(|_| !self.watched().any(waiting)) else {
            return Ok(None);
        };

        let mut pictures = Vec::new();
        for (place, preparer) in &mut self.gaze.cameras {
            let eye = &mut self.eyes[*place];
            let Choice::Take {
                captured,
                frame,
                reused,
            } = eye.history.choose(instant, waited)
            else {
                return Err(End::Fault(eye.stale()));
            };
            pictures.push(Picture {
                captured,
                reused,
                with_depth: frame.depth.is_some().then(|| frame.clone()),
                rgb: preparer
                    .prepare(frame.size, &frame.rgb)
                    .map_err(model_fault)?,
            });
            eye.history.took(captured, reused);
        }

        Ok(Some(Observation {
            instant,
            pictures,
            joints,
        }))
    }
}

impl Eye {
    fn stale(&self) -> String {
        match &self.error {
            Some(error) => format!("cameras.{} sends no fresh frames: {error}", self.name),
            None => format!(
                "cameras.{} sends no fresh frames; check its connection",
                self.name
            ),
        }
    }
}
