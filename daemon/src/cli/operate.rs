//! The operator's commands: start, stop, home, recover and status.

use anyhow::{Result, bail};

use super::output::{Output, headline, shell_word};
use super::run::interrupted;
use crate::bus::Client;
use crate::config::DEFAULT_ENDPOINT;
use crate::control::homing::arrived;
use crate::control::supervisor::State;
use crate::messages::{Command, Status};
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

fn describe(status: &Status) -> String {
    let mut lines = vec![match &status.reason {
        Some(reason) => format!("{}: {} ({reason})", status.robot, status.state),
        None => format!("{}: {}", status.robot, status.state),
    }];

    lines.push(format!(
        "policy {} on {} at {} Hz, delay_ticks {}",
        status.policy, status.backend, status.rate_hz, status.delay_ticks
    ));
    if status.dry_run {
        lines.push("dry run: no command is sent".into());
    }
    if status.speed_scale < 1.0 {
        lines.push(format!("limits are scaled by {}", status.speed_scale));
    }
    if status.state == State::Running {
        lines.push(format!("episode {}, tick {}", status.episode, status.tick));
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
        Some(start @ Command::Start { .. }) => client.send(start).await?,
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
        _ => Ok(()),
    }
}
