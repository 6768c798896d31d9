//! Runs a policy on a recording's observations. Replay, what-if and explain all go through this.
//!
//! It has no arm and no Zenoh session, so it cannot move anything.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tactus_models::{Bundle, Manifest, Policy};

use super::stepper::{Bookmark, PlanJob, Stepper};
use crate::control::End;
use crate::recording::{Header, Playback, PolicyHeader, Response, Snapshot, TickRecord};

/// Where chunks come from, and when.
#[derive(Clone, Copy, PartialEq)]
pub enum Plans {
    /// Each is computed again, and arrives on the tick at which it did.
    Recomputed,
    /// The recorded ones stand in, so the planner never runs.
    Recorded,
    /// Each is computed, and is ready for the next tick. This suits a bundle with other timing.
    Prompt,
}

pub struct Recompute<'a> {
    pub policy: &'a mut Policy,
    /// The latest plan that was started.
    pub plan: Option<PlanJob>,
    /// Why the last tick would have ended the episode. Its response is then unfinished.
    pub fault: Option<End>,
    plans: Plans,
    stepper: Stepper,
    in_flight: Option<PlanJob>,
    /// The ticks before this one were skipped.
    first: u32,
}

pub fn policy_of(header: &Header) -> Result<&PolicyHeader> {
    (header.policy.as_ref())
        .context("this is a demonstration: no policy ran, so there is nothing to recompute")
}

/// The bundle that ran an episode: one of those `given`, or else where the recording says.
pub fn bundle_of(playback: &Playback, given: &[PathBuf]) -> Result<Bundle> {
    let recorded = policy_of(playback.header())?;
    let wanted = format!(
        "the episode ran `{}` with hash {}",
        recorded.name, recorded.hash
    );
    let beside = [playback
        .path
        .parent()
        .unwrap_or(Path::new(""))
        .join(&recorded.bundle)];

    let mut others = Vec::new();
    for folder in if given.is_empty() { &beside } else { given } {
        let bundle = Bundle::open(folder)
            .with_context(|| format!("{wanted}; give its folder with --bundle"))?;
        if bundle.hash == recorded.hash {
            return Ok(bundle);
        }
        others.push(format!("{} has hash {}", folder.display(), bundle.hash));
    }
    bail!(
        "{wanted}, but {}; give the right one with --bundle",
        others.join(", and ")
    )
}

impl<'a> Recompute<'a> {
    pub fn begin(
        policy: &'a mut Policy,
        manifest: &Manifest,
        header: &Header,
        plans: Plans,
    ) -> Result<Self> {
        Ok(Self {
            stepper: Stepper::begin(&mut policy.observer, manifest, header)?,
            policy,
            plan: None,
            fault: None,
            plans,
            in_flight: None,
            first: 0,
        })
    }

    /// Skips to just after the last of these. Call it before any `tick`.
    pub fn seek(
        &mut self,
        playback: &mut Playback,
        snapshots: impl IntoIterator<Item = Snapshot<Bookmark>>,
    ) -> Result<()> {
        for Snapshot {
            memory,
            bookmark,
            rest,
        } in snapshots
        {
            self.stepper
                .resume(&mut self.policy.observer, &memory, bookmark)?;
            *playback = rest;
        }
        self.first = playback.ticks();
        Ok(())
    }

    /// Where only rounding could decide a merge on this tick, has it go the way that it went.
    pub fn follow_merges(&mut self, recorded: &Response) {
        for event in &recorded.consolidations {
            if let Some(merge) = event.merged {
                self.policy
                    .observer
                    .prefer_merge(&event.memory, merge.place);
            }
        }
    }

    pub fn tick(&mut self, recorded: &TickRecord) -> Result<Response, End> {
        let Policy {
            observer, planner, ..
        } = &mut *self.policy;
        let (plans, theirs) = (self.plans, &recorded.response.arrived);
        let mut run = |job: PlanJob| match theirs {
            Some(chunk) if plans == Plans::Recorded => Ok(chunk.clone()),
            _ => job.run(planner),
        };

        let arrived = match self
            .in_flight
            .take_if(|_| theirs.is_some() || plans == Plans::Prompt)
        {
            Some(job) => Some(run(job)?),
            // A plan from before the snapshot can only be taken as it was.
            None => theirs.clone().filter(|chunk| chunk.tick < self.first),
        };
        let mut ticked = self
            .stepper
            .tick(observer, &recorded.observation, arrived, |_| ());
        if let Ok(Some(job)) = &ticked.next {
            self.plan = Some(job.clone());
        }

        self.stepper.act_at_once(&mut ticked, run);
        self.fault = ticked.next.as_ref().err().cloned();
        self.in_flight = ticked.next.unwrap_or_default().or(self.in_flight.take());
        Ok(ticked.response)
    }
}
