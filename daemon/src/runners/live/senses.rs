//! What the tick thread knows of its arms and cameras, and the observation of any recent instant.

use std::sync::Arc;

use anyhow::Result;
use crossbeam::channel::Receiver;
use tactus_drivers::camera::Frame;
use tactus_drivers::clock::{self, Stamp};
use tactus_models::{Manifest, Preparer};

use crate::control::End;
use crate::control::frames::{Choice, FrameHistory};
use crate::control::joints::{ArmReport, JointHistory};
use crate::recording::{Observation, Picture};
use crate::rig::{Rig, RigArm};
use crate::runners::stepper::model_fault;
use crate::tap::Tap;

/// A device that has said nothing for this long, beyond its own period, counts as gone.
const SILENT_AFTER_S: f64 = 0.5;

struct Eye {
    name: String,
    period: f64,
    history: FrameHistory<Arc<Frame>>,
    preparer: Preparer,
}

pub struct Senses {
    pub frames: Receiver<(usize, Arc<Frame>)>,
    eyes: Vec<Eye>,
    arms: Vec<RigArm>,
    reports: Vec<Tap<ArmReport>>,
    joints: JointHistory,
    period: f64,
    /// The instant that was last asked for, and when that was first done.
    asked: (Stamp, Stamp),
}

impl Senses {
    pub fn new(
        rig: &Rig,
        manifest: &Manifest,
        reports: Vec<Tap<ArmReport>>,
        frames: Receiver<(usize, Arc<Frame>)>,
    ) -> Result<Self> {
        let period = manifest.timing.period();
        let eyes = manifest.cameras.iter().map(|spec| {
            let fps = rig.config.cameras[&spec.name].fps;
            Ok(Eye {
                name: spec.name.clone(),
                period: 1.0 / fps,
                history: FrameHistory::new(fps, period),
                preparer: Preparer::new(spec)?,
            })
        });

        Ok(Self {
            frames,
            eyes: eyes.collect::<Result<_>>()?,
            arms: rig.arms.clone(),
            joints: JointHistory::new(reports.len()),
            reports,
            period,
            asked: Default::default(),
        })
    }

    /// Takes in whatever the devices have sent.
    pub fn update(&mut self) {
        for (camera, frame) in self.frames.try_iter() {
            self.eyes[camera]
                .history
                .push(clock::now(), frame.captured, frame);
        }
        for (arm, reports) in self.reports.iter_mut().enumerate() {
            for report in reports.drain() {
                self.joints.push(arm, report);
            }
        }
    }

    /// Each arm's newest report, or which arm has fallen silent.
    pub fn arms(&self, now: Stamp) -> Result<Vec<&ArmReport>, String> {
        (self.joints.latest().zip(&self.arms))
            .map(|(report, arm)| {
                (report.filter(|report| now.since(report.at) < SILENT_AFTER_S)).ok_or_else(|| {
                    format!("arms.{} sends no state; check its connection", arm.name)
                })
            })
            .collect()
    }

    pub fn check_cameras(&self, now: Stamp) -> Result<(), String> {
        self.eyes
            .iter()
            .try_for_each(|eye| match eye.history.newest() {
                Some(newest) if now.since(newest) < SILENT_AFTER_S + eye.period => Ok(()),
                _ => Err(eye.stale()),
            })
    }

    /// Starts the grid on the main camera's newest frame, once every camera has been filming
    /// since `not_before` for a frame's time.
    pub fn lock_phase(&mut self, not_before: Stamp) -> Option<Stamp> {
        let slowest = self.eyes.iter().map(|eye| eye.period).fold(0.0, f64::max);
        let start = self.eyes[0]
            .history
            .newest()
            .filter(|start| start.since(not_before) > slowest)?;

        self.eyes
            .iter_mut()
            .for_each(|eye| eye.history.begin(start));
        Some(start)
    }

    /// `None` while a frame or a joint state of this instant may still come.
    pub fn observe(&mut self, instant: Stamp, now: Stamp) -> Result<Option<Observation>, End> {
        if self.asked.0 != instant {
            self.asked = (instant, now);
        }
        let waited = now.since(self.asked.1);

        let waiting = |eye: &Eye| matches!(eye.history.choose(instant, waited), Choice::Wait);
        let joints = self.joints.sample(instant, self.period);
        let Some(joints) = joints.filter(|_| !self.eyes.iter().any(waiting)) else {
            return Ok(None);
        };

        let mut pictures = Vec::new();
        for eye in &mut self.eyes {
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
                rgb: eye
                    .preparer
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
        format!(
            "cameras.{} sends no fresh frames; check its connection",
            self.name
        )
    }
}
