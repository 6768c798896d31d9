//! The replay runner: recomputes a recorded episode from its inputs, and compares.

use std::ops::RangeInclusive;

use anyhow::Result;
use crossbeam::channel::Receiver;
use serde::Serialize;
use tactus_models::{Manifest, Policy, Runtime, Timing};

use super::comparison::{Tolerance, compare};
use super::recompute::{Plans, Recompute, policy_of};
use super::stepper::Bookmark;
use crate::control::End;
use crate::control::budget::Pacing;
use crate::control::episode::Episode;
use crate::messages::Outcome;
use crate::recording::{Flaw, Playback, Snapshot, TickRecord, snapshots};

#[derive(Debug, Default, Serialize)]
pub struct Replay {
    /// The first tick that was recomputed. Memory before it came from a snapshot.
    pub first_tick: u32,
    /// Ticks that were recomputed.
    pub ticks: u32,
    pub first_divergence: Option<u32>,
    /// What differed on that tick.
    pub difference: Option<String>,
    /// The widest for any joint. It is 0 on the platform that made the recording, unless that is a GPU.
    pub tolerance: f64,
    /// Why the recording could not be followed as far as was asked.
    pub incomplete: Option<String>,
    /// The file is not merely cut short, as by a kill: it has a gap or is corrupt.
    pub damaged: bool,
    pub outcome: Option<Outcome>,
    /// The last tick that was recomputed, as it was recorded.
    #[serde(skip)]
    pub last: Option<TickRecord>,
    /// Memory has taken a step, so the observer has features.
    #[serde(skip)]
    pub observed: bool,
}

impl Replay {
    /// Why it fails as a test, if it does.
    pub fn failure(&self) -> Option<String> {
        match self.first_divergence.zip(self.difference.as_ref()) {
            Some((tick, difference)) => Some(format!(
                "tick {tick} is the first that differs: {difference}"
            )),
            None => self
                .incomplete
                .clone()
                .filter(|_| self.damaged || self.ticks == 0),
        }
    }
}

/// `differs` runs one tick, and says what is not as it was recorded.
fn check(
    playback: &mut Playback,
    ticks: &RangeInclusive<u32>,
    mut differs: impl FnMut(&TickRecord) -> Result<Option<String>, End>,
) -> Result<Replay> {
    let mut report = Replay {
        first_tick: playback.ticks(),
        ..Replay::default()
    };
    while report.difference.is_none()
        && playback.ticks() <= *ticks.end()
        && let Some(tick) = playback.next()
    {
        report.ticks += 1;
        report.observed |= !tick.response.features.is_empty();
        report.difference = differs(&tick)
            .unwrap_or_else(|end| Some(format!("the episode would have ended: {}", end.reason())));
        report.first_divergence = report.difference.as_ref().map(|_| tick.tick);
        report.last = Some(tick);
    }

    report.incomplete = playback.flaw().map(Flaw::to_string);
    report.damaged = playback.flaw().is_some_and(Flaw::is_damage);
    report.outcome = playback.outcome().cloned();

    if *ticks.start() > 0 && report.difference.is_none() {
        playback.check_reached(ticks.start().saturating_add(1))?;
    }
    Ok(report)
}

/// Some ticks to recompute, and the snapshots that lead to them.
pub struct Seek {
    ticks: RangeInclusive<u32>,
    snapshots: Option<Receiver<Snapshot<Bookmark>>>,
}

impl Seek {
    /// Call it before the policy is loaded, and the snapshots are read by then.
    pub fn begin(playback: &Playback, timing: Timing, ticks: RangeInclusive<u32>) -> Result<Self> {
        // Early enough that the plan behind the first tick's action is computed too.
        let before = ticks.start().checked_sub(timing.horizon);
        let snapshots = before
            .map(|before| snapshots(playback, before))
            .transpose()?;
        Ok(Self { ticks, snapshots })
    }
}

/// Recomputes at least these ticks, and leaves the policy as it was after the last.
pub fn replay(
    playback: &mut Playback,
    (runtime, manifest, policy): (&Runtime, &Manifest, &mut Policy),
    Seek { ticks, snapshots }: Seek,
) -> Result<Replay> {
    let header = playback.header();
    let tolerance = Tolerance::between(&policy_of(header)?.platform, runtime, manifest);
    let mut recompute = Recompute::begin(policy, manifest, header, Plans::Recomputed)?;
    recompute.seek(playback, snapshots.into_iter().flatten())?;

    let report = check(playback, &ticks, |tick| {
        recompute.follow_merges(&tick.response);
        Ok(compare(&recompute.tick(tick)?, &tick.response, &tolerance))
    })?;
    Ok(Replay {
        tolerance: tolerance.widest(),
        ..report
    })
}

/// Gives the control core the recorded chunks, and compares what it does with them.
pub fn replay_control(
    playback: &mut Playback,
    timing: Timing,
    ticks: &RangeInclusive<u32>,
) -> Result<Replay> {
    let header = playback.header();
    let pacing = policy_of(header)?.pacing;
    let mut episode = Episode::new(header.episode, timing, pacing);

    check(playback, ticks, |tick| {
        let (recorded, at_once) = (&tick.response, pacing == Pacing::AT_ONCE);
        let chunk = recorded.arrived.as_ref();
        let mut expected = chunk.is_none_or(|chunk| at_once || episode.deliver(chunk));
        // On the tick of a fault, the response is unfinished.
        let mut step = episode.step().unwrap_or_default();
        if let Some(chunk) = chunk.filter(|_| at_once) {
            expected = step.plan && chunk.tick == tick.tick;
            step.actions = episode.adopt_at_once(chunk).unwrap_or_default();
        }

        let differences = [
            (!expected, "a chunk arrived that no plan had asked for"),
            (
                step.actions != recorded.sent,
                "the joint commands are not those of the recorded chunks",
            ),
            (
                step.plan_late_by != recorded.plan_late_by,
                "the plan is late by another number of ticks",
            ),
            (
                !step.observe && !recorded.features.is_empty(),
                "memory took a step that was not due",
            ),
        ];
        Ok(differences
            .into_iter()
            .find_map(|(differs, what)| differs.then(|| what.into())))
    })
}
