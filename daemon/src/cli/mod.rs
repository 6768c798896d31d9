//! The command line. Results go to standard output; logs and progress go to standard error.

mod bench;
mod certify;
mod check;
mod console;
mod demo;
mod explain;
mod export;
mod inspect;
mod keyboard;
mod label;
mod logging;
mod manual;
mod operate;
mod output;
mod replay;
mod report;
mod run;
mod serve;
mod simulate;
mod target;
mod trials;
mod values;
mod verify;
mod what_if;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, Subcommand};
use serde_json::json;
use tactus_models::Backend;

use self::output::Output;
use self::target::Target;
use crate::config::ConfigError;
use crate::messages::{Command, Heartbeat, HomeOptions, StartOptions};
use crate::onnx_runtime;
use crate::service::vitals;

/// `EX_SOFTWARE` and `EX_CONFIG` of sysexits.h.
const EXIT_PANIC: u8 = 70;
const EXIT_BAD_CONFIG: u8 = 78;

/// A real-time runtime for memory-augmented robot policies.
#[derive(Parser)]
#[command(name = "tactus", version)]
struct Cli {
    #[command(subcommand)]
    action: Action,

    /// Print the result as one JSON object
    #[arg(long, global = true, display_order = 100)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// Run a trained policy in real time on the built-in simulator
    Demo(demo::Args),
    /// Run the daemon for a rig
    Run(run::Args),
    /// Run a rig's arms alone, for a `tactus run` on another host
    Arm(run::Args),
    /// Try everything that a rig needs, without moving it
    Check {
        #[command(flatten)]
        rig: run::Args,
        /// Try what `tactus arm` needs
        #[arg(long)]
        arm: bool,
    },
    /// Set up mutual TLS for hosts and operators
    Certify(certify::Args),
    /// List the RealSense cameras, with their USB speed and modes
    Devices,
    /// Start an episode
    Start {
        /// Seeds the policy's noise and the simulator's scene [default: random]
        #[arg(long)]
        seed: Option<u64>,
        /// What the policy is to do [default: the rig's policy.instruction]
        #[arg(long, value_name = "TEXT")]
        instruction: Option<String>,
        /// Stay until the episode ends, and have the arm stop if this command or its link dies
        #[arg(long, short)]
        foreground: bool,
        /// End the episode after this long
        #[arg(long, value_name = "SECONDS")]
        time_limit: Option<f64>,

        #[command(flatten)]
        target: Target,
    },
    /// Brake the arms, and end the episode or the homing move
    Stop(Target),
    /// Move slowly to the home pose, then open the grippers
    Home {
        /// Move to this named pose instead, and keep any grip
        pose: Option<String>,
        #[command(flatten)]
        target: Target,
    },
    /// Clear a latched fault, without moving
    Recover(Target),
    /// Swap the idle daemon's bundle for another
    Load(operate::LoadArgs),
    /// Show what the daemon is doing
    Status(Target),
    /// Serve the operator's page, and print its address
    Console(console::Args),
    /// Walk through a plan of trials, or go on with one
    Trials(trials::Args),
    /// Say how an episode went, or correct that
    Label(label::Args),
    /// Give the statistics of recorded episodes
    Report(report::Args),
    /// Score a policy on the simulator in lock-step, as fast as it goes
    Eval(simulate::EvalArgs),
    /// Offer a policy to an outside simulator, in lock-step
    Serve(serve::Args),
    /// Record the scripted expert, for training
    Demonstrate(simulate::DemonstrateArgs),
    /// Show what happened in a recorded episode
    Inspect(inspect::Args),
    /// Recompute recorded episodes and compare
    Replay(replay::Args),
    /// Recompute an episode with something changed, open-loop
    WhatIf(what_if::Args),
    /// Find the earlier moments that a decision depended on
    Explain(explain::Args),
    /// Write an episode as a video, or a session as a LeRobot dataset
    Export(export::Args),
    /// Check a bundle against the episode that PyTorch computed for it
    Verify(verify::Args),
    /// Time a bundle, and find its fastest back end and threads
    Bench(bench::Args),
    /// Manage ONNX Runtime
    #[command(subcommand)]
    Runtime(RuntimeAction),
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Write man pages into a folder
    Manual { folder: PathBuf },
}

