//! The commands that operators send, and their JSON.

use std::path::PathBuf;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tactus_drivers::clock::Stamp;
use tactus_models::with_nearest;

use super::{LabelOptions, Status, TrialTag, TrialsOptions, check_plan_name};

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    Start(StartOptions),
    Stop,
    Home(HomeOptions),
    Recover,
    Load(BundleSource),
    Label(LabelOptions),
    /// Asks for the episodes of a plan.
    Trials(TrialsOptions),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StartOptions {
    pub seed: Option<u64>,
    pub instruction: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_limit_s: Option<f64>,
    /// The start is refused if another bundle is in use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bundle_hash: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trial: Option<Box<TrialTag>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heartbeat: Option<Heartbeat>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seen: Option<Seen>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HomeOptions {
    pub pose: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heartbeat: Option<Heartbeat>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seen: Option<Seen>,
}

/// From the status that the sender saw when it decided on a motion. A link can hold a command up,
/// or let a later stop overtake it, and the arm must not move then.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Seen {
    pub boot: String,
    pub stops: u64,
    pub at_ns: Stamp,
}

impl Seen {
    const MAX_AGE_S: f64 = 2.0;

    /// For a motion that was asked for before the status came. That wait counts towards its age,
    /// and a stop within it was not seen.
    pub fn of(status: &Status, waited: Duration) -> Self {
        let waited = waited.as_secs_f64();
        let unseen = status.since_stop_s.is_some_and(|since| since < waited);
        Self {
            boot: status.boot.clone(),
            stops: status.stops.saturating_sub(unseen.into()),
            at_ns: status.at_ns.plus(-waited),
        }
    }

    pub fn check(&self, boot: &str, stops: u64, now: Stamp) -> Result<(), String> {
        let oldest = now.0.saturating_sub((Self::MAX_AGE_S * 1e9) as i64);
        let problem = if self.boot != boot {
            "the daemon has restarted"
        } else if self.stops != stops {
            "a stop came first"
        } else if self.at_ns.0 < oldest {
            "it was held up on its way"
        } else {
            return Ok(());
        };
        Err(format!("{problem}; ask again if the arm is to move"))
    }
}

/// The sender's promise to put `id` on the key `heartbeat` for as long as the arm is to move.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Heartbeat {
    pub id: u64,
    pub timeout_s: f64,
}

impl Heartbeat {
    /// What a command that stays in the foreground, or a page, promises.
    pub fn promise() -> Self {
        Self {
            id: crate::runners::live::random() >> 11,
            timeout_s: 1.0,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BundleSource {
    /// A folder on the daemon's machine.
    Bundle(PathBuf),
    /// A built-in bundle's name.
    Demo(String),
}

impl std::fmt::Display for BundleSource {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Bundle(folder) => folder.display().fmt(formatter),
            Self::Demo(name) => name.fmt(formatter),
        }
    }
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
        .map_err(|error| with_nearest(&format!("`{name}`: {error}")))
}

impl Command {
    pub const MAX_PAYLOAD_BYTES: usize = 4096;

    /// How long the daemon may take to answer. A load is answered once it has ended.
    pub fn patience(name: &str) -> Duration {
        Duration::from_secs(match name {
            "load" | "trials" => 600,
            _ => 5,
        })
    }

    /// The last part of its key.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Start(_) => "start",
            Self::Load(_) => "load",
            Self::Stop => "stop",
            Self::Home(_) => "home",
            Self::Recover => "recover",
            Self::Label(_) => "label",
            Self::Trials(_) => "trials",
        }
    }

    pub fn payload(&self) -> String {
        match self.clone() {
            Self::Home(options) => serde_json::json!(options).to_string(),
            Self::Start(options) => serde_json::json!(options).to_string(),
            Self::Load(source) => serde_json::json!(source).to_string(),
            Self::Label(options) => serde_json::json!(options).to_string(),
            Self::Trials(options) => serde_json::json!(options).to_string(),
            _ => String::new(),
        }
    }

    pub fn heartbeat(&self) -> Option<Heartbeat> {
        match self {
            Self::Start(options) => options.heartbeat,
            Self::Home(options) => options.heartbeat,
            _ => None,
        }
    }

    pub fn seen(&self) -> Option<&Seen> {
        match self {
            Self::Start(options) => options.seen.as_ref(),
            Self::Home(options) => options.seen.as_ref(),
            _ => None,
        }
    }

    /// A command that moves nothing stays as it is.
    pub fn decided_on(mut self, decided: Seen) -> Self {
        if let Self::Start(StartOptions { seen, .. }) | Self::Home(HomeOptions { seen, .. }) =
            &mut self
        {
            *seen = Some(decided);
        }
        self
    }

    /// The plan that it is about.
    pub fn plan(&self) -> Option<&str> {
        match self {
            Self::Start(options) => Some(&options.trial.as_ref()?.plan),
            Self::Trials(options) => Some(&options.plan),
            _ => None,
        }
    }

    /// A stop is a stop, whatever comes with it.
    pub fn parse(name: &str, payload: &[u8]) -> Result<Self, String> {
        let command = match name {
            "stop" => Ok(Self::Stop),
            _ if payload.len() > Self::MAX_PAYLOAD_BYTES => Err(format!(
                "a command may have at most {} bytes",
                Self::MAX_PAYLOAD_BYTES
            )),
            "start" => options(name, payload).map(Self::Start),
            "load" => match options(name, payload) {
                Ok(BundleSource::Bundle(folder)) if folder.is_relative() => {
                    Err("`load` needs the bundle's absolute path on the daemon's machine".into())
                }
                Ok(source) => Ok(Self::Load(source)),
                Err(_) => Err(r#"`load` takes {"bundle": FOLDER} or {"demo": NAME}"#.into()),
            },
            "home" => options(name, payload).map(Self::Home),
            "recover" => options(name, payload).map(|NoOptions {}| Self::Recover),
            "label" => options(name, payload).map(Self::Label),
            "trials" => options(name, payload).map(Self::Trials),
            _ => Err(format!(
                "there is no command `{name:.64}`; use start, stop, home, recover, load, label or trials"
            )),
        }?;

        command.plan().map_or(Ok(()), check_plan_name)?;
        if matches!(&command, Self::Start(start) if start.time_limit_s.is_some_and(|limit| limit <= 0.0))
        {
            return Err("time_limit_s must be above 0".into());
        }
        match command.heartbeat() {
            Some(heartbeat) if !(0.1..=10.0).contains(&heartbeat.timeout_s) => {
                Err("heartbeat.timeout_s must be from 0.1 to 10".into())
            }
            _ => Ok(command),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_survive_the_wire() {
        for command in [
            Command::Start(StartOptions::default()),
            Command::Start(StartOptions {
                seed: Some(u64::MAX),
                instruction: Some("pose le bloc \"rouge\"\n".into()),
                heartbeat: Some(Heartbeat {
                    id: 7,
                    timeout_s: 0.5,
                }),
                ..StartOptions::default()
            }),
            Command::Load(BundleSource::Bundle("/bundles/a b".into())),
            Command::Load(BundleSource::Demo("recat-recall".into())),
            Command::Home(HomeOptions {
                pose: Some("park".into()),
                ..HomeOptions::default()
            }),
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
            (r#"{"sed": 1}"#, "`seen`; the nearest is `seed`"),
            (
                r#"{"heartbeat": {"id": 1, "timeout_s": 60}}"#,
                "from 0.1 to 10",
            ),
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
