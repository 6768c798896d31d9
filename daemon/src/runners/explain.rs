//! Which earlier moments a plan depended on: masks spans of its history, and plans again with the
//! same noise.
//!
//! A masked step shows memory what came just after the span. So time passes as it did, and every
//! observation is a real one; only what happened in the span is gone. A cue is often in view for a
//! while, and masking a part of it then changes nothing, so spans of many lengths are tried.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use tactus_models::{Coverage, Encoded, Ledger, Manifest, Merge, Policy};

use super::recompute::{Plans, Recompute, policy_of};
use super::stepper::PlanJob;
use crate::control::Action;
use crate::recording::Playback;

/// This much before the plan is never masked. It tells how the arm moves now, and is no memory.
const PRESENT_S: f64 = 1.0;
const RANKED: usize = 5;
/// Of the first span's score. A span below it is not listed.
const LISTED_FROM: f64 = 0.1;
/// A span that touches one with a higher score joins it, if it has this much of that score.
const JOINS_FROM: f64 = 0.25;
/// Spans of over half the history count only if no shorter one has this much of their effect.
const SUFFICES_FROM: f64 = 0.2;
/// A joined span is at most one of so many parts of the history.
const JOINED_PARTS: usize = 4;
/// In normalised units, where actions span about 2.
const ROUNDING: f64 = 1e-4;

/// What masking some ticks does to the plan.
#[derive(Serialize)]
pub struct Moment {
    pub ticks: [u32; 2],
    /// Against the first span's, which is 1.
    pub score: f64,
    /// The joint that changes most for its scale, and its largest change.
    pub joint: String,
    pub change: f64,
    pub unit: String,
}

#[derive(Serialize)]
pub struct Tried {
    pub ticks: [u32; 2],
    /// Of the plan's change, in normalised units.
    pub size: f64,
}

#[derive(Serialize)]
pub struct Merged {
    pub tick: u32,
    pub memory: String,
    #[serde(flatten)]
    pub merge: Merge,
}

#[derive(Serialize)]
pub struct Explanation {
    pub open_loop: bool,
    pub plan_tick: u32,
    /// The last tick that could be masked.
    pub masked_up_to: Option<u32>,
    pub tried: Vec<Tried>,
    /// They do not overlap.
    pub ranking: Vec<Moment>,
    /// Just after the plan's tick.
    pub banks: Vec<Coverage>,
    pub merges: Vec<Merged>,
}

/// All that memory was shown up to a plan.
struct History {
    plan: PlanJob,
    steps: Vec<(u32, Encoded)>,
    merges: Vec<Merged>,
}

/// Plans again after masked histories. A history is cut into cells, and masks are whole cells.
struct Masker<'a> {
    history: History,
    policy: &'a mut Policy,
    scales: &'a [f64],
    /// The first step of each cell, and then the first that is not masked.
    edges: Vec<usize>,
    /// The unmasked memory at the end of each cell, each with its own cache rows only.
    snapshots: Vec<(Vec<f32>, Ledger)>,
    unmasked: Vec<Action>,
}

impl History {
    /// Only the encoder and the memory run: the recorded chunks stand in for the planner.
    fn gather(
        playback: &mut Playback,
        manifest: &Manifest,
        policy: &mut Policy,
        tick: u32,
    ) -> Result<Self> {
        let mut recompute = Recompute::begin(policy, manifest, playback.header(), Plans::Recorded)?;
        let (mut steps, mut merges) = (Vec::new(), Vec::new());
        for recorded in playback.by_ref().take(tick as usize + 1) {
            recompute.follow_merges(&recorded.response);
            let (response, tick) = (recompute.tick(&recorded)?, recorded.tick);
            if !response.features.is_empty() {
                steps.push((tick, recompute.policy.observer.encoded()));
            }
            merges.extend((response.consolidations.into_iter()).filter_map(|event| {
                Some(Merged {
                    tick,
                    merge: event.merged?,
                    memory: event.memory,
                })
            }));
        }
        playback.check_reached(tick.saturating_add(1))?;

        let plan = recompute
            .plan
            .with_context(|| format!("no plan was made up to tick {tick}"))?;
        steps.retain(|(tick, _)| *tick <= plan.tick);
        merges.retain(|merged| merged.tick <= plan.tick);
        Ok(Self {
            plan,
            steps,
            merges,
        })
    }
}

