//! The JSON that operators send and get: commands, their answers, and the status.

use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tactus_drivers::clock::Stamp;

use crate::control::supervisor::State;
use crate::timings::Summary;

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    Start { seed: Option<u64> },
    Stop,
    Home { pose: Option<String> },
    Recover,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StartOptions {
    seed: Option<u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct HomeOptions {
    pose: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NoOptions {}

fn options<T: DeserializeOwned>(name: &str, payload: &[u8]) -> Result<T, String> {
    let payload = match payload.trim_ascii() {
        [] => b"{}",
        text => text,
    };
    let object: serde_json::Map<_, _> = serde_json::from_slice(payload)
        .map_err(|error| format!("`{name}` takes a JSON object or nothing: {error}"))?;

    serde_path_to_error::deserialize(serde_json::Value::Object(object))
        .map_err(|error| format!("`{name}`: {error}"))
}

impl Command {
    pub const MAX_PAYLOAD_BYTES: usize = 4096;

    /// The last part of its key.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Start { .. } => "start",
            Self::Stop => "stop",
            Self::Home { .. } => "home",
            Self::Recover => "recover",
        }
    }

    pub fn payload(&self) -> String {
        match self.clone() {
            Self::Home { pose } => serde_json::json!(HomeOptions { pose }).to_string(),
            Self::Start { seed } => serde_json::json!(StartOptions { seed }).to_string(),
            _ => String::new(),
        }
    }

    /// A stop is a stop, whatever comes with it.
    pub fn parse(name: &str, payload: &[u8]) -> Result<Self, String> {
        match name {
            "stop" => Ok(Self::Stop),
            _ if payload.len() > Self::MAX_PAYLOAD_BYTES => Err(format!(
                "a command may have at most {} bytes",
                Self::MAX_PAYLOAD_BYTES
            )),
            "start" => options(name, payload).map(|StartOptions { seed }| Self::Start { seed }),
            "home" => options(name, payload).map(|HomeOptions { pose }| Self::Home { pose }),
            "recover" => options(name, payload).map(|NoOptions {}| Self::Recover),
            _ => Err(format!(
                "there is no command `{name}`; use start, stop, home or recover"
            )),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answer {
    pub accepted: bool,
    /// Why the command was refused.
    pub reason: Option<String>,
    /// The status just after the command.
    pub status: Status,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub robot: String,
    pub boot: String,
    /// Rises with every status of a boot.
    pub revision: u64,
    pub state: State,
    /// Why the last motion ended, or what is wrong with the running one.
    pub reason: Option<String>,
    /// The number of the running or last episode; 0 before the first.
    pub episode: u64,
    /// Ticks that episode has run.
    pub tick: u32,
    /// The last stage that a simulated task has reached.
    pub stage: Option<String>,
    pub policy: String,
    pub backend: String,
    pub rate_hz: f64,
    pub delay_ticks: u32,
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
    pub limited: bool,
    /// Stop commands since the boot. A script that sees this rise should not move the arm again.
    pub stops: u64,
    /// The last command that was refused, and why. A plain put gets no other answer.
    pub refused: Option<String>,
    pub recording_error: Option<String>,
    pub last_episode: Option<Outcome>,
}

/// How an episode went.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    pub episode: u64,
    pub seed: u64,
    pub ticks: u32,
    /// The simulator's verdict; null if the episode was stopped or faulted before there was one.
    pub success: Option<bool>,
    pub stage: Option<String>,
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_survive_the_wire() {
        let start = |seed| Command::Start { seed };
        for command in [
            start(None),
            start(Some(u64::MAX)),
            Command::Home {
                pose: Some("park".into()),
            },
            Command::Recover,
        ] {
            assert_eq!(
                Command::parse(command.name(), command.payload().as_bytes()),
                Ok(command)
            );
        }
    }

    #[test]
    fn bad_payload_names_the_field_but_never_blocks_a_stop() {
        for (payload, names) in [
            (r#"{"sed": 1}"#, "unknown field `sed`, expected `seed`"),
            (r#"{"seed": -1}"#, "seed: invalid value"),
            ("[1]", "JSON object"),
            (&" ".repeat(5000), "at most 4096 bytes"),
        ] {
            let refusal = Command::parse("start", payload.as_bytes()).unwrap_err();
            assert!(refusal.contains(names), "{refusal}");
            assert_eq!(
                Command::parse("stop", payload.as_bytes()),
                Ok(Command::Stop)
            );
        }
    }
}
