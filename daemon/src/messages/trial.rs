//! What an evaluation adds to an episode: its place in a plan, and the operator's verdict.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::rig::is_name;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TrialTag {
    /// Also the folder that the episode is recorded in.
    pub plan: String,
    /// From 1. A trial that was void is run again under its number.
    pub number: u32,
    /// From 1. A round's trials have the same start, and each has another policy.
    pub round: u32,
    pub policy: String,
    pub task: Option<String>,
    /// The starting condition's name.
    pub start: Option<String>,
    #[serde(default)]
    pub stages: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Success,
    Failure,
    /// It says nothing about the policy, and is not counted
    Void,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LabelOptions {
    pub label: Verdict,
    /// The last one that was reached.
    pub stage: Option<String>,
    pub note: Option<String>,
    /// On the daemon's machine. By default it is the last episode's.
    pub recording: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TrialsOptions {
    pub plan: String,
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

pub fn check_plan_name(plan: &str) -> Result<(), String> {
    is_name(plan).then_some(()).ok_or_else(|| {
        format!("`{plan:.80}` cannot name a plan's folder; use letters, digits, `-` and `_`")
    })
}