impl<'a> Masker<'a> {
    fn new(
        history: History,
        policy: &'a mut Policy,
        manifest: &'a Manifest,
        cells: usize,
    ) -> Result<Self> {
        let present = f64::from(history.plan.tick) - PRESENT_S * manifest.timing.rate_hz;
        let past = history
            .steps
            .partition_point(|(tick, _)| f64::from(*tick) <= present);
        let cells = cells.min(past);
        let mut masker = Self {
            edges: (0..=cells).map(|cell| cell * past / cells.max(1)).collect(),
            history,
            policy,
            scales: &manifest.action.scale,
            snapshots: Vec::new(),
            unmasked: Vec::new(),
        };

        masker.policy.observer.reset();
        for cell in 0..cells {
            let first = masker.edges[cell];
            masker.show(first..masker.edges[cell + 1], None)?;
            let observer = &masker.policy.observer;
            masker
                .snapshots
                .push((observer.snapshot(first)?, observer.ledger()));
        }
        masker.unmasked = masker.plan_after(past)?;
        Ok(masker)
    }

    /// Has memory take these steps, each on its own observation or all on that of one step.
    fn show(&mut self, steps: Range<usize>, instead: Option<usize>) -> Result<()> {
        for step in steps {
            self.policy
                .observer
                .recall(&self.history.steps[instead.unwrap_or(step)].1);
            self.policy.observer.remember(self.history.steps[step].0)?;
        }
        Ok(())
    }

    fn plan_after(&mut self, first_step: usize) -> Result<Vec<Action>> {
        self.show(first_step..self.history.steps.len(), None)?;
        self.history.plan.refresh(&self.policy.observer);
        Ok(self.history.plan.run(&mut self.policy.planner)?.actions)
    }

    /// Each joint's largest change, with these cells masked.
    fn changes(&mut self, cells: &Range<usize>) -> Result<Vec<f64>> {
        self.policy.observer.reset();
        for (snapshot, ledger) in &self.snapshots[..cells.start] {
            self.policy.observer.restore(snapshot, ledger)?;
        }
        let after = self.edges[cells.end];
        self.show(self.edges[cells.start]..after, Some(after))?;

        let masked = self.plan_after(after)?;
        let change = |joint: usize| {
            (masked.iter().zip(&self.unmasked))
                .map(|(a, b)| (a[joint] - b[joint]).abs())
                .fold(0.0, f64::max)
        };
        Ok((0..self.scales.len()).map(change).collect())
    }

    fn size(&mut self, cells: &Range<usize>) -> Result<f64> {
        let changes = self.changes(cells)?;
        let squares = changes
            .iter()
            .zip(self.scales)
            .map(|(change, scale)| (change / scale).powi(2));
        Ok(squares.sum::<f64>().sqrt())
    }

    fn ticks(&self, cells: &Range<usize>) -> [u32; 2] {
        let [first, after] =
            [cells.start, cells.end].map(|edge| self.history.steps[self.edges[edge]].0);
        [first, after - 1]
    }
}

/// Of 1, 2, 3, 4, 6, 8, 12 ... cells. Those of one length overlap by about half.
fn spans(cells: usize) -> Vec<Range<usize>> {
    let lengths =
        (1..=cells).filter(|length| [1, 3].contains(&(length >> length.trailing_zeros())));
    let of_length = |length: usize| {
        (0..=cells - length)
            .step_by((length / 2).max(1))
            .map(move |first| first..first + length)
    };
    lengths.flat_map(of_length).collect()
}

