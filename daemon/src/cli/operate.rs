//! The operator's commands: start, stop, home, recover, load and status.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::output::{Output, headline, shell_word};
use super::run::interrupted;
use crate::bus::Client;
use crate::config::DEFAULT_ENDPOINT;
use crate::control::homing::arrived;
use crate::control::supervisor::State;
use crate::messages::{BundleSource, Command, StartOptions, Status};
use crate::rig::HOME;

#[derive(clap::Args)]
pub struct Target {
    /// Where the daemon listens
    #[arg(long, value_name = "ENDPOINT", env = "TACTUS_CONNECT", default_value = DEFAULT_ENDPOINT)]
    connect: String,

    /// The robot's name [default: the one that answers]
    #[arg(long)]
    robot: Option<String>,
}

#[derive(clap::Args)]
pub struct LoadArgs {
    /// The bundle's folder, which the daemon must be able to read
    #[arg(required_unless_present = "demo")]
    bundle: Option<PathBuf>,

    /// A built-in bundle instead, such as memoact-recall
    #[arg(long, value_name = "NAME", conflicts_with = "bundle")]
    demo: Option<String>,

    #[command(flatten)]
    pub target: Target,
}

impl LoadArgs {
    pub fn source(&self) -> Result<BundleSource> {
        let Some(folder) = &self.bundle else {
            return Ok(BundleSource::Demo(self.demo.clone().unwrap_or_default()));
        };
        let folder = std::path::absolute(folder)?;
        ensure!(
            folder.to_str().is_some(),
            "{}: the path is not UTF-8",
            folder.display()
        );
        Ok(BundleSource::Bundle(folder))
    }
}

fn describe(status: &Status) -> String {
    let mut lines = vec![match &status.reason {
        Some(reason) => format!("{}: {} ({reason})", status.robot, status.state),
        None => format!("{}: {}", status.robot, status.state),
    }];

    lines.push(format!(
        "policy {} on {} at {} Hz, cadence {}, delay_ticks {}",
        status.policy,
        status.backend,
        status.rate_hz,
        status.pacing.cadence,
        status.pacing.delay_ticks
    ));
    lines.extend(
        status
            .loading
            .iter()
            .map(|source| format!("loading {source}")),
    );
    if status.dry_run {
        lines.push("dry run: no command is sent".into());
    }
    if status.speed_scale < 1.0 {
        lines.push(format!("limits are scaled by {}", status.speed_scale));
    }
    if status.state == State::Running {
        lines.push(format!("episode {}, tick {}", status.episode, status.tick));
        let followed = status.instruction.iter().filter(|_| status.reads_language);
        lines.extend(followed.map(|text| format!("instruction: {text:?}")));
    } else if let Some(outcome) = &status.last_episode {
        lines.push(headline(outcome));
        lines.extend(
            outcome
                .recording
                .iter()
                .map(|file| format!("recorded in {}", shell_word(file))),
        );
    }
    lines.extend(status.recording_error.clone());
    lines.join("\n")
}

/// Sends `command`, or with none just asks for the status.
pub async fn run(target: Target, command: Option<Command>, output: &Output) -> Result<()> {
    let client = Client::connect(&target.connect, target.robot.as_deref()).await?;

    let status = match command.clone() {
        None => client.status().await?,
        Some(Command::Stop) => client.stop().await?,
        Some(command @ (Command::Start(_) | Command::Load(_))) => client.send(command).await?,
        Some(command) => {
            // Whoever interrupts a command that is moving the arm means the arm too.
            let interrupted = interrupted()?;
            let accepted = client.send(command).await?;
            tokio::select! {
                status = client.settle(accepted, |_| ()) => status?,
                () = interrupted => client.stop().await?,
            }
        }
    };
    output.result(&status, describe(&status))?;

    let reason = status.reason.as_deref().unwrap_or_default();
    match command {
        Some(Command::Home { pose }) if reason != arrived(pose.as_deref().unwrap_or(HOME)) => {
            bail!("the arm did not get there: {reason}")
        }
        Some(Command::Recover) if status.state == State::Fault => {
            bail!("the fault is back: {reason}")
        }
        Some(Command::Start(StartOptions {
            instruction: Some(_),
            ..
        })) if !status.reads_language => {
            tracing::warn!("this policy reads no language, so the instruction is only recorded");
            Ok(())
        }
        _ => Ok(()),
    }
}
