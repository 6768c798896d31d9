//! The JSON that operators get: answers, the status, and an episode's outcome.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tactus_drivers::clock::Stamp;
use tactus_models::{Backend, CameraSpec, Precision};

use crate::control::budget::Pacing;
use crate::control::supervisor::State;
use crate::recording::Synopsis;
use crate::rig::Side;
use crate::timings::Summary;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answer {
    pub accepted: bool,
    /// Why the command was refused.
    pub reason: Option<String>,
    /// The status just after the command.
    pub status: Status,
    /// For `trials`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub episodes: Option<Vec<Synopsis>>,
}

impl Answer {
    pub fn new(result: Result<(), String>, status: Status) -> Self {
        Self {
            accepted: result.is_ok(),
            reason: result.err(),
            status,
            episodes: None,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub robot: String,
    #[serde(default)]
    pub side: Side,
    pub boot: String,
    /// On an arm host, the lease of whoever holds the arms.
    pub holder: Option<String>,
    /// Rises with every status of a boot.
    pub revision: u64,
    /// When it was made.
    #[serde(default)]
    pub at_ns: Stamp,
    pub state: State,
    /// Why the last motion ended, or what is wrong with the running one.
    pub reason: Option<String>,
    /// Some arm has not reported rest since the last motion, or cannot be heard.
    #[serde(default)]
    pub may_be_moving: bool,
    /// The number of the running or last episode; 0 before the first.
    pub episode: u64,
    /// Ticks that episode has run.
    pub tick: u32,
    /// The last stage that a simulated task has reached.
    pub stage: Option<String>,
    pub instruction: Option<String>,
    pub policy: String,
    pub bundle_hash: String,
    /// Without it, an instruction is only recorded.
    pub reads_language: bool,
    /// The bundle that is being loaded.
    pub loading: Option<String>,
    pub backend: Backend,
    #[serde(default)]
    pub precision: Precision,
    pub rate_hz: f64,
    /// What the policy reads.
    #[serde(default)]
    pub cameras: Vec<CameraSpec>,
    /// The folder that holds the sessions.
    pub recordings: Option<PathBuf>,
    #[serde(flatten)]
    pub pacing: Pacing,
    pub real_time_priority: bool,
    pub memory_locked: bool,
    pub dry_run: bool,
    pub speed_scale: f64,
    /// When the first braking setpoint of the last stop was sent.
    pub braked_at_ns: Option<Stamp>,
    /// What led up to the latched fault.
    pub last_states: Vec<ServoState>,
    /// The latest tick's and plan's times.
    pub tick_ms: f64,
    pub plan_ms: f64,
    /// How late the servos have woken since the boot. It is brought up to date once a second.
    #[serde(default)]
    pub servo_lateness: Summary,
    #[serde(flatten)]
    pub figures: Figures,
    pub limited: bool,
    /// Stop commands since the boot. A script that sees this rise should not move the arm again.
    pub stops: u64,
    /// Only in the answer to a query for the status, and as of that answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since_stop_s: Option<f64>,
    /// The last command that was refused, and why. A plain put gets no other answer.
    pub refused: Option<String>,
    pub recording_error: Option<String>,
    pub last_episode: Option<Outcome>,
}

/// How healthy the loops are. Counts and summaries are of the running or last episode.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Figures {
    /// The latest tick's.
    pub lateness_ms: f64,
    pub tick_lateness: Summary,
    pub tick_time: Summary,
    pub plan_time: Summary,
    pub overruns: u32,
    pub late_plans: u32,
    pub reused_frames: u32,
    pub limited_ticks: u32,
    /// Since each camera's newest frame was captured.
    pub frame_age_ms: BTreeMap<String, f64>,
    /// Ticks that wait for the disk.
    pub recorder_backlog: u32,
    pub recorded_bytes: u64,
    pub recording_budget_bytes: u64,
    pub link_round_trip_ms: Option<f64>,
    pub refused_joint_commands: u64,
}

/// How an episode went.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    pub episode: u64,
    pub seed: u64,
    pub ticks: u32,
    /// Those of the ticks on which the arm waited for a plan.
    pub waited_ticks: u32,
    /// The simulator's verdict; null if the episode was stopped or faulted before there was one.
    pub success: Option<bool>,
    pub stage: Option<String>,
    /// In the task `timer`, how long the pot was on the stove.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waited_s: Option<f64>,
    pub reason: String,
    /// The runtime ended the episode, not the task or the operator.
    pub fault: bool,
    /// Ticks that began more than a period late, and were caught up with.
    pub overruns: u32,
    pub late_plans: u32,
    pub reused_frames: u32,
    pub limited_ticks: u32,
    /// Ticks that ran, but that the recorder had no room for.
    pub lost_ticks: u32,
    pub lateness: Summary,
    pub tick: Summary,
    pub plan: Summary,
    /// How smoothly the tools moved. Only a recording's outcome has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sparc: Option<f64>,
    pub recording: Option<PathBuf>,
    /// What led up to the fault, if there was one.
    pub last_states: Vec<ServoState>,
}

/// One cycle of one arm.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServoState {
    pub arm: String,
    pub at_ns: Stamp,
    pub measured: Vec<f64>,
    pub commanded: Vec<f64>,
}