/// The best spans that do not overlap. An event may straddle two, so short neighbours are joined.
fn rank(mut scored: Vec<(Range<usize>, f64)>, cells: usize) -> Vec<(Range<usize>, f64)> {
    // Masking most of a history tells little, unless nothing less changes the plan.
    let largest = |short: bool| {
        let sizes = scored
            .iter()
            .filter(|(span, _)| (2 * span.len() <= cells) == short);
        sizes.map(|(_, size)| *size).fold(0.0, f64::max)
    };
    if largest(true) >= SUFFICES_FROM * largest(false) {
        scored.retain(|(span, _)| 2 * span.len() <= cells);
    }
    // Of two spans that change the plan alike, the shorter says more.
    for (span, size) in &mut scored {
        *size /= (span.len() as f64).sqrt();
    }

    scored.sort_by(|a, b| b.1.total_cmp(&a.1));
    let least = scored.first().map_or(0.0, |(_, best)| best * LISTED_FROM);
    let mut apart: Vec<(Range<usize>, f64)> = Vec::new();
    for (span, score) in scored.into_iter().filter(|(_, score)| *score > least) {
        if (apart.iter()).all(|(known, _)| known.end <= span.start || span.end <= known.start) {
            apart.push((span, score));
        }
    }

    let mut ranking = Vec::new();
    while ranking.len() < RANKED && !apart.is_empty() {
        let (mut span, score) = apart.remove(0);
        while let Some(place) = apart.iter().position(|(other, theirs)| {
            (other.end == span.start || span.end == other.start)
                && *theirs >= JOINS_FROM * score
                && span.len() + other.len() <= cells / JOINED_PARTS
        }) {
            let (other, _) = apart.remove(place);
            span = span.start.min(other.start)..span.end.max(other.end);
        }
        ranking.push((span, score));
    }
    ranking
}

/// Explains the latest plan that was made at or before `tick`. `progress` is told
/// how many spans have been tried, and of how many.
pub fn explain(
    playback: &mut Playback,
    (manifest, policy): (&Manifest, &mut Policy),
    tick: u32,
    cells: usize,
    progress: impl Fn(usize, usize),
) -> Result<Explanation> {
    ensure!(
        policy_of(playback.header())?.memory,
        "this episode ran with memory off, so a plan depended on its own tick alone"
    );
    let history = History::gather(playback, manifest, policy, tick)?;
    let mut masker = Masker::new(history, policy, manifest, cells)?;
    let (banks, cells) = (
        masker.policy.observer.ledger().banks,
        masker.snapshots.len(),
    );

    let (spans, mut tried) = (spans(cells), Vec::new());
    for span in &spans {
        tried.push(Tried {
            ticks: masker.ticks(span),
            size: masker.size(span)?,
        });
        progress(tried.len(), spans.len());
    }
    let ranking = rank(
        spans
            .into_iter()
            .zip(tried.iter().map(|span| span.size))
            .filter(|(_, size)| *size > ROUNDING)
            .collect(),
        cells,
    );
    let moments = ranking.iter().map(|(span, score)| {
        let (changes, action) = (masker.changes(span)?, &manifest.action);
        let scaled = |joint: &usize| (changes[*joint] / action.scale[*joint]).abs();
        let joint = (0..changes.len())
            .max_by(|a, b| scaled(a).total_cmp(&scaled(b)))
            .unwrap_or(0);
        Ok(Moment {
            ticks: masker.ticks(span),
            score: score / ranking[0].1,
            joint: action.names[joint].clone(),
            change: changes[joint],
            unit: action.units[joint].clone(),
        })
    });

    Ok(Explanation {
        ranking: moments.collect::<Result<_>>()?,
        open_loop: true,
        plan_tick: masker.history.plan.tick,
        masked_up_to: (cells > 0).then(|| masker.ticks(&(0..cells))[1]),
        tried,
        banks,
        merges: masker.history.merges,
    })
}
