//! All that memory was shown up to a plan, encoded once.

use anyhow::{Context, Result};
use tactus_models::{Encoded, Manifest, Policy};

use super::Merged;
use crate::recording::Playback;
use crate::runners::recompute::{Plans, Recompute};
use crate::runners::stepper::PlanJob;

pub(super) struct History {
    pub plan: PlanJob,
    /// Each with its tick.
    pub steps: Vec<(u32, Encoded)>,
    pub merges: Vec<Merged>,
}

impl History {
    /// Only the encoder and the memory run: the recorded chunks stand in for the planner.
    pub fn gather(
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
