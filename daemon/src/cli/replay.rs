//! `tactus replay`, for one episode or a folder of them.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressIterator;
use serde_json::json;
use tactus_models::{Backend, Bundle, Policy, Runtime, Threads};

use super::output::{Output, headline, shell_word};
use super::values;
use crate::export::arrays::Arrays;
use crate::recording::{Header, Playback, episodes_in};
use crate::runners::recompute::{bundle_of, policy_of};
use crate::runners::replay::{Replay, Seek, replay, replay_control};
use crate::words::count;
use crate::{onnx_runtime, verified};

/// What recomputes a recorded episode.
#[derive(clap::Args)]
pub struct Engine {
    /// The bundle's folder, if it has moved since the recording; give several if several ran
    #[arg(long, value_name = "DIR")]
    pub bundle: Vec<PathBuf>,

    /// cpu, openvino, cuda or tensorrt [default: the recording's if it is installed, or cpu]
    #[arg(long)]
    pub backend: Option<Backend>,
}

#[derive(clap::Args)]
pub struct Args {
    /// An episode's .mcap file, or a folder of them
    file: PathBuf,

    #[command(flatten)]
    engine: Engine,

    /// Seek to a tick or a span, such as 120, 120-150 or 120-, from the snapshot before it
    #[arg(long, visible_alias = "tick", value_name = "TICKS", value_parser = values::ticks)]
    ticks: Option<RangeInclusive<u32>>,

    /// Write the memory and the features after the last tick, for NumPy
    #[arg(long, value_name = "FILE", value_parser = values::file("npz"))]
    dump: Option<PathBuf>,

    /// Check the control logic alone, on the recorded chunks; this needs no bundle
    #[arg(long, conflicts_with_all = ["backend", "dump", "ticks"])]
    control_only: bool,
}

impl Engine {
    pub fn runtime(&self, header: &Header) -> Result<Runtime> {
        let recorded = (policy_of(header)?.platform.backend.parse().ok())
            .filter(|backend| onnx_runtime::installed().contains(backend));
        onnx_runtime::load(self.backend.or(recorded).unwrap_or_default())
    }
}

/// Keeps a policy loaded for as long as episodes ran it.
struct Replayer<'a> {
    args: &'a Args,
    runtime: Option<Runtime>,
    loaded: Option<(Bundle, Policy)>,
}

impl Replayer<'_> {
    fn replay(&mut self, playback: &mut Playback) -> Result<Replay> {
        let (engine, recorded) = (&self.args.engine, policy_of(playback.header())?);
        let ticks = self.args.ticks.clone().unwrap_or(0..=u32::MAX);
        if self.args.control_only {
            let of_bundle =
                || bundle_of(playback, &engine.bundle).map(|bundle| bundle.manifest.timing);
            let timing = (recorded.timing.map_or_else(of_bundle, Ok))
                .context("this recording does not hold its bundle's timing")?;
            return replay_control(playback, timing, &ticks);
        }

        let kept = self
            .loaded
            .take()
            .filter(|(bundle, _)| bundle.hash == recorded.hash);
        let (bundle, policy) = match kept {
            Some((bundle, policy)) => (bundle, Some(policy)),
            None => (bundle_of(playback, &engine.bundle)?, None),
        };
        let seek = Seek::begin(playback, bundle.manifest.timing, ticks)?;

        let runtime = self
            .runtime
            .take()
            .map_or_else(|| engine.runtime(playback.header()), Ok)?;
        let runtime = self.runtime.insert(runtime);
        let policy =
            policy.map_or_else(|| verified::load(runtime, &bundle, Threads::default()), Ok)?;
        let (bundle, policy) = self.loaded.insert((bundle, policy));
        replay(playback, (runtime, &bundle.manifest, policy), seek)
    }
}

fn dump(path: &Path, policy: &Policy, replay: &Replay) -> Result<()> {
    let (mut arrays, observer) = (Arrays::new(path)?, &policy.observer);
    arrays.set(
        "tick",
        &[],
        &[replay.last.as_ref().context("no tick was recomputed")?.tick],
    )?;
    let features = if replay.observed {
        observer.feature_tensors()
    } else {
        Vec::new()
    };
    for (kind, tensors) in [
        ("memory", observer.memory_tensors(0)?),
        ("feature", features),
    ] {
        for tensor in tensors {
            arrays.set(
                &format!("{kind}.{}", tensor.name),
                &tensor.shape,
                &tensor.values,
            )?;
        }
    }
    for bank in observer.ledger().banks {
        let spans = [bank.long, bank.short].concat();
        arrays.set(
            &format!("ticks.{}", bank.memory),
            &[spans.len(), 2],
            spans.as_flattened(),
        )?;
    }
    arrays.finish()
}

