//! `tactus verify`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indicatif::ProgressIterator;
use serde_json::json;
use tactus_models::{ACTION_TOLERANCE, Backend, Bundle, FEATURE_TOLERANCE, Policy, Threads};

use super::output::Output;
use crate::{onnx_runtime, verified};

#[derive(clap::Args)]
pub struct Args {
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

pub fn run(args: Args, output: &Output) -> Result<()> {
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
