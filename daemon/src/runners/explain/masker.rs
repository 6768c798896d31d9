//! Plans again after masked histories. A history is cut into cells, and masks are whole cells.
//!
//! A masked step shows memory what came just after the span. So time passes as it did, and every
//! observation is a real one; only what happened in the span is gone.

use std::ops::Range;

use anyhow::Result;
use tactus_models::{Ledger, Manifest, Observer, Policy};

use super::history::History;
use crate::control::Action;

/// This much before the plan is never masked. It tells how the arm moves now and what it has just
/// done, which every plan depends on, and would crowd out what the policy had to remember.
pub const PRESENT_S: f64 = 2.0;

/// It works with any copy of the policy that has been given the episode's instruction.
pub(super) struct Masker<'a> {
    pub history: History,
    scales: &'a [f64],
    /// The first step of each cell, and then the first that is not masked.
    edges: Vec<usize>,
    /// The unmasked memory at the end of each cell, each with its own cache rows only.
    snapshots: Vec<(Vec<f32>, Ledger)>,
    unmasked: Vec<Action>,
}

/// What a mask does to the plan.
pub(super) struct Effect {
    /// Each joint's largest change.
    pub changes: Vec<f64>,
    /// Of them all, in normalised units.
    pub size: f64,
}

impl<'a> Masker<'a> {
    /// It leaves the policy as it was at the plan.
    pub fn new(
        history: History,
        policy: &mut Policy,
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
            scales: &manifest.action.scale,
            snapshots: Vec::new(),
            unmasked: Vec::new(),
        };

        let observer = &mut policy.observer;
        observer.reset();
        for cell in 0..cells {
            let first = masker.edges[cell];
            masker.show(observer, first..masker.edges[cell + 1], None)?;
            masker
                .snapshots
                .push((observer.snapshot(first)?, observer.ledger()));
        }
        masker.unmasked = masker.plan_after(policy, past)?;
        Ok(masker)
    }

    pub fn cells(&self) -> usize {
        self.snapshots.len()
    }

    pub fn ticks(&self, cells: &Range<usize>) -> [u32; 2] {
        let [first, after] =
            [cells.start, cells.end].map(|edge| self.history.steps[self.edges[edge]].0);
        [first, after - 1]
    }

    pub fn effect(&self, policy: &mut Policy, cells: &Range<usize>) -> Result<Effect> {
        policy.observer.reset();
        for (snapshot, ledger) in &self.snapshots[..cells.start] {
            policy.observer.restore(snapshot, ledger)?;
        }
        let after = self.edges[cells.end];
        self.show(
            &mut policy.observer,
            self.edges[cells.start]..after,
            Some(after),
        )?;

        let masked = self.plan_after(policy, after)?;
        let change = |joint: usize| {
            (masked.iter().zip(&self.unmasked))
                .map(|(a, b)| (a[joint] - b[joint]).abs())
                .fold(0.0, f64::max)
        };
        let changes: Vec<_> = (0..self.scales.len()).map(change).collect();
        let squares =
            (changes.iter().zip(self.scales)).map(|(change, scale)| (change / scale).powi(2));
        Ok(Effect {
            size: squares.sum::<f64>().sqrt(),
            changes,
        })
    }

    /// Has memory take these steps, each on its own observation or all on that of one step.
    fn show(
        &self,
        observer: &mut Observer,
        steps: Range<usize>,
        instead: Option<usize>,
    ) -> Result<()> {
        for step in steps {
            observer.recall(&self.history.steps[instead.unwrap_or(step)].1);
            observer.remember(self.history.steps[step].0)?;
        }
        Ok(())
    }

    fn plan_after(&self, policy: &mut Policy, first_step: usize) -> Result<Vec<Action>> {
        self.show(
            &mut policy.observer,
            first_step..self.history.steps.len(),
            None,
        )?;
        let mut plan = self.history.plan.clone();
        plan.refresh(&policy.observer);
        Ok(plan.run(&mut policy.planner)?.actions)
    }
}
