//! A policy for outside simulators, in lock-step. It has no arm and no Zenoh session.

mod conversation;
mod socket;
pub mod wire;

pub use socket::serve;

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use crossbeam::channel::{Receiver, Sender, unbounded};
use tactus_models::{ActionKind, Bundle, CameraSpec, Manifest, Policy, Runtime};

use crate::control::budget::Pacing;
use crate::messages::Outcome;
use crate::recording::{Header, PolicyHeader, Session, Space};
use crate::runners::served::Served;

/// A client that has just reconnected may be ahead of the end of its last episode.
const POLICY_PATIENCE: Duration = Duration::from_secs(5);

pub struct Settings {
    /// For episodes that bring none. Each adds its index.
    pub seed: u64,
    /// Turn changes into positions, as on an arm.
    pub positions: bool,
    /// By the bundle's camera, where the simulator has another name for it.
    pub image_names: BTreeMap<String, String>,
    pub budget_gb: f64,
}

pub struct Server {
    manifest: Manifest,
    header: Header,
    action_kind: ActionKind,
    image_names: BTreeMap<String, String>,
    seed: u64,
    /// The policies that no episode has. Each holds one episode's memory.
    free: (Sender<Box<Policy>>, Receiver<Box<Policy>>),
    session: Session,
    space: Space,
    /// The number of the last episode that began.
    episodes: Mutex<u64>,
    finished: Mutex<Vec<Result<Outcome>>>,
    report: fn(&Outcome),
}

impl Settings {
    /// Whether actions leave as the model gives them. A relative one would mean nothing to the
    /// simulator, which does not know the step that it was planned at.
    fn passes_through(&self, manifest: &Manifest) -> bool {
        match manifest.action.kind() {
            ActionKind::Absolute => true,
            ActionKind::Relative => false,
            ActionKind::Delta | ActionKind::Velocity => !self.positions,
        }
    }

    pub fn check(&self, manifest: &Manifest) -> Result<()> {
        let cameras: Vec<_> = manifest.cameras.iter().map(|camera| &camera.name).collect();
        for name in self.image_names.keys() {
            ensure!(
                cameras.contains(&name),
                "--camera: the bundle has no camera `{name}`, only {cameras:?}"
            );
        }
        for name in &manifest.action.names {
            ensure!(
                self.passes_through(manifest) || manifest.state.names.contains(name),
                "the action `{name}` cannot become a position: the bundle's state has no such value"
            );
        }
        Ok(())
    }
}

impl Server {
    /// `report` is told of each episode as it ends.
    pub fn new(
        (bundle, runtime, policies): (&Bundle, &Runtime, Vec<Policy>),
        session: Session,
        settings: Settings,
        report: fn(&Outcome),
    ) -> Result<Self> {
        let manifest = bundle.manifest.clone();
        let raw_actions = settings.passes_through(&manifest);
        let policy = PolicyHeader {
            raw_actions,
            ..PolicyHeader::new(bundle, runtime, Some(&session), Pacing::AT_ONCE)?
        };

        let free = unbounded();
        for policy in policies {
            free.0.send(Box::new(policy)).ok();
        }
        Ok(Self {
            header: Header::without_rig(&manifest, policy),
            action_kind: match raw_actions {
                true => manifest.action.kind(),
                false => ActionKind::Absolute,
            },
            space: Space::new(session.shelf(), ("--budget-gb", settings.budget_gb)),
            image_names: settings.image_names,
            seed: settings.seed,
            episodes: Mutex::default(),
            finished: Mutex::default(),
            manifest,
            free,
            session,
            report,
        })
    }

    /// What the simulator calls this camera.
    fn image_name<'a>(&'a self, camera: &'a CameraSpec) -> &'a String {
        self.image_names.get(&camera.name).unwrap_or(&camera.name)
    }

    /// `index` is the episode's among those of its task.
    fn begin(
        &self,
        seed: Option<u64>,
        index: Option<u64>,
        instruction: Option<&str>,
    ) -> Result<(Served, Box<Policy>)> {
        self.space.refresh(false);
        self.space.check().map_err(anyhow::Error::msg)?;
        let mut policy = (self.free.1.recv_timeout(POLICY_PATIENCE).ok())
            .context("other clients are in their episodes; serve with more --clients")?;

        let mut last = self.episodes.lock().unwrap_or_else(PoisonError::into_inner);
        let seed = seed.unwrap_or(self.seed.wrapping_add(index.unwrap_or(*last)));
        // Another server may record into the same folder.
        let mut number = *last + 1;
        while self.session.episode_path(number).exists() {
            number += 1;
        }
        let header = Header {
            instruction: instruction.map(str::to_owned),
            ..self.header.for_episode(number, seed)
        };
        let mut begin = || {
            policy.observer.settle().and(policy.planner.settle())?;
            let path = self.session.episode_path(header.episode);
            Served::begin(&mut policy, &self.manifest, header.clone(), path)
        };
        match begin() {
            Ok(episode) => {
                *last = number;
                Ok((episode, policy))
            }
            Err(error) => {
                self.free.0.send(policy).ok();
                Err(error)
            }
        }
    }

    fn finish(&self, outcome: Result<Outcome>, policy: Box<Policy>) {
        match &outcome {
            Ok(outcome) => {
                let file = outcome.recording.iter().flat_map(|file| file.metadata());
                self.space.add(file.map(|file| file.len()).sum());
                (self.report)(outcome);
            }
            Err(error) => tracing::error!("a recording is incomplete: {error:#}"),
        }
        (self.finished.lock().unwrap_or_else(PoisonError::into_inner)).push(outcome);
        self.free.0.send(policy).ok();
    }

    /// How each episode so far went, or why its recording is incomplete.
    pub fn take_outcomes(&self) -> Vec<Result<Outcome>> {
        std::mem::take(&mut self.finished.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
