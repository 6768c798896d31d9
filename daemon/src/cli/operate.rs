//! The operator's commands: start, stop, home, recover, load and status.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, bail, ensure};

use super::output::{Output, headline, shell_word};
use super::run::interrupted;
use super::target::Target;
use crate::bus::Client;
use crate::control::homing::arrived;
use crate::control::supervisor::State;
use crate::messages::{BundleSource, Command, StartOptions, Status};
use crate::rig::{HOME, Side};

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

    lines.push(match (status.side, &status.holder) {
        (Side::Arm, Some(_)) => "arm host, held by a `tactus run`".into(),
        (Side::Arm, None) => "arm host, with no `tactus run` connected".into(),
        (Side::Policy, _) => format!(
            "policy {} on {} at {} Hz, cadence {}, delay_ticks {}",
            status.policy,
            status.backend,
            status.rate_hz,
            status.pacing.cadence,
            status.pacing.delay_ticks
        ),
    });
    let round_trip = status.figures.link_round_trip_ms;
    lines.extend(round_trip.map(|ms| format!("the arm host is {ms:.2} ms away and back")));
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
    if status.state == State::Running && status.side == Side::Policy {
        lines.push(format!("episode {}, tick {}", status.episode, status.tick));
        let figures = &status.figures;
        lines.push(format!(
            "tick {}; lateness {}",
            figures.tick_time, figures.tick_lateness
        ));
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

/// Whether the last motion has brought the arms to this pose.
pub fn is_at(status: &Status, pose: &str) -> bool {
    status.reason == Some(arrived(pose))
}

/// Sends the command, and waits until the robot is idle or in fault.
async fn see_through(client: &Client, command: Command) -> Result<Status> {
    // Whoever interrupts a command that is moving the arm means the arm too.
    let (interrupted, heartbeat) = (interrupted()?, command.heartbeat());
    let work = async { client.settle(client.send(command).await?, |_| ()).await };

    tokio::select! {
        status = work => status,
        () = interrupted => client.stop().await,
        Some(()) = async { client.beat(heartbeat?).await } => unreachable!("it beats for ever"),
    }
}

/// Sends `command`, or with none just asks for the status.
pub async fn run(target: Target, command: Option<Command>, output: &Output) -> Result<()> {
    let status = match command.clone() {
        None => target.choose().await?.1,
        Some(Command::Stop) => target.stop().await?,
        Some(command) => {
            let asked = Instant::now();
            let (client, _) = target.choose().await?;
            match command.decided_on(client.seen_at(asked).await?) {
                command @ (Command::Start(StartOptions {
                    heartbeat: None, ..
                })
                | Command::Load(_)) => client.send(command).await?,
                command => see_through(&client, command).await?,
            }
        }
    };
    output.result(&status, describe(&status))?;

    let reason = status.reason.as_deref().unwrap_or_default();
    match command {
        Some(Command::Home(options))
            if !is_at(&status, options.pose.as_deref().unwrap_or(HOME)) =>
        {
            bail!("the arm did not get there: {reason}")
        }
        Some(Command::Recover) if status.state == State::Fault => {
            bail!("the fault is back: {reason}")
        }
        Some(Command::Start(_)) if status.state == State::Fault => {
            bail!("the episode ended in a fault: {reason}")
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
