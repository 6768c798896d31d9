//! An evaluation's plan, and how far it has come. The daemon's recordings are its only state.

mod bundles;
mod plan;

pub use bundles::Bundles;
pub use plan::{MAX_STAGES, Plan, Policy, Trial};

use std::collections::HashMap;

use anyhow::{Result, ensure};

use crate::messages::Verdict;
use crate::recording::{Standing, Synopsis};

/// What is to be done next.
pub enum Next<'a> {
    /// An episode that has run, and has no label.
    Label(&'a Synopsis),
    Run(Trial<'a>),
    Report,
}

impl Plan {
    /// Refuses to go on from episodes that this plan would not have led to.
    fn check_begun(&self, episode: &Synopsis, number: u32) -> Result<()> {
        let planned = self.trial(number).map(|trial| trial.start_options());
        let same = planned.is_none_or(|planned| {
            planned.trial.as_deref() == episode.trial.as_ref()
                && planned.seed == Some(episode.seed)
                && (planned.instruction.is_none() || planned.instruction == episode.instruction)
        });
        ensure!(
            same,
            "the plan has changed since {}; undo that, or give it a new `name`. Only `rounds`, \
             `time_limit_s` and `setup` may change",
            episode.title()
        );
        Ok(())
    }

    /// Each policy's name, successes and counted trials.
    pub fn tally(&self, episodes: &[Synopsis]) -> Vec<(&str, usize, usize)> {
        let tally = self.policies().map(|policy| {
            let own = || {
                episodes
                    .iter()
                    .filter(|episode| episode.policy == policy.name && episode.result.is_counted())
            };
            let successes = own().filter(|episode| episode.result == Standing::Success);
            (policy.name.as_str(), successes.count(), own().count())
        });
        tally.collect()
    }

    /// A trial is done once one of its episodes is labelled a success or a failure.
    pub fn next<'a>(&'a self, episodes: &'a [Synopsis]) -> Result<Next<'a>> {
        let mut done = HashMap::new();
        for episode in episodes {
            let Some(tag) = &episode.trial else {
                continue;
            };
            self.check_begun(episode, tag.number)?;
            match episode.labels.last() {
                None => return Ok(Next::Label(episode)),
                Some(label) => *done.entry(tag.number).or_default() |= label.label != Verdict::Void,
            }
        }
        let open = (1..).find(|number| done.get(number) != Some(&true));
        Ok(open
            .and_then(|number| self.trial(number))
            .map_or(Next::Report, Next::Run))
    }
}
