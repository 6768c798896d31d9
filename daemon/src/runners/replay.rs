//! The replay runner: recomputes a recorded episode from its inputs, and compares.
//!
//! It has no arm and no Zenoh session, so it cannot move anything.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use mcap::McapError;
use serde::Serialize;
use tactus_models::{
    Backend, Bundle, FEATURE_TOLERANCE, Manifest, Policy, Runtime, Threads, largest_difference,
};

use super::stepper::{PlanJob, Stepper};
use crate::control::End;
use crate::messages::Outcome;
use crate::recording::{Platform, Reader, RecordedTick, Response};

#[derive(Debug, Serialize)]
pub struct Replay {
    /// Ticks that were recomputed.
    pub ticks: u32,
    pub first_divergence: Option<u32>,
    /// What differed on that tick.
    pub difference: Option<String>,
    /// For actions and commands. It is 0 on the platform that made the recording, unless that is a GPU.
    pub tolerance: f64,
    /// Why the recording could not be followed to the episode's end.
    pub incomplete: Option<String>,
    /// The file is not merely cut short, as by a kill: it has a gap or is corrupt.
    pub damaged: bool,
    pub outcome: Option<Outcome>,
}

struct Recompute {
    policy: Policy,
    stepper: Stepper,
    job: Option<PlanJob>,
}

impl Recompute {
    /// Of the recorded outputs, this reads only whether a plan arrived, and which way a near-tie
    /// in a merge went.
    fn tick(&mut self, recorded: &RecordedTick) -> Result<Response, End> {
        let job = self.job.take_if(|_| recorded.response.arrived.is_some());
        let arrived = job
            .map(|job| job.run(&mut self.policy.planner))
            .transpose()?;

        let observer = &mut self.policy.observer;
        for event in &recorded.response.consolidations {
            if let Some(merge) = event.merged {
                observer.prefer_merge(&event.memory, merge.place);
            }
        }
        let ticked = self
            .stepper
            .tick(observer, &recorded.observation, arrived, |_| ());
        // A fault leaves the response unfinished, just as it did in the recording.
        self.job = ticked.next.unwrap_or_default().or(self.job.take());
        Ok(ticked.response)
    }
}

/// The differences that rounding explains.
#[derive(Clone, Copy, Default)]
struct Tolerance {
    features: f64,
    actions: f64,
}

impl Tolerance {
    /// In reduced precision, each of the two runs may lie its bound away from f32.
    fn elsewhere(manifest: &Manifest) -> Self {
        let bounds = manifest
            .reduction
            .iter()
            .flat_map(|reduction| &reduction.bound);
        Self {
            features: manifest.feature_tolerance().into(),
            actions: bounds.fold(FEATURE_TOLERANCE.into(), |most, bound| {
                most.max(2.0 * bound)
            }),
        }
    }
}

/// The back end that ran an episode, if a policy ran and this release knows it.
pub fn recorded_backend(file: &Path) -> Result<Option<Backend>> {
    let policy = Reader::open(file)?.header.policy;
    Ok(policy.and_then(|policy| policy.platform.backend.parse().ok()))
}

fn compare(ours: &Response, recorded: &Response, tolerance: Tolerance) -> Option<String> {
    let chunk =
        |response: &Response| (response.arrived.as_ref()).map(|chunk| chunk.actions.concat());
    let memory = |response: &Response| response.memory.clone().unwrap_or_default();
    let banks = |response: &Response| -> Vec<_> {
        (response.consolidations.iter().cloned())
            .map(|event| [event.long, event.short, event.summarised, event.dropped])
            .collect()
    };
    if banks(ours) != banks(recorded) {
        return Some("the consolidations cover other ticks".into());
    }

    [
        (
            "the features",
            tolerance.features,
            largest_difference(&ours.features, &recorded.features),
        ),
        (
            "the memory's values",
            tolerance.features,
            largest_difference(&memory(ours), &memory(recorded)),
        ),
        (
            "the actions of the plan that arrived",
            tolerance.actions,
            largest_difference(
                &chunk(ours).unwrap_or_default(),
                &chunk(recorded).unwrap_or_default(),
            ),
        ),
        (
            "the joint commands",
            tolerance.actions,
            largest_difference(&ours.sent.concat(), &recorded.sent.concat()),
        ),
    ]
    .into_iter()
    .find(|(_, tolerance, difference)| difference > tolerance)
    .map(|(what, _, difference)| format!("{what} differ by {difference:.2e}"))
}

pub fn replay(runtime: &Runtime, file: &Path, bundle: Option<&Path>) -> Result<Replay> {
    let mut reader = Reader::open(file)?;
    let header = reader.header.clone();
    let recorded = (header.policy.as_ref())
        .context("this is a demonstration: no policy ran, so there is nothing to recompute")?;

    let wanted = format!(
        "the episode ran `{}` with hash {}",
        recorded.name, recorded.hash
    );
    let beside = file.parent().unwrap_or(file).join(&recorded.bundle);
    let bundle = Bundle::open(bundle.unwrap_or(&beside))
        .with_context(|| format!("{wanted}; give its folder with --bundle"))?;
    ensure!(
        bundle.hash == recorded.hash,
        "{wanted}, but this bundle has hash {}; give the right one with --bundle",
        bundle.hash
    );

    let mut policy = Policy::load(runtime, &bundle, Threads::default())?;
    let mut recompute = Recompute {
        stepper: Stepper::begin(&mut policy.observer, &bundle.manifest, &header)?,
        policy,
        job: None,
    };

    // A GPU's libraries choose their algorithms as they load.
    let tolerance =
        match recorded.platform == Platform::current(runtime) && !runtime.backend().is_gpu() {
            true => Tolerance::default(),
            false => Tolerance::elsewhere(&bundle.manifest),
        };
    let mut report = Replay {
        ticks: 0,
        first_divergence: None,
        difference: None,
        tolerance: tolerance.actions,
        incomplete: None,
        damaged: false,
        outcome: None,
    };

    let cut_short = |tick| format!("the file is cut short before tick {tick}");
    report.incomplete = loop {
        let next = report.ticks;
        let tick = match (reader.next_tick(), &reader.outcome) {
            (Ok(Some(tick)), _) if tick.tick == next => tick,
            (Ok(None), Some(outcome)) if outcome.ticks == next => break None,
            (Ok(None), None) => break Some(cut_short(next)),
            (Err(error), _) if matches!(error.downcast_ref(), Some(McapError::UnexpectedEof)) => {
                break Some(cut_short(next));
            }
            (other, _) => {
                report.damaged = true;
                break Some(match other {
                    Ok(_) => format!("tick {next} is missing, and memory cannot cross a gap"),
                    Err(error) => format!("the file is corrupt at tick {next}: {error}"),
                });
            }
        };

        report.ticks += 1;
        report.difference = match recompute.tick(&tick) {
            Ok(ours) => compare(&ours, &tick.response, tolerance),
            Err(end) => Some(format!("the episode would have ended: {}", end.reason())),
        };
        if report.difference.is_some() {
            report.first_divergence = Some(tick.tick);
            break None;
        }
    };

    report.outcome = reader.outcome;
    Ok(report)
}