#[derive(Subcommand)]
enum RuntimeAction {
    /// Fetch ONNX Runtime into your data folder
    Install {
        /// cpu, openvino, or cuda, which also serves tensorrt
        backend: Backend,
    },
}

/// Returns the exit code.
pub fn main() -> u8 {
    let cli = Cli::parse();

    // The demo draws the daemon's state itself.
    logging::start(!matches!(cli.action, Action::Demo(_)));

    let output = Output::new(cli.json);
    match dispatch(cli.action, &output) {
        Ok(()) => 0,
        Err(error) => {
            output.failure(&error);
            if error.is::<ConfigError>() {
                EXIT_BAD_CONFIG
            } else if vitals::panic().is_some() {
                EXIT_PANIC
            } else {
                1
            }
        }
    }
}

fn dispatch(action: Action, output: &Output) -> Result<()> {
    let operate = |target, command| block_on(operate::run(target, command, output));

    match action {
        Action::Demo(args) => block_on(demo::run(args, output)),
        Action::Run(args) => block_on(run::run(args)),
        Action::Arm(args) => block_on(run::arm(args)),
        Action::Check { rig, arm } => block_on(check::check(rig, arm, output)),
        Action::Certify(args) => certify::run(args, output),
        Action::Completions { shell } => manual::completions(shell, output),
        Action::Manual { folder } => manual::pages(&folder, output),
        Action::Devices => check::devices(output),
        Action::Start {
            seed,
            instruction,
            foreground,
            time_limit,
            target,
        } => {
            anyhow::ensure!(
                time_limit.is_none_or(f64::is_finite),
                "--time-limit must be finite"
            );
            let heartbeat = foreground.then(Heartbeat::promise);
            operate(
                target,
                Some(Command::Start(StartOptions {
                    seed,
                    instruction,
                    heartbeat,
                    time_limit_s: time_limit,
                    ..StartOptions::default()
                })),
            )
        }
        Action::Load(args) => {
            let source = args.source()?;
            operate(args.target, Some(Command::Load(source)))
        }
        Action::Stop(target) => operate(target, Some(Command::Stop)),
        Action::Home { pose, target } => {
            let heartbeat = Some(Heartbeat::promise());
            operate(
                target,
                Some(Command::Home(HomeOptions {
                    pose,
                    heartbeat,
                    seen: None,
                })),
            )
        }
        Action::Recover(target) => operate(target, Some(Command::Recover)),
        Action::Status(target) => operate(target, None),
        Action::Eval(args) => simulate::eval(args, output),
        Action::Serve(args) => block_on(serve::run(args, output)),
        Action::Demonstrate(args) => simulate::demonstrate(args, output),
        Action::Console(args) => block_on(console::run(args, output)),
        Action::Trials(args) => block_on(trials::run(args, output)),
        Action::Label(args) => block_on(label::run(args, output)),
        Action::Report(args) => report::run(args, output),
        Action::Inspect(args) => inspect::run(args, output),
        Action::Replay(args) => replay::run(args, output),
        Action::WhatIf(args) => what_if::run(args, output),
        Action::Explain(args) => explain::run(args, output),
        Action::Export(args) => block_on(export::run(args, output)),
        Action::Verify(args) => verify::run(args, output),
        Action::Bench(args) => bench::run(args, output),
        Action::Runtime(RuntimeAction::Install { backend }) => {
            let library = onnx_runtime::install(backend)?.display().to_string();
            output.result(
                &json!({"library": library}),
                format!("ONNX Runtime is at {library}"),
            )
        }
    }
}

/// Zenoh needs the multi-thread scheduler.
fn block_on(task: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()?;
    let result = runtime.block_on(task);
    runtime.shutdown_background();
    result
}
