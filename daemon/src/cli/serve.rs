//! `tactus serve`: a policy for outside simulators.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tactus_models::{Backend, Bundle, Threads};
use tokio::net::TcpListener;

use super::output::{Output, headline, progress, shell_word};
use super::run::interrupted;
use crate::config::RecordingConfig;
use crate::onnx_runtime;
use crate::recording::Session;
use crate::serve::{self, Server, Settings};

#[derive(clap::Args)]
pub struct Args {
    /// A bundle's folder
    #[arg(long, value_name = "DIR")]
    bundle: PathBuf,

    /// Where to listen. Whoever can connect can run episodes
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8000")]
    bind: SocketAddr,

    /// The simulator's name for one of the bundle's cameras
    #[arg(long, value_name = "NAME=THEIRS", value_parser = parse_camera)]
    camera: Vec<(String, String)>,

    /// Turn delta and velocity actions into positions, as on an arm
    #[arg(long)]
    positions: bool,

    /// For episodes that bring no seed; each adds its index
    #[arg(long, default_value_t = 0)]
    seed: u64,

    /// How many episodes may run at once; each takes a copy of the policy
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=256))]
    clients: u16,

    /// cpu, openvino, cuda or tensorrt
    #[arg(long, default_value_t)]
    backend: Backend,

    /// For each graph [default: by its size]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=256))]
    threads: Option<u16>,

    /// Record into this folder [default: a new one in your data folder]
    #[arg(long, value_name = "DIR")]
    record: Option<PathBuf>,

    /// Start no episode once the recordings take this much
    #[arg(long, value_name = "GB", default_value_t = RecordingConfig::default().budget_gb)]
    budget_gb: f64,
}

fn parse_camera(text: &str) -> Result<(String, String), &'static str> {
    let (ours, theirs) = text
        .split_once('=')
        .ok_or("give both names, as in side=agentview")?;
    Ok((ours.into(), theirs.into()))
}

pub async fn run(args: Args, output: &Output) -> Result<()> {
    ensure!(args.budget_gb > 0.0, "--budget-gb must be above 0");
    let bundle = Bundle::open(&args.bundle)?;
    let settings = Settings {
        seed: args.seed,
        positions: args.positions,
        image_names: args.camera.into_iter().collect(),
        budget_gb: args.budget_gb,
    };
    settings.check(&bundle.manifest)?;
    let listener = (TcpListener::bind(args.bind).await)
        .with_context(|| format!("cannot listen on {}; choose another --bind", args.bind))?;

    let runtime = onnx_runtime::load(args.backend)?;
    let threads = Threads {
        tick: args.threads.map(usize::from),
        planner: args.threads.map(usize::from),
    };
    let policies = (0..args.clients)
        .map(|_| crate::verified::load(&runtime, &bundle, threads))
        .collect::<Result<_, _>>()?;

    let session = Session::given_or_dated(args.record.as_deref())?;
    let recorded = format!("\nrecorded in {}", shell_word(session.folder()));
    let server = Server::new(
        (&bundle, &runtime, policies),
        session,
        settings,
        |outcome| {
            progress(&headline(outcome));
        },
    );
    let (server, interrupted) = (Arc::new(server?), interrupted()?);
    progress(&format!(
        "serving `{}` at ws://{}",
        bundle.manifest.name,
        listener.local_addr()?
    ));

    let mut result = serve::serve(&server, listener, interrupted).await;
    let mut outcomes = Vec::new();
    for outcome in server.take_outcomes() {
        match outcome.context("a recording is incomplete") {
            Ok(outcome) => outcomes.extend((outcome.ticks > 0).then_some(outcome)),
            Err(error) => result = result.and(Err(error)),
        }
    }

    let unjudged = match outcomes
        .iter()
        .filter(|each| each.success.is_none())
        .count()
    {
        0 => String::new(),
        count => format!("\n{count} of them ended with no verdict from the simulator"),
    };
    output
        .episodes(&outcomes, &(unjudged + &recorded))
        .and(result)
}