fn verdict(replay: &Replay, control_only: bool) -> String {
    let ticks = count(replay.ticks, "tick");
    let mut text = match (replay.first_divergence, replay.tolerance) {
        (Some(tick), _) => format!("the {} ticks before tick {tick} match", replay.ticks - 1),
        (None, _) if control_only => {
            format!("{ticks} of control logic give the recorded commands; no model ran")
        }
        (None, 0.0) => format!("{ticks} recomputed, equal bit for bit"),
        (None, tolerance) => format!(
            "{ticks} recomputed, equal within {tolerance:.0e} (on a GPU, or another build, back end or CPU)"
        ),
    };
    if let Some(last) = replay.first_tick.checked_sub(1) {
        text += &format!(
            "\nmemory came from the snapshot at tick {last}; ticks 0-{last} were not read or checked"
        );
    }
    text.extend(
        replay
            .incomplete
            .iter()
            .map(|why| format!("\nincomplete: {why}")),
    );
    text
}

fn one(mut replayer: Replayer<'_>, output: &Output) -> Result<()> {
    let args = replayer.args;
    let mut playback = Playback::open(&args.file)?;
    let replay = replayer.replay(&mut playback)?;
    if let Some((path, (_, policy))) = args.dump.as_ref().zip(replayer.loaded.as_ref()) {
        dump(path, policy, &replay).with_context(|| format!("--dump {}", path.display()))?;
    }

    let mut lines: Vec<_> = replay.outcome.iter().map(headline).collect();
    lines.push(verdict(&replay, args.control_only));
    if let Some(tick) = replay.last.as_ref().filter(|_| args.ticks.is_some()) {
        lines.push(super::inspect::joint_table(playback.header(), tick));
    }
    output.result(&replay, lines.join("\n"))?;
    replay.failure().map_or(Ok(()), |failure| bail!(failure))
}

fn folder(mut replayer: Replayer<'_>, output: &Output) -> Result<()> {
    let args = replayer.args;
    ensure!(
        args.ticks.is_none() && args.dump.is_none(),
        "--ticks and --dump are for one episode, and this is a folder"
    );

    // In the order of their bundles, so that each is loaded once.
    let policy = |file: &PathBuf| {
        Playback::open(file).ok().map(|playback| {
            playback
                .header()
                .policy
                .as_ref()
                .map(|policy| policy.hash.clone())
        })
    };
    let mut files: Vec<_> = episodes_in(&args.file)?
        .into_iter()
        .map(|file| (policy(&file), file))
        .collect();
    let found = files.len();
    files.retain(|(policy, _)| *policy != Some(None));
    files.sort();
    ensure!(
        !files.is_empty(),
        "these are demonstrations: no policy ran, so there is nothing to recompute"
    );

    let (mut results, mut lines, mut failed, mut cut) = (Vec::new(), Vec::new(), 0, 0);
    for (_, file) in files.iter().progress() {
        let replay = Playback::open(file).and_then(|mut playback| replayer.replay(&mut playback));
        let (mut result, failure, remark) = match replay {
            Ok(replay) => (json!(replay), replay.failure(), replay.incomplete),
            Err(error) => (json!({}), Some(format!("{error:#}")), None),
        };
        result["recording"] = file.to_string_lossy().into();
        result["failure"] = json!(failure);
        results.push(result);
        failed += failure.iter().count();
        cut += usize::from(failure.is_none() && remark.is_some());
        lines.extend(
            failure
                .or(remark)
                .map(|text| format!("{}: {text}", shell_word(file))),
        );
    }

    let (episodes, demonstrations) = (files.len(), found - files.len());
    lines.extend(
        (demonstrations > 0)
            .then(|| format!("passed over: {}", count(demonstrations, "demonstration"))),
    );
    lines.push(format!(
        "{} of {} replay as recorded{}",
        episodes - failed,
        count(episodes, "episode"),
        if cut > 0 {
            format!(", {cut} of them only up to a cut")
        } else {
            String::new()
        }
    ));
    let report = json!({"episodes": episodes, "failed": failed, "cut_short": cut, "demonstrations": demonstrations, "results": results});
    output.result(&report, lines.join("\n"))?;
    ensure!(failed == 0, "{} failed", count(failed, "episode"));
    Ok(())
}

pub fn run(args: Args, output: &Output) -> Result<()> {
    let replayer = Replayer {
        args: &args,
        runtime: None,
        loaded: None,
    };
    match args.file.is_dir() {
        true => folder(replayer, output),
        false => one(replayer, output),
    }
}
