//! A plan's file, and the order of its trials.

use std::collections::HashSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use tactus_drivers::clock::Stamp;
use tactus_models::with_nearest;

use crate::messages::{
    BundleSource, Command, Heartbeat, Seen, StartOptions, TrialTag, check_plan_name,
};

/// Each has a key.
pub const MAX_STAGES: usize = 20;
const MAX_TRIALS: usize = 2000;
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_NAME_BYTES: usize = 64;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    /// By default, the file's.
    #[serde(default)]
    pub name: String,
    task: Option<String>,
    instruction: Option<String>,
    #[serde(default)]
    stages: Vec<String>,
    time_limit_s: Option<f64>,
    /// Each round runs every policy once, from the same start.
    rounds: u32,
    #[serde(default)]
    seed: u64,
    #[serde(rename = "policy")]
    policies: Vec<Policy>,
    #[serde(default, rename = "start")]
    starts: Vec<Start>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    pub name: String,
    bundle: Option<PathBuf>,
    demo: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Start {
    pub name: String,
    /// How the operator is to set the scene.
    pub setup: Option<String>,
    instruction: Option<String>,
}

pub struct Trial<'a> {
    plan: &'a Plan,
    pub number: u32,
    round: u32,
    pub policy: &'a Policy,
    pub start: Option<&'a Start>,
}

fn check_names<'a>(kind: &str, names: impl Iterator<Item = &'a String>) -> Result<()> {
    let mut seen = HashSet::new();
    for name in names {
        ensure!(
            (1..=MAX_NAME_BYTES).contains(&name.len()),
            "the name of a {kind} must have 1 to {MAX_NAME_BYTES} bytes"
        );
        ensure!(seen.insert(name), "the {kind} `{name}` stands twice");
    }
    Ok(())
}

impl Policy {
    pub fn source(&self) -> Result<BundleSource> {
        match (&self.bundle, &self.demo) {
            (Some(folder), None) if folder.to_str().is_some() => {
                Ok(BundleSource::Bundle(folder.clone()))
            }
            (Some(folder), None) => bail!("{}: the path is not UTF-8", folder.display()),
            (None, Some(name)) => Ok(BundleSource::Demo(name.clone())),
            _ => bail!(
                "the policy `{}` needs either `bundle`, a folder, or `demo`, a built-in bundle's name",
                self.name
            ),
        }
    }
}

impl Plan {
    /// Paths in it are relative to its folder.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let (file, mut text) = (std::fs::File::open(path)?, String::new());
            file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)?;
            ensure!(
                text.len() as u64 <= MAX_FILE_BYTES,
                "a plan may have at most 1 MiB"
            );
            let mut plan: Self =
                toml::from_str(&text).map_err(|error| anyhow!(with_nearest(&error.to_string())))?;

            if plan.name.is_empty() {
                plan.name = path
                    .file_stem()
                    .unwrap_or_default()
                    .to_string_lossy()
                    .into();
            }
            let folder = std::path::absolute(path)?.with_file_name("");
            for bundle in plan
                .policies
                .iter_mut()
                .filter_map(|policy| policy.bundle.as_mut())
            {
                *bundle = folder.join(&bundle);
            }
            plan.check().map(|()| plan)
        };
        read().with_context(|| path.display().to_string())
    }

    fn check(&self) -> Result<()> {
        check_plan_name(&self.name).map_err(|problem| anyhow!("{problem} in the key `name`"))?;
        ensure!(
            (1..=MAX_TRIALS).contains(&self.trials()),
            "`rounds` times the number of [[policy]] must be from 1 to {MAX_TRIALS}"
        );
        ensure!(
            self.stages.len() <= MAX_STAGES,
            "there may be at most {MAX_STAGES} stages"
        );
        ensure!(
            self.time_limit_s.is_none_or(f64::is_finite),
            "time_limit_s must be finite"
        );
        check_names("stage", self.stages.iter())?;
        check_names("policy", self.policies.iter().map(|policy| &policy.name))?;
        check_names("start", self.starts.iter().map(|start| &start.name))?;
        self.policies()
            .try_for_each(|policy| policy.source().map(drop))?;

        // What the daemon would refuse is better found now than in the afternoon.
        for trial in (1..).map_while(|number| self.trial(number)) {
            let longest = StartOptions {
                bundle_hash: Some("0".repeat(64)),
                heartbeat: Some(Heartbeat {
                    id: u64::MAX,
                    timeout_s: 1.0,
                }),
                seen: Some(Seen {
                    boot: "0".repeat(16),
                    stops: u64::MAX,
                    at_ns: Stamp(i64::MAX),
                }),
                ..trial.start_options()
            };
            Command::parse("start", Command::Start(longest).payload().as_bytes())
                .map_err(|problem| anyhow!("trial {}: {problem}", trial.number))?;
        }
        Ok(())
    }

    pub fn policies(&self) -> impl Iterator<Item = &Policy> {
        self.policies.iter()
    }

    pub fn trials(&self) -> usize {
        self.rounds as usize * self.policies.len()
    }

    /// From 1. The starts take turns. So does the policy that goes first, from round to round and
    /// at each start, so that neither drift nor order favours one.
    pub fn trial(&self, number: u32) -> Option<Trial<'_>> {
        let index = (number as usize)
            .checked_sub(1)
            .filter(|index| *index < self.trials())?;
        let (round, turn) = (index / self.policies.len(), index % self.policies.len());
        let starts = self.starts.len().max(1);
        let (lap, start) = (round / starts, round % starts);
        Some(Trial {
            plan: self,
            number,
            round: round as u32 + 1,
            policy: &self.policies[(lap + start + turn) % self.policies.len()],
            start: self.starts.get(start),
        })
    }
}

impl Trial<'_> {
    pub fn start_options(&self) -> StartOptions {
        let plan = self.plan;
        StartOptions {
            seed: Some(plan.seed.wrapping_add((self.round - 1).into())),
            instruction: (self.start.and_then(|start| start.instruction.clone()))
                .or(plan.instruction.clone()),
            time_limit_s: plan.time_limit_s,
            trial: Some(Box::new(TrialTag {
                plan: plan.name.clone(),
                number: self.number,
                round: self.round,
                policy: self.policy.name.clone(),
                task: plan.task.clone(),
                start: self.start.map(|start| start.name.clone()),
                stages: plan.stages.clone(),
            })),
            ..StartOptions::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_policy_meets_every_start_and_goes_first_there_equally_often() {
        for (policies, starts) in
            (1..=3).flat_map(|policies| (1..=4).map(move |starts| (policies, starts)))
        {
            let tables =
                |kind, count| (0..count).map(move |name| format!("[[{kind}]]\nname = '{name}'\n"));
            let tables: String = tables("policy", policies)
                .chain(tables("start", starts))
                .collect();
            let plan: Plan =
                toml::from_str(&format!("rounds = {}\n{tables}", policies * starts)).unwrap();

            let trials: Vec<_> = (1..).map_while(|number| plan.trial(number)).collect();
            let mut seats = HashSet::new();
            for round in trials.chunks(policies) {
                for (turn, trial) in round.iter().enumerate() {
                    assert_eq!(trial.start_options().seed, round[0].start_options().seed);
                    assert_eq!(trial.start.unwrap().name, round[0].start.unwrap().name);
                    assert!(seats.insert((turn, &trial.policy.name, &trial.start.unwrap().name)));
                }
            }
            assert_eq!(seats.len(), policies * policies * starts);
        }
    }
}
