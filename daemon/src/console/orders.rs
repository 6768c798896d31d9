//! What a page may have the robot do, and the plan that it follows.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use axum::extract::State;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Console, Failure};
use crate::control::supervisor::State as Robot;
use crate::messages::{Command, Heartbeat, HomeOptions, LabelOptions, Seen, StartOptions};
use crate::trials::{Next, Plan, Trial};

/// The daemon takes 25 commands a second, and a listing is one.
const LIST_EVERY: Duration = Duration::from_millis(400);

/// A trial has the number that the page showed, in case another page has moved on. Orders may
/// reach the daemon late or out of turn, so a motion says which status the page showed.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Order {
    Stop,
    Start {
        instruction: Option<String>,
        seen: Seen,
    },
    Home {
        seen: Seen,
    },
    Recover,
    Label(LabelOptions),
    LoadTrial(u32),
    StartTrial {
        number: u32,
        seen: Seen,
    },
}

impl Order {
    /// Gives words for the operator, where the status would not show that it was done.
    pub async fn carry_out(self, console: &Console, heartbeat: Heartbeat) -> Result<String> {
        let client = || console.hub.client();
        if !matches!(self, Self::Stop) {
            console.guard.check_may_drive()?;
        }
        let command = match self {
            Self::Stop => {
                let stopped = async { client()?.stop().await };
                stopped.await.context(
                    "the stop is not confirmed, so use the emergency stop if an arm still moves",
                )?;
                return Ok("The arms are at rest.".into());
            }
            Self::Start { instruction, seen } => Command::Start(StartOptions {
                instruction,
                heartbeat: Some(heartbeat),
                seen: Some(seen),
                ..StartOptions::default()
            }),
            Self::Home { seen } => Command::Home(HomeOptions {
                pose: None,
                heartbeat: Some(heartbeat),
                seen: Some(seen),
            }),
            Self::Recover => Command::Recover,
            Self::Label(options) => {
                let episode = options.recording.as_deref().and_then(Path::file_stem);
                let episode = episode.context("name the recording")?.display();
                let saved = format!("Saved for {episode}: {}.", options.label);
                return client()?.send(Command::Label(options)).await.and(Ok(saved));
            }
            Self::LoadTrial(number) => {
                let plan = console.plan.as_ref().context("the console has no plan")?;
                let client = client()?;
                let episodes = client.episodes_of(&plan.name).await?;
                let mut bundles = console.hub.heard().bundles.clone();
                bundles
                    .prepare(
                        &client,
                        (plan, &due(plan.next(&episodes)?, number)?),
                        &episodes,
                    )
                    .await?;
                console.hub.heard().bundles = bundles;
                return Ok(String::new());
            }
            Self::StartTrial { number, seen } => {
                let (plan, heard) = (
                    console.plan.as_ref().context("the console has no plan")?,
                    console.hub.heard(),
                );
                let is_current = heard
                    .live_status()
                    .is_some_and(|status| heard.plan["episode"] == status.episode);
                let trial = plan
                    .trial(number)
                    .filter(|_| is_current && heard.plan["run"]["number"] == number);
                let trial = trial.with_context(|| format!("trial {number} is not the next"))?;
                Command::Start(heard.bundles.start(&trial, heartbeat, seen))
            }
        };
        client()?.send(command).await.and(Ok(String::new()))
    }
}

fn due(next: Next<'_>, number: u32) -> Result<Trial<'_>> {
    match next {
        Next::Run(trial) if trial.number == number => Ok(trial),
        _ => bail!("trial {number} is not the next"),
    }
}

/// For a page whose WebSocket is down.
pub(super) async fn stop(State(console): State<Arc<Console>>) -> Result<String, Failure> {
    Ok(Order::Stop
        .carry_out(&console, Heartbeat::promise())
        .await?)
}

async fn describe(console: &Console, plan: &Plan) -> Result<Value> {
    let client = console.hub.client()?;
    let (status, episodes) = (
        client.status().await?,
        client.episodes_of(&plan.name).await?,
    );
    let mut view = json!({
        "name": plan.name,
        "trials": plan.trials(),
        "tally": plan.tally(&episodes),
        // What the listing was made after.
        "episode": status.episode,
        "last": episodes.iter().rfind(|episode| episode.trial.is_some()),
    });
    match plan.next(&episodes)? {
        Next::Label(episode) => view["label"] = json!(episode),
        Next::Run(trial) => {
            view["run"] = json!({
                "number": trial.number,
                "policy": trial.policy.name,
                "start": trial.start.map(|start| &start.name),
                "setup": trial.start.map(|start| &start.setup),
                "loaded": console.hub.heard().bundles.is_loaded(trial.policy, &status),
            });
        }
        Next::Report => {}
    }
    Ok(view)
}

/// Lists the plan's episodes whenever the robot is not running one.
pub(super) async fn follow_plan(console: &Console) -> ! {
    loop {
        let quiet = console
            .hub
            .heard()
            .live_status()
            .is_some_and(|status| status.state != Robot::Running);
        if let Some(plan) = console.plan.as_ref().filter(|_| quiet) {
            let view = describe(console, plan).await;
            console.hub.heard().plan = view
                .unwrap_or_else(|error| json!({"name": plan.name, "error": format!("{error:#}")}));
        }
        tokio::time::sleep(LIST_EVERY).await;
    }
}
