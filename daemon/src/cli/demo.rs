//! `tactus demo`: the real daemon on the built-in simulator, with a scripted operator.

use std::cell::Cell;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use indicatif::ProgressBar;

use super::console::DEFAULT_ADDRESS;
use super::output::{Output, headline, live_line, progress, shell_word};
use super::run::{interrupted, unless_panicked};
use super::simulate::{PolicyChoice, Trial};
use crate::bus::Client;
use crate::console::Door;
use crate::control::supervisor::State;
use crate::messages::{Command, HomeOptions, Outcome, Seen, StartOptions, Status};
use crate::onnx_runtime;
use crate::recording::Session;
use crate::rig::Rig;
use crate::runners::live::Daemon;
use crate::sockets::DEFAULT_ENDPOINT;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyChoice,

    #[command(flatten)]
    trial: Trial,

    /// Record into this folder [default: a new one in your data folder]
    #[arg(long, value_name = "DIR")]
    record: Option<PathBuf>,

    /// Where to listen for operators
    #[arg(long, value_name = "ENDPOINT", default_value = DEFAULT_ENDPOINT)]
    listen: String,

    /// Stay idle for an operator, until Ctrl-C
    #[arg(long, conflicts_with_all = ["episodes", "seed"])]
    wait: bool,

    /// Wait for an operator, and serve the page for one
    #[arg(long, value_name = "ADDRESS", num_args = 0..=1, default_missing_value = DEFAULT_ADDRESS, conflicts_with_all = ["episodes", "seed"])]
    console: Option<SocketAddr>,
}

struct Operator {
    client: Client,
    line: ProgressBar,
    logged: Cell<(State, u32)>,
    outcomes: Vec<Outcome>,
}

impl Operator {
    /// Redraws the live line. A log has none, and gets a line a second instead.
    fn show(&self, status: &Status) {
        let text = format!(
            "{:8} episode {}  tick {:3}  {:12}  tick {:.2} ms  plan {:.2} ms",
            status.state.to_string(),
            status.episode,
            status.tick,
            status.stage.as_deref().unwrap_or_default(),
            status.tick_ms,
            status.plan_ms
        );

        let second = (f64::from(status.tick) / status.rate_hz) as u32;
        if self.line.is_hidden()
            && self.logged.replace((status.state, second)) != (status.state, second)
        {
            progress(&text);
        }
        self.line.set_message(text);
    }

    fn note_outcome(&mut self, status: &Status) {
        let known = self.outcomes.last().map(|outcome| outcome.episode);
        if let Some(outcome) = status
            .last_episode
            .as_ref()
            .filter(|new| Some(new.episode) != known)
        {
            self.line.suspend(|| progress(&headline(outcome)));
            self.outcomes.push(outcome.clone());
        }
    }

    async fn carry_out(&mut self, command: Command) -> Result<Status> {
        let accepted = self.client.send(command).await?;
        let status = self
            .client
            .settle(accepted, |status| self.show(status))
            .await?;
        self.note_outcome(&status);

        if status.state == State::Fault {
            bail!(
                "the demo ended in a fault: {}",
                status.reason.unwrap_or_default()
            );
        }
        Ok(status)
    }

    /// Ends early if somebody else stops the arm: nothing moves after a stop unless asked.
    async fn run_episodes(&mut self, trial: &Trial) -> Result<()> {
        for (episode, seed) in trial.episodes() {
            let home = (episode > 1).then_some(Command::Home(HomeOptions::default()));
            for command in home.into_iter().chain([Command::Start(StartOptions {
                seed: Some(seed),
                ..StartOptions::default()
            })]) {
                let status = self.client.status().await?;
                let command = command.decided_on(Seen::of(&status, Duration::ZERO));
                if status.stops > 0 || self.carry_out(command).await?.stops > 0 {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    async fn watch(&mut self) -> Result<()> {
        loop {
            let status = self.client.status().await?;
            self.show(&status);
            self.note_outcome(&status);
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

/// The timing of the last episode, and how to replay it.
fn epilogue(outcomes: &[Outcome]) -> String {
    let Some(last) = outcomes.last() else {
        return String::new();
    };
    let total = |count: fn(&Outcome) -> u32| outcomes.iter().map(count).sum::<u32>();
    let program = std::env::args_os().next().unwrap_or_default();

    format!(
        "\n{} ticks, {} overruns, {} late plans, {} reused frames\n\
         episode {}:\n  tick      {}\n  plan      {}\n  lateness  {}\n\
         Replay it with:\n  {} replay {}",
        total(|outcome| outcome.ticks),
        total(|outcome| outcome.overruns),
        total(|outcome| outcome.late_plans),
        total(|outcome| outcome.reused_frames),
        last.episode,
        last.tick,
        last.plan,
        last.lateness,
        shell_word(program.as_ref()),
        shell_word(&last.recording.clone().unwrap_or_default()),
    )
}

pub async fn run(args: Args, output: &Output) -> Result<()> {
    let (bundle, mut config) = args.policy.open(&args.trial)?;
    config.zenoh.listen = Some(vec![args.listen.clone()]);
    let (robot, rig) = (config.robot.clone(), Rig::new(config)?);

    let door = match args.console {
        Some(address) => Some(Door::open(address).await?),
        None => None,
    };
    let runtime = onnx_runtime::install_and_load(rig.config.policy.backend)?;
    let session = || Session::given_or_dated(args.record.as_deref());
    let interrupted = interrupted()?;
    let daemon = Daemon::start(rig, bundle, &runtime, session).await?;
    tracing::info!(
        "robot `{robot}` is at {}, with the task `{}`",
        args.listen,
        args.trial.task
    );

    let mut operator = Operator {
        client: Client::new(daemon.zenoh.clone(), &robot),
        line: live_line(),
        logged: Cell::default(),
        outcomes: Vec::new(),
    };
    let client = operator.client.clone();
    let work = async {
        if let Some(door) = door {
            progress(&format!(
                "\nOpen the console, and press Start. Ctrl-C ends the demo.\n  {}\n",
                door.address()
            ));
            let dial = async |_: Option<&str>| Ok((client.clone(), client.status().await?));
            tokio::try_join!(door.serve(dial, None, None), operator.watch()).map(drop)
        } else if args.wait {
            operator.watch().await
        } else {
            operator.run_episodes(&args.trial).await
        }
    };
    let worked = tokio::select! {
        worked = work => worked,
        () = interrupted => Ok(()),
    };

    let stopped = operator
        .client
        .stop()
        .await
        .inspect(|status| operator.note_outcome(status));
    operator.line.finish_and_clear();
    let closed = daemon.shut_down().await;
    output.episodes(&operator.outcomes, &epilogue(&operator.outcomes))?;

    match unless_panicked(worked.and(closed))
        .and(stopped)?
        .recording_error
    {
        Some(error) => bail!(error),
        None => Ok(()),
    }
}
