//! The command line. Results go to standard output; logs and progress go to standard error.

mod bench;
mod check;
mod demo;
mod inspect;
mod operate;
mod output;
mod run;
mod simulate;

use std::io::IsTerminal;

use anyhow::Result;
use clap::{Parser, Subcommand};
use serde_json::json;
use tactus_models::Backend;
use tracing_subscriber::EnvFilter;

use self::output::Output;
use crate::config::ConfigError;
use crate::messages::{Command, StartOptions};
use crate::onnx_runtime;

/// `EX_CONFIG` of sysexits.h.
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
    /// Try everything that a rig needs, without moving it
    Check(run::Args),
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

        #[command(flatten)]
        target: operate::Target,
    },
    /// Brake the arms, and end the episode or the homing move
    Stop(operate::Target),
    /// Move slowly to the home pose, then open the grippers
    Home {
        /// Move to this named pose instead, and keep any grip
        pose: Option<String>,
        #[command(flatten)]
        target: operate::Target,
    },
    /// Clear a latched fault, without moving
    Recover(operate::Target),
    /// Swap the idle daemon's bundle for another
    Load(operate::LoadArgs),
    /// Show what the daemon is doing
    Status(operate::Target),
    /// Score a policy on the simulator in lock-step, as fast as it goes
    Eval(simulate::EvalArgs),
    /// Record the scripted expert, for training
    Demonstrate(simulate::DemonstrateArgs),
    /// Recompute a recorded episode and compare
    Replay(inspect::ReplayArgs),
    /// Check a bundle against the episode that PyTorch computed for it
    Verify(inspect::VerifyArgs),
    /// Time a bundle, and find its fastest back end and threads
    Bench(bench::Args),
    /// Manage ONNX Runtime
    #[command(subcommand)]
    Runtime(RuntimeAction),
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
    let streams = if matches!(cli.action, Action::Demo(_)) {
        "warn"
    } else {
        "info"
    };
    let quiet = format!("error,ort=off,zenoh=off,tactus=info,tactus::bus::streams={streams}");
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| quiet.into()))
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .log_internal_errors(false)
        .init();

    let output = Output::new(cli.json);
    match dispatch(cli.action, &output) {
        Ok(()) => 0,
        Err(error) => {
            output.failure(&error);
            if error.is::<ConfigError>() {
                EXIT_BAD_CONFIG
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
        Action::Check(args) => block_on(check::check(args, output)),
        Action::Devices => check::devices(output),
        Action::Start {
            seed,
            instruction,
            target,
        } => operate(
            target,
            Some(Command::Start(StartOptions { seed, instruction })),
        ),
        Action::Load(args) => {
            let source = args.source()?;
            operate(args.target, Some(Command::Load(source)))
        }
        Action::Stop(target) => operate(target, Some(Command::Stop)),
        Action::Home { pose, target } => operate(target, Some(Command::Home { pose })),
        Action::Recover(target) => operate(target, Some(Command::Recover)),
        Action::Status(target) => operate(target, None),
        Action::Eval(args) => simulate::eval(args, output),
        Action::Demonstrate(args) => simulate::demonstrate(args, output),
        Action::Replay(args) => inspect::replay(args, output),
        Action::Verify(args) => inspect::verify(args, output),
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
