//! `tactus replay`, `verify` and `bench`: the commands that need no robot.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::json;
use tactus_models::{ACTION_TOLERANCE, Bundle, FEATURE_TOLERANCE, Policy, Threads};

use super::output::{Output, headline};
use crate::onnx_runtime;
use crate::runners::measure::measure;

#[derive(clap::Args)]
pub struct ReplayArgs {
    /// One episode's .mcap file
    file: PathBuf,

    /// The bundle's folder, if it has moved since the recording
    #[arg(long, value_name = "DIR")]
    bundle: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct VerifyArgs {
    /// The bundle's folder
    bundle: PathBuf,
}

#[derive(clap::Args)]
pub struct BenchArgs {
    /// The bundle's folder
    bundle: PathBuf,

    /// ONNX Runtime threads for each graph [default: by the graph's size]
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..))]
    threads: Option<u8>,

    /// Ticks to time [default: as many as fit in 10 s, up to 2000]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    steps: Option<u32>,
}

fn load(folder: &Path, threads: Threads) -> Result<(Bundle, Policy)> {
    let context = || format!("the bundle {}", folder.display());
    let bundle = Bundle::open(folder).with_context(context)?;
    let policy = Policy::load(&onnx_runtime::load()?, &bundle, threads).with_context(context)?;
    Ok((bundle, policy))
}

pub fn replay(args: ReplayArgs, output: &Output) -> Result<()> {
    let runtime = onnx_runtime::load()?;
    let replay = crate::runners::replay::replay(&runtime, &args.file, args.bundle.as_deref())?;

    let mut lines: Vec<_> = replay.outcome.iter().map(headline).collect();
    lines.push(match (replay.first_divergence, replay.tolerance) {
        (Some(tick), _) => format!("the {tick} ticks before tick {tick} match"),
        (None, 0.0) => format!("{} ticks recomputed, equal bit for bit", replay.ticks),
        (None, tolerance) => format!(
            "{} ticks recomputed, equal within {tolerance:.0e} (recorded on another build or CPU)",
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
    let (bundle, Policy { parity, .. }) = load(&args.bundle, Threads::default())?;

    let mut report = json!(parity);
    report["name"] = json!(bundle.manifest.name);
    report["hash"] = json!(bundle.hash);
    let mut text = format!(
        "{} matches PyTorch over {} steps and {} plans\n\
         actions within {:.1e} (limit {ACTION_TOLERANCE:.0e}), \
         features within {:.1e} (limit {FEATURE_TOLERANCE:.0e})",
        bundle.manifest.name, parity.steps, parity.plans, parity.action_error, parity.feature_error
    );
    if parity.merges > 0 {
        text += &format!(
            "\n{} merges, {} of them near-ties",
            parity.merges, parity.near_ties
        );
    }
    output.result(&report, text)
}

pub fn bench(args: BenchArgs, output: &Output) -> Result<()> {
    let count = args.threads.map(usize::from);
    let threads = Threads {
        tick: count,
        planner: count,
    };
    let (bundle, mut policy) = load(&args.bundle, threads)?;

    let began = std::time::Instant::now();
    let stages = measure(&mut policy, &bundle.manifest, |ticks| match args.steps {
        Some(steps) => ticks < steps,
        None => ticks < 2000 && began.elapsed().as_secs() < 10,
    })?;

    let mut report = json!({"name": bundle.manifest.name, "steps": stages.tick.count()});
    let mut text = format!("{:10}{:>11}{:>11}{:>11}", "ms", "p50", "p99", "worst");
    let rows = [
        ("instruct", &stages.instruct),
        ("prepare", &stages.prepare),
        ("encode", &stages.encode),
        ("remember", &stages.remember),
        ("tick", &stages.tick),
        ("plan", &stages.plan),
    ];
    for (name, timings) in rows.into_iter().filter(|(_, timings)| timings.count() > 0) {
        let times = timings.summary();
        report["stages"][name] = json!(times);
        text += &format!(
            "\n{name:10}{:11.3}{:11.3}{:11.3}",
            times.p50_ms, times.p99_ms, times.worst_ms
        );
    }

    let period = bundle.manifest.timing.period() * 1e3;
    let steps = stages.tick.count();
    output.result(
        &report,
        format!("{text}\n{steps} ticks, back to back; the period is {period:.1} ms"),
    )
}
