//! Recordings: a folder for a session, and one MCAP file for each episode.

mod album;
mod digest;
mod index;
pub mod labels;
mod playback;
mod reader;
mod recorder;
mod records;
mod session;
mod skeleton;
mod snapshots;
mod space;
mod synopsis;
mod view;
mod writer;

pub use album::Album;
pub use index::is_finished;
pub use playback::{Flaw, Playback};
pub use reader::Reader;
pub use recorder::{Recorder, Take, Written};
pub use session::{Session, episodes_in, own_episodes, within};
pub use snapshots::{Snapshot, snapshots};
pub use space::Space;
pub use synopsis::{Standing, Synopsis, path_as_text};
pub use view::{Audience, TickView};
pub use writer::Writer;

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tactus_drivers::camera::Frame;
use tactus_drivers::clock::Stamp;
use tactus_drivers::sim::Task;
use tactus_models::{Activity, Bundle, CameraSpec, Consolidation, Manifest, Runtime, Timing};

use crate::control::Action;
use crate::control::budget::Pacing;
use crate::control::episode::Chunk;
use crate::control::joints::JointSample;
use crate::messages::TrialTag;
use crate::rig::Joint;

const FORMAT: u32 = 1;

/// Metadata records, each with its JSON under one key.
const HEADER_RECORD: &str = "tactus.header";
const OUTCOME_RECORD: &str = "tactus.outcome";
const JSON_KEY: &str = "json";

/// Attachments. A bookmark's name has its tick in between, and it lies just before that tick.
const STILLS: &str = "stills.jpg";
const BOOKMARK: [&str; 2] = ["snapshot-", ".json"];

const CONSOLIDATION_EVENT: &str = "consolidation";

mod topic {
    pub const CAMERA: &str = "/camera/";
    pub const DEPTH: &str = "/depth/";
    pub const JOINT_STATES: &str = "/joint_states";
    pub const JOINT_SETPOINTS: &str = "/joint_setpoints";
    pub const JOINT_COMMANDS: &str = "/joint_commands";
    pub const ACTION: &str = "/action";
    pub const PLAN: &str = "/plan";
    pub const MEMORY: &str = "/memory";
    pub const ACTIVITY: &str = "/memory_activity";
    pub const EVENTS: &str = "/events";
    pub const TRANSFORMS: &str = "/tf";
    pub const DESCRIPTION: &str = "/robot_description";
    pub const TICK: &str = "/tick";
}

/// All that is known of an episode before its first tick.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    pub format: u32,
    pub episode: u64,
    pub seed: u64,
    pub task: Option<Task>,
    pub instruction: Option<String>,
    pub rate_hz: f64,
    /// Below 1 if the limits were tightened for a first run.
    pub speed_scale: f64,
    /// No command was sent.
    pub dry_run: bool,
    /// In the order of the joint states.
    pub joints: Vec<Joint>,
    /// In the order of the actions.
    pub action_names: Vec<String>,
    pub cameras: Vec<CameraSpec>,
    /// `None` in a demonstration.
    pub policy: Option<PolicyHeader>,
    pub config: serde_json::Value,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<TrialTag>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PolicyHeader {
    pub name: String,
    pub hash: String,
    /// The bundle's folder: absolute, or relative to the recording's folder.
    pub bundle: PathBuf,
    #[serde(flatten)]
    pub pacing: Pacing,
    /// False if memory was cleared on every tick.
    pub memory: bool,
    /// The actions are as the bundle defines them, and were not turned into positions.
    #[serde(default)]
    pub raw_actions: bool,
    pub platform: Platform,
    pub timing: Option<Timing>,
}

/// What decides whether arithmetic repeats bit for bit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Platform {
    pub tactus: String,
    pub backend: String,
    pub onnx_runtime: String,
    pub cpu: String,
}

/// A prepared image: exactly what the model is given.
#[derive(Clone, Debug, PartialEq)]
pub struct Picture {
    pub captured: Stamp,
    pub reused: bool,
    pub rgb: Vec<u8>,
    /// The frame that this was made from, if that has a depth image to record.
    pub with_depth: Option<Arc<Frame>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observation {
    pub instant: Stamp,
    pub pictures: Vec<Picture>,
    pub joints: JointSample,
}

/// What a policy or the expert made of one observation.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Response {
    /// The chunk that arrived just before this tick.
    pub arrived: Option<Chunk>,
    /// This tick's action, as a learner should see it.
    pub proposed: Option<Action>,
    pub sent: Vec<Action>,
    pub plan_late_by: u32,
    /// The arm only held still for a plan.
    pub waited: bool,
    pub features: Vec<f32>,
    pub memory: Option<Vec<f32>>,
    /// With `memory`: what else a replay needs to begin after this tick.
    pub bookmark: Option<serde_json::Value>,
    pub activity: Option<Activity>,
    pub consolidations: Vec<Consolidation>,
    pub events: Vec<serde_json::Value>,
}

/// Times in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct TickTimes {
    /// From the tick's instant until its work began.
    pub lateness: f64,
    pub tick: f64,
    /// For the plan that arrived, if one did.
    pub plan: f64,
}

