//! `tactus replay` and `verify`: they recompute, and need no robot.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use indicatif::ProgressIterator;
use serde_json::json;
use tactus_models::{ACTION_TOLERANCE, Backend, Bundle, FEATURE_TOLERANCE, Policy, Threads};

use super::output::{Output, headline};
use crate::runners::replay::recorded_backend;
use crate::{onnx_runtime, verified};

#[derive(clap::Args)]
pub struct ReplayArgs {
    /// One episode's .mcap file
    file: PathBuf,

    /// The bundle's folder, if it has moved since the recording
    #[arg(long, value_name = "DIR")]
    bundle: Option<PathBuf>,

    /// cpu, openvino, cuda or tensorrt [default: the recording's if it is installed, or cpu]
    #[arg(long)]
    backend: Option<Backend>,
}

#[derive(clap::Args)]
pub struct VerifyArgs {
    /// The bundle's folder
    bundle: PathBuf,

    /// cpu, openvino, cuda or tensorrt
    #[arg(long, default_value_t)]
    backend: Backend,

    /// Also run this episode, as the export does to test a reduced precision
    #[arg(long, value_name = "FILE")]
    episode: Vec<PathBuf>,
}

pub fn load(folder: &Path, backend: Backend, threads: Threads) -> Result<(Bundle, Policy)> {
    let context = || format!("the bundle {}", folder.display());
    let bundle = Bundle::open(folder).with_context(context)?;
    let policy =
        verified::verify(&onnx_runtime::load(backend)?, &bundle, threads).with_context(context)?;
    Ok((bundle, policy))
}

pub fn replay(args: ReplayArgs, output: &Output) -> Result<()> {
    let recorded =
        recorded_backend(&args.file)?.filter(|backend| onnx_runtime::installed().contains(backend));
    let runtime = onnx_runtime::load(args.backend.or(recorded).unwrap_or_default())?;
    let replay = crate::runners::replay::replay(&runtime, &args.file, args.bundle.as_deref())?;

    let mut lines: Vec<_> = replay.outcome.iter().map(headline).collect();
    lines.push(match (replay.first_divergence, replay.tolerance) {
        (Some(tick), _) => format!("the {tick} ticks before tick {tick} match"),
        (None, 0.0) => format!("{} ticks recomputed, equal bit for bit", replay.ticks),
        (None, tolerance) => format!(
            "{} ticks recomputed, equal within {tolerance:.0e} (on a GPU, or another build, back end or CPU)",
            replay.ticks
        ),
    });
    lines.extend(
        replay
            .incomplete
            .iter()
            .map(|why| format!("incomplete: {why}")),
    );
    output.result(&replay, lines.join("\n"))?;

    if replay.damaged || (replay.ticks == 0 && replay.incomplete.is_some()) {
        bail!("{}", replay.incomplete.unwrap_or_default());
    }
    match replay.first_divergence.zip(replay.difference) {
        Some((tick, difference)) => bail!("tick {tick} is the first that differs: {difference}"),
        None => Ok(()),
    }
}

pub fn verify(args: VerifyArgs, output: &Output) -> Result<()> {
    let (bundle, mut policy) = load(&args.bundle, args.backend, Threads::default())?;
    let manifest = &bundle.manifest;
    for file in args.episode.iter().progress() {
        let name = file.display().to_string();
        let bytes = std::fs::read(file).with_context(|| format!("cannot read {name}"))?;
        policy.try_episode(manifest, &name, &bytes)?;
    }
    let parity = policy.parity;

    let mut report = json!(parity);
    report["name"] = json!(manifest.name);
    report["hash"] = json!(bundle.hash);
    report["backend"] = json!(args.backend);
    report["precision"] = json!(manifest.precision());

    let mut text = format!(
        "{} in {} on {} matches PyTorch over {} steps and {} plans\n",
        manifest.name,
        manifest.precision(),
        args.backend,
        parity.steps,
        parity.plans
    );
    text += &match &manifest.reduction {
        None => format!(
            "actions within {:.1e} (limit {ACTION_TOLERANCE:.0e}), \
             features within {:.1e} (limit {FEATURE_TOLERANCE:.0e})",
            parity.action_error, parity.feature_error
        ),
        Some(reduction) => {
            let line = |(joint, error): (usize, &f64)| {
                format!(
                    "{} within {error:.1e} {} (bound {}; {:.1e} at export)",
                    manifest.action.names[joint],
                    manifest.action.units[joint],
                    reduction.bound[joint],
                    reduction.error[joint]
                )
            };
            let lines: Vec<_> = parity.target_error.iter().enumerate().map(line).collect();
            lines.join("\n")
        }
    };
    if parity.merges > 0 {
        text += &format!(
            "\n{} merges, {} of them near-ties",
            parity.merges, parity.near_ties
        );
    }
    output.result(&report, text)
}
