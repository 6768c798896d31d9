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
use crate::control::{Action, End};
use crate::messages::Outcome;
use crate::recording::{Platform, Reader, RecordedTick, Response};

#[derive(Debug, Serialize)]
pub struct Replay {
    /// Ticks that were recomputed.
    pub ticks: u32,
    pub first_divergence: Option<u32>,
    /// What differed on that tick.
    pub difference: Option<String>,
    /// The widest for any joint. It is 0 on the platform that made the recording, unless that is a GPU.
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
        let mut ticked = self
            .stepper
            .tick(observer, &recorded.observation, arrived, |_| ());
        self.stepper
            .act_at_once(&mut self.policy.planner, &mut ticked);
        // A fault leaves the response unfinished, just as it did in the recording.
        self.job = ticked.next.unwrap_or_default().or(self.job.take());
        Ok(ticked.response)
    }
}

/// The differences that rounding explains.
pub struct Tolerance {
    features: f64,
    /// For each joint of an action.
    actions: Vec<f64>,
}

impl Tolerance {
    pub fn new(manifest: &Manifest, exact: bool) -> Self {
        let alike = |tolerance: f32| vec![tolerance.into(); manifest.action.names.len()];
        Self {
            features: if exact {
                0.0
            } else {
                manifest.feature_tolerance().into()
            },
            actions: match &manifest.reduction {
                _ if exact => alike(0.0),
                None => alike(FEATURE_TOLERANCE),
                // Each of the two runs may lie its bound away from f32.
                Some(reduction) => reduction.bound.iter().map(|bound| 2.0 * bound).collect(),
            },
        }
    }

    /// The difference in the first joint that is beyond its tolerance.
    fn exceeded(&self, ours: &[Action], recorded: &[Action]) -> Option<f64> {
        self.actions
            .iter()
            .enumerate()
            .find_map(|(joint, tolerance)| {
                let [ours, recorded] = [ours, recorded].map(|actions| -> Vec<_> {
                    actions
                        .iter()
                        .filter_map(|action| action.get(joint).copied())
                        .collect()
                });
                Some(largest_difference(&ours, &recorded)).filter(|gap| gap > tolerance)
            })
    }
}

/// The back end that ran an episode, if a policy ran and this release knows it.
pub fn recorded_backend(file: &Path) -> Result<Option<Backend>> {
    let policy = Reader::open(file)?.header.policy;
    Ok(policy.and_then(|policy| policy.platform.backend.parse().ok()))
}

/// What differs between two responses, by more than rounding explains.
pub fn compare(ours: &Response, recorded: &Response, tolerance: &Tolerance) -> Option<String> {
    let chunk = |response: &Response| {
        (response.arrived.as_ref()).map_or(Vec::new(), |chunk| chunk.actions.clone())
    };
    let memory = |response: &Response| response.memory.clone().unwrap_or_default();
    let banks = |response: &Response| -> Vec<_> {
        (response.consolidations.iter().cloned())
            .map(|event| [event.long, event.short, event.summarised, event.dropped])
            .collect()
    };
    if banks(ours) != banks(recorded) {
        return Some("the consolidations cover other ticks".into());
    }

    let values = |ours: &[f32], recorded: &[f32]| {
        Some(largest_difference(ours, recorded)).filter(|gap| *gap > tolerance.features)
    };
    [
        ("the features", values(&ours.features, &recorded.features)),
        (
            "the memory's values",
            values(&memory(ours), &memory(recorded)),
        ),
        (
            "the actions of the plan that arrived",
            tolerance.exceeded(&chunk(ours), &chunk(recorded)),
        ),
        (
            "the joint commands",
            tolerance.exceeded(&ours.sent, &recorded.sent),
        ),
    ]
    .into_iter()
    .find_map(|(what, difference)| Some(format!("{what} differ by {:.2e}", difference?)))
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

    let mut policy = crate::verified::load(runtime, &bundle, Threads::default())?;
    let mut recompute = Recompute {
        stepper: Stepper::begin(&mut policy.observer, &bundle.manifest, &header)?,
        policy,
        job: None,
    };

    // A GPU's libraries choose their algorithms as they load.
    let exact = recorded.platform == Platform::current(runtime) && !runtime.backend().is_gpu();
    let tolerance = Tolerance::new(&bundle.manifest, exact);
    let mut report = Replay {
        ticks: 0,
        first_divergence: None,
        difference: None,
        tolerance: tolerance.actions.iter().copied().fold(0.0, f64::max),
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
            Ok(ours) => compare(&ours, &tick.response, &tolerance),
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
