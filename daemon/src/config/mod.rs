//! A rig's configuration file, as it is written. `rig` checks what it means.

mod devices;
mod network;
mod simulator;

pub use devices::{
    ArmConfig, ArmKind, Base, CameraConfig, CameraKind, ZenohArmConfig, ZenohCameraConfig,
};
pub use network::{AccessConfig, ArmHostConfig, MetricsConfig, POLICY_HOST, ZenohConfig};

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tactus_drivers::sim::Task;
use tactus_models::{Backend, Bundle, Threads, with_nearest};

use crate::control::budget::Cadence;

/// A mistake in the configuration. Trying again cannot help, and the exit code says so.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {problem}")]
pub struct ConfigError {
    pub place: String,
    pub problem: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// Where this came from, for messages.
    #[serde(skip)]
    pub origin: String,
    pub robot: String,
    pub policy: PolicyConfig,
    #[serde(default)]
    pub zenoh: ZenohConfig,
    #[serde(default)]
    pub access: AccessConfig,
    pub arm_host: Option<ArmHostConfig>,
    #[serde(default)]
    pub metrics: MetricsConfig,
    #[serde(default)]
    pub recording: RecordingConfig,
    #[serde(default)]
    pub safety: SafetyConfig,
    pub arms: BTreeMap<String, ArmConfig>,
    pub cameras: BTreeMap<String, CameraConfig>,
    #[serde(default)]
    pub sim: SimConfig,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PolicyConfig {
    pub bundle: Option<PathBuf>,
    pub demo: Option<String>,
    pub instruction: Option<String>,
    pub cadence: Option<Cadence>,
    pub delay_ticks: Option<u32>,
    #[serde(default)]
    pub backend: Backend,
    pub tick_threads: Option<usize>,
    pub planner_threads: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct RecordingConfig {
    pub dir: Option<PathBuf>,
    /// Once the recordings take this much, no episode starts.
    pub budget_gb: f64,
}

impl Default for RecordingConfig {
    fn default() -> Self {
        Self {
            dir: None,
            budget_gb: 100.0,
        }
    }
}

impl RecordingConfig {
    pub fn budget(&self) -> (&'static str, f64) {
        ("recording.budget_gb", self.budget_gb)
    }

    /// The folder that sessions are made in.
    pub fn folder(&self) -> anyhow::Result<PathBuf> {
        (self.dir.clone()).map_or_else(
            || Ok(crate::onnx_runtime::data_dir()?.join("recordings")),
            Ok,
        )
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct SafetyConfig {
    /// Multiplies every velocity, acceleration and jerk limit.
    pub speed_scale: f64,
    /// Run episodes on live sensors, and send no command.
    pub dry_run: bool,
    pub accept_no_real_time: bool,
}

impl Default for SafetyConfig {
    fn default() -> Self {
        Self {
            speed_scale: 1.0,
            dry_run: false,
            accept_no_real_time: false,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct SimConfig {
    pub task: Task,
    pub inject: Inject,
}

/// Faults to provoke on the simulator, to see how the runtime and a policy take them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Inject {
    /// Every plan takes longer by a random time between these two.
    pub planner_delay_ms: Option<[u16; 2]>,
    pub tick_stall: Option<Stall>,
    pub camera_stall: Option<Stall>,
    pub recorder_stall: Option<Stall>,
    pub panic: Option<Panic>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Panic {
    pub at_tick: u32,
    pub thread: Doomed,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Doomed {
    Tick,
    Planner,
    Servo,
    Gripper,
    Camera,
    Commands,
    Recorder,
    Status,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stall {
    pub at_tick: u32,
    pub ms: u16,
}

impl Panic {
    pub fn provoke(self, tick: u32) {
        if tick == self.at_tick {
            crate::service::vitals::doom(&format!("{:?}", self.thread).to_lowercase());
        }
    }
}

impl Stall {
    /// How long to hang on this tick.
    pub fn on(stall: Option<Self>, tick: u32) -> Duration {
        let due = stall.filter(|stall| stall.at_tick == tick);
        Duration::from_millis(due.map_or(0, |stall| stall.ms.into()))
    }
}

impl Config {
    /// Reads a file. Paths in it are relative to its folder.
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let origin = path.display().to_string();
        let text = std::fs::read_to_string(path).map_err(|error| ConfigError {
            place: origin.clone(),
            problem: error.to_string(),
        })?;

        let mut config = Self::parse(&text, origin)?;
        if config.policy.bundle == Some(PathBuf::new()) {
            config.policy.bundle = None;
        }
        let folder = path.parent().unwrap_or(path);
        let bags = (config.cameras.values_mut())
            .filter_map(|camera| Some(&mut camera.realsense.as_mut()?.bag));
        let others = [
            &mut config.policy.bundle,
            &mut config.recording.dir,
            &mut config.access.credentials,
        ];
        let arm_hosts = config.arm_host.iter_mut().map(|host| &mut host.credentials);
        for path in bags.chain(others).chain(arm_hosts) {
            *path = path.as_ref().map(|path| folder.join(path));
        }
        Ok(config)
    }

    pub fn parse(text: &str, origin: String) -> Result<Self, ConfigError> {
        match toml::from_str(text) {
            Ok(config) => Ok(Self { origin, ..config }),
            Err(error) => Err(ConfigError {
                place: origin,
                problem: with_nearest(&error.to_string()),
            }),
        }
    }

    pub fn error(&self, field: &str, problem: impl Into<String>) -> ConfigError {
        ConfigError {
            place: format!("{}: {field}", self.origin),
            problem: problem.into(),
        }
    }

    pub fn open_bundle(&self) -> Result<Bundle, ConfigError> {
        let (field, bundle) = match (&self.policy.bundle, &self.policy.demo) {
            (Some(folder), None) => ("policy.bundle", Bundle::open(folder)),
            (None, Some(name)) => ("policy.demo", Bundle::built_in(name)),
            _ => {
                let problem =
                    "fill in either `bundle`, a folder, or `demo`, a built-in bundle's name";
                return Err(self.error("policy", problem));
            }
        };
        bundle.map_err(|error| self.error(field, error.to_string()))
    }

    pub fn threads(&self) -> Threads {
        Threads {
            tick: self.policy.tick_threads,
            planner: self.policy.planner_threads,
        }
    }
}
