//! `tactus bench`: times a bundle on each back end and split of threads, and names the best.

mod trial;

use std::io::Write;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};
use tactus_models::{Backend, Bundle, Manifest, Threads};

use self::trial::{Split, Trial, summaries};
use super::output::{Output, progress};
use super::verify::load;
use crate::control::budget::{Cadence, Measured, choose_delay};
use crate::onnx_runtime;
use crate::runners::measure::{Planning, measure, rehearse};

const MOST_THREADS_TRIED: usize = 16;
const BACK_TO_BACK_S: f64 = 2.0;

#[derive(clap::Args)]
pub struct Args {
    /// The bundle's folder
    bundle: PathBuf,

    /// Try only this one: cpu, openvino, cuda or tensorrt [default: all that are installed]
    #[arg(long)]
    backend: Option<Backend>,

    /// Try only these threads for each graph: N, TICK,PLANNER or `auto` [default: several]
    #[arg(long)]
    threads: Option<Split>,

    /// Ticks to time back to back [default: as many as fit in 2 s, and a whole cycle]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    steps: Option<u32>,

    /// Start those with memory as it is after so many ticks
    #[arg(long, value_name = "TICKS", default_value_t = 0)]
    from_tick: u32,

    /// How long to run at the bundle's rate; 0 for not at all
    #[arg(long, default_value_t = 2)]
    seconds: u16,

    /// When the planner works at the bundle's rate [default: as in the daemon]
    #[arg(long)]
    planner: Option<Planning>,

    /// Take turns with another program, so that both meet the same machine: print an empty line
    /// and wait for one before each run of so many ticks (the first has one more). End with the input
    #[arg(long, value_name = "TICKS", requires_all = ["backend", "threads"], conflicts_with = "steps")]
    turn: Option<NonZeroU32>,
}

fn peak_memory() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(1024 * line.strip_suffix("kB")?.trim().parse::<u64>().ok()?)
}

fn wait_for_turn() -> bool {
    writeln!(std::io::stdout()).is_ok() && matches!(std::io::stdin().lines().next(), Some(Ok(_)))
}

impl Args {
    fn setups(&self, manifest: &Manifest) -> Result<Vec<(Backend, Split)>> {
        let mut backends = self
            .backend
            .map_or_else(onnx_runtime::installed, |only| vec![only]);
        let first = backends.first().copied().unwrap_or_default();
        backends.retain(|backend| manifest.check_backend(*backend).is_ok());
        if backends.is_empty() {
            // Trying it gives the reason.
            return Ok(vec![(first, Split(None))]);
        }

        let all = std::thread::available_parallelism()?
            .get()
            .min(MOST_THREADS_TRIED);
        let half = all.div_ceil(2);
        let splits = [[1, 1], [half, half], [all, 1], [1, all], [all, all]].map(Some);
        let mut setups = Vec::new();
        for backend in backends {
            let searched = splits.into_iter().filter(|_| !backend.is_gpu());
            for split in [None].into_iter().chain(searched) {
                let setup = (backend, self.threads.unwrap_or(Split(split)));
                if !setups.contains(&setup) {
                    setups.push(setup);
                }
            }
        }
        Ok(setups)
    }