#[derive(Clone, Debug, Default)]
pub struct TickRecord {
    pub tick: u32,
    pub observation: Observation,
    pub response: Response,
    pub times: TickTimes,
    /// The response's command never left, because it had expired or this is a dry run.
    pub command_dropped: bool,
}

impl TickRecord {
    /// What was amiss on this tick.
    pub fn flags(&self, period: f64) -> Vec<&'static str> {
        let flags = [
            (self.times.lateness > period, "overrun"),
            (self.response.plan_late_by > 0, "plan late"),
            (self.observation.joints.limited, "limited"),
            (
                self.observation
                    .pictures
                    .iter()
                    .any(|picture| picture.reused),
                "frame reused",
            ),
            (self.command_dropped, "command dropped"),
        ];
        flags
            .into_iter()
            .filter_map(|(holds, flag)| holds.then_some(flag))
            .collect()
    }
}

impl Header {
    /// The header of a demonstration. A policy's episode adds `policy` and its `action_names`.
    pub fn new(rig: &crate::rig::Rig, rate_hz: f64, cameras: &[CameraSpec]) -> Self {
        Self {
            task: rig.task(),
            instruction: rig.config.policy.instruction.clone(),
            speed_scale: rig.config.safety.speed_scale,
            dry_run: rig.config.safety.dry_run,
            joints: rig.joints(),
            action_names: rig.joint_names(),
            config: serde_json::to_value(&rig.config).unwrap_or_default(),
            ..Self::bare(rate_hz, cameras)
        }
    }

    /// The header for an outside simulator, whose joints are whatever the bundle reads.
    pub fn without_rig(manifest: &Manifest, policy: PolicyHeader) -> Self {
        let joints =
            (manifest.state.names.iter().zip(&manifest.state.units)).map(|(name, unit)| Joint {
                name: name.clone(),
                unit: unit.clone(),
                tolerances: None,
            });
        Self {
            joints: joints.collect(),
            action_names: manifest.action.names.clone(),
            policy: Some(policy),
            ..Self::bare(manifest.timing.rate_hz, &manifest.cameras)
        }
    }

    fn bare(rate_hz: f64, cameras: &[CameraSpec]) -> Self {
        Self {
            format: FORMAT,
            episode: 0,
            seed: 0,
            task: None,
            instruction: None,
            speed_scale: 1.0,
            dry_run: false,
            rate_hz,
            joints: Vec::new(),
            action_names: Vec::new(),
            cameras: cameras.to_vec(),
            policy: None,
            config: serde_json::Value::Null,
            trial: None,
        }
    }

    /// Those of the trial, or else of the simulated task, in order.
    pub fn stages(&self) -> Vec<String> {
        match self.trial.as_ref().filter(|trial| !trial.stages.is_empty()) {
            Some(trial) => trial.stages.clone(),
            None => (self
                .task
                .iter()
                .flat_map(|task| task.stages())
                .map(|&stage| stage.into()))
            .collect(),
        }
    }

    /// For each value of an action, the place of its joint, if there is one of that name.
    pub fn action_places(&self) -> Vec<Option<usize>> {
        let place = |name: &String| self.joints.iter().position(|joint| joint.name == *name);
        self.action_names.iter().map(place).collect()
    }

    /// Unless the rig gives an instruction, the task does.
    pub fn for_episode(&self, episode: u64, seed: u64) -> Self {
        let of_task = || Some(self.task?.instruction(seed).into());
        Self {
            episode,
            seed,
            instruction: self.instruction.clone().or_else(of_task),
            ..self.clone()
        }
    }

    pub fn period(&self) -> f64 {
        1.0 / self.rate_hz
    }

    pub fn joint_names(&self) -> Vec<String> {
        self.joints.iter().map(|joint| joint.name.clone()).collect()
    }
}

impl PolicyHeader {
    /// A built-in bundle is copied into the session.
    pub fn new(
        bundle: &Bundle,
        runtime: &Runtime,
        session: Option<&Session>,
        pacing: Pacing,
    ) -> anyhow::Result<Self> {
        let kept = session.map(|session| session.keep_bundle(bundle));
        Ok(Self {
            name: bundle.manifest.name.clone(),
            hash: bundle.hash.clone(),
            bundle: kept.transpose()?.unwrap_or_default(),
            pacing,
            memory: true,
            raw_actions: false,
            platform: Platform::current(runtime),
            timing: Some(bundle.manifest.timing),
        })
    }
}

impl Platform {
    pub fn current(runtime: &Runtime) -> Self {
        // In a virtual machine the name alone does not tell one generation from the next.
        let processors = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let cpu = (processors.lines().take_while(|line| !line.is_empty()))
            .filter_map(|line| line.split_once(':'))
            .filter(|(key, _)| {
                ["model name", "cpu family", "model", "CPU part"].contains(&key.trim())
            })
            .map(|(_, value)| value.trim());

        Self {
            tactus: env!("CARGO_PKG_VERSION").into(),
            backend: runtime.backend().to_string(),
            onnx_runtime: runtime.build().into(),
            cpu: cpu.collect::<Vec<_>>().join(" "),
        }
    }
}
