//! Loads a plan's bundles into the daemon, and sees to it that a policy's name keeps its meaning.

use std::collections::HashMap;

use anyhow::{Result, ensure};

use super::{Plan, Policy, Trial};
use crate::bus::Client;
use crate::messages::{Command, Heartbeat, Seen, StartOptions, Status};
use crate::recording::{Standing, Synopsis};

/// Each policy's hash, once the daemon has loaded its bundle.
#[derive(Clone, Default)]
pub struct Bundles(HashMap<String, String>);

impl Bundles {
    pub fn is_loaded(&self, policy: &Policy, status: &Status) -> bool {
        self.0.get(&policy.name) == Some(&status.bundle_hash)
    }

    async fn load(
        &mut self,
        client: &Client,
        policy: &Policy,
        episodes: &[Synopsis],
    ) -> Result<()> {
        if self.is_loaded(policy, &client.status().await?) {
            return Ok(());
        }
        let (name, source) = (&policy.name, policy.source()?);
        let hash = client
            .send(Command::Load(source.clone()))
            .await?
            .bundle_hash;

        for earlier in episodes
            .iter()
            .filter(|episode| episode.policy == *name && episode.result != Standing::Void)
        {
            let theirs = earlier.bundle_hash.as_deref().unwrap_or_default();
            ensure!(
                theirs == hash,
                "{source} has the hash {hash}, but `{name}` had {theirs} in {}; put that bundle back, or give the plan a new `name`",
                earlier.title()
            );
        }
        self.0.insert(name.clone(), hash);
        Ok(())
    }

    /// Leaves the trial's bundle in use. Any that is yet untried goes first, so that none is
    /// refused in the afternoon.
    pub async fn prepare(
        &mut self,
        client: &Client,
        (plan, trial): (&Plan, &Trial<'_>),
        episodes: &[Synopsis],
    ) -> Result<()> {
        for policy in plan.policies() {
            if policy.name != trial.policy.name && !self.0.contains_key(&policy.name) {
                self.load(client, policy, episodes).await?;
            }
        }
        self.load(client, trial.policy, episodes).await
    }

    /// The daemon refuses it unless the trial's bundle is the one in use.
    pub fn start(&self, trial: &Trial<'_>, heartbeat: Heartbeat, seen: Seen) -> StartOptions {
        StartOptions {
            seen: Some(seen),
            heartbeat: Some(heartbeat),
            bundle_hash: Some(self.0.get(&trial.policy.name).cloned().unwrap_or_default()),
            ..trial.start_options()
        }
    }
}