    fn try_here(&self, (backend, split): (Backend, Split)) -> Result<Trial> {
        let threads = Threads {
            tick: split.0.map(|[tick, _]| tick),
            planner: split.0.map(|[_, planner]| planner),
        };
        let began = Instant::now();
        let (Bundle { manifest, .. }, mut policy) = load(&self.bundle, backend, threads)?;
        let load_s = began.elapsed().as_secs_f64();

        let timing = &manifest.timing;
        let lasting = |seconds: f64| {
            let began = Instant::now();
            move |tick| tick <= timing.execute || began.elapsed().as_secs_f64() < seconds
        };
        let briefly = lasting(BACK_TO_BACK_S);
        let stages = measure(&mut policy, &manifest, self.from_tick, |tick| {
            match (self.turn, self.steps) {
                // A report needs one tick, also if the input has ended.
                (Some(_), _) if tick == 0 => {
                    wait_for_turn();
                    true
                }
                (Some(turn), _) => tick == 1 || (tick - 1) % turn != 0 || wait_for_turn(),
                (None, Some(steps)) => tick < steps,
                (None, None) => briefly(tick),
            }
        })?;

        let cadence = Cadence::choose(timing, None);
        let planning = self
            .planner
            .unwrap_or(cadence.clone().unwrap_or_default().into());
        let paced = (self.seconds > 0)
            .then(|| {
                rehearse(
                    &mut policy,
                    &manifest,
                    planning,
                    lasting(self.seconds.into()),
                )
            })
            .transpose()?;

        let measured = Measured::from(paced.as_ref().unwrap_or(&stages));
        let fits = |cadence| choose_delay(timing, cadence, measured, None);
        Ok(Trial {
            name: manifest.name.clone(),
            precision: manifest.precision(),
            backend,
            threads: split,
            load_s,
            action_error: policy.parity.action_error,
            steps: stages.tick.count(),
            stages: summaries(&stages),
            paced: paced.as_ref().map(summaries).unwrap_or_default(),
            latency_ms: (measured.tick + measured.plan) * 1e3,
            refusal: cadence.and_then(fits).err(),
            peak_memory_bytes: peak_memory(),
        })
    }

    /// Each back end has a library of its own, and a process can load only one.
    fn try_apart(&self, (backend, split): (Backend, Split)) -> Result<Trial> {
        let child = Command::new(std::env::current_exe()?)
            .args(["bench", "--json"])
            .arg(format!("--backend={backend}"))
            .arg(format!("--threads={split}"))
            .arg(format!("--from-tick={}", self.from_tick))
            .arg(format!("--seconds={}", self.seconds))
            .args(self.steps.map(|steps| format!("--steps={steps}")))
            .args(
                self.planner
                    .map(|when| format!("--planner={when:?}").to_lowercase()),
            )
            .arg("--")
            .arg(&self.bundle)
            .output()?;

        let report: Value = serde_json::from_slice(&child.stdout)
            .map_err(|_| anyhow!("it ended with {}", child.status))?;
        match report["error"].as_str() {
            Some(error) => Err(anyhow!("{error}")),
            None => Ok(serde_json::from_value(report)?),
        }
    }
}

pub fn run(args: Args, output: &Output) -> Result<()> {
    let context = || format!("the bundle {}", args.bundle.display());
    let manifest = Bundle::open(&args.bundle).with_context(context)?.manifest;
    let longest = manifest.timing.max_steps;
    ensure!(
        args.from_tick < longest,
        "--from-tick must be below the bundle's max_steps, {longest}"
    );

    let setups = args.setups(&manifest)?;
    let (mut trials, mut best) = (Vec::new(), None::<Result<Trial>>);
    for &setup @ (backend, split) in &setups {
        let trial = match setups.len() {
            1 => Ok(args.try_here(setup)?),
            _ => args.try_apart(setup),
        };
        let (line, report) = match &trial {
            Ok(trial) => (trial.line(), json!(trial)),
            Err(error) => {
                let report =
                    json!({"backend": backend, "threads": split, "error": error.to_string()});
                (error.to_string(), report)
            }
        };
        progress(&format!(
            "{:8} threads {split:5} {line}",
            backend.to_string()
        ));
        trials.push(report);

        best = match (best, trial) {
            (Some(Ok(best)), Ok(trial)) if trial.beats(&best) => Some(Ok(trial)),
            (Some(Err(_)), Ok(trial)) => Some(Ok(trial)),
            (best, trial) => best.or(Some(trial)),
        };
    }

    let best = best.context("there is no set-up to try")??;
    let mut report = json!(best);
    report["config"] = json!(best.config());
    report["trials"] = json!(trials);
    output.result(&report, best.text(manifest.timing.period()))
}
