//! One tick of a policy's episode. Every runner runs this and nothing else.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tactus_models::{Bundle, Ledger, Manifest, Observer, PlanInput, Planner, Runtime, noise};

use crate::control::budget::{Cadence, Pacing};
use crate::control::episode::{Chunk, Episode};
use crate::control::shortfall::Shortfall;
use crate::control::{Action, End};
use crate::recording::{Header, Observation, PolicyHeader, Response, Session};
use crate::rig::Rig;

/// Steps between the snapshots of memory in a recording.
const SNAPSHOT_EVERY: u32 = 150;

/// All that the planner needs for one plan.
#[derive(Clone, Debug)]
pub struct PlanJob {
    pub episode: u64,
    pub tick: u32,
    seed: u64,
    /// The policy's step, which unlike the tick does not depend on how long an arm waited.
    step: u32,
    input: PlanInput,
    /// What actions that are changes count from. Without it, they stay changes.
    origin: Option<Vec<f64>>,
}

impl PlanJob {
    /// The same plan, from what the observer now remembers.
    pub fn refresh(&mut self, observer: &Observer) {
        self.input.refresh(observer);
    }

    pub fn run(&self, planner: &mut Planner) -> Result<Chunk, End> {
        let noise = noise(self.seed, self.step, planner.noise_len());
        let actions = match &self.origin {
            Some(origin) => planner.plan(&self.input, &noise, origin),
            None => planner.sample(&self.input, &noise),
        };
        Ok(Chunk {
            episode: self.episode,
            tick: self.tick,
            actions: actions.map_err(model_fault)?,
        })
    }
}

pub fn model_fault(error: tactus_models::Error) -> End {
    End::Fault(format!("the model failed: {error}"))
}

/// The header for this bundle's episodes on this rig.
pub fn policy_header(
    rig: &Rig,
    bundle: &Bundle,
    runtime: &Runtime,
    session: Option<&Session>,
    pacing: Pacing,
    memory: bool,
) -> Result<Header> {
    let manifest = &bundle.manifest;
    Ok(Header {
        action_names: manifest.action.names.clone(),
        policy: Some(PolicyHeader {
            memory,
            ..PolicyHeader::new(bundle, runtime, session, pacing)?
        }),
        ..Header::new(rig, manifest.timing.rate_hz, &manifest.cameras)
    })
}

/// What a tick leads to.
pub struct Ticked {
    pub response: Response,
    /// The plan to start, or the fault that ends the episode. The response is recorded either way.
    pub next: Result<Option<PlanJob>, End>,
}

/// What a replay needs, beside a snapshot of memory, to go on from the tick after it.
#[derive(Clone, Serialize, Deserialize)]
struct Progress {
    episode: Episode,
    /// What the last tick asked for, which is due at this tick's instant.
    last_action: Option<Action>,
    /// By place in an action.
    shortfalls: Vec<(usize, Shortfall)>,
}

#[derive(Deserialize)]
pub struct Bookmark {
    control: Progress,
    memory: Ledger,
}

pub struct Stepper {
    progress: Progress,
    id: u64,
    seed: u64,
    memory: bool,
    stride: u32,
    /// For each value that the policy reads, and each that it commands, its place among the
    /// header's joints.
    state_order: Vec<usize>,
    /// `None` if actions stay as the bundle defines them.
    action_order: Option<Vec<usize>>,
    at_once: bool,
    period: f64,
    /// The next plan, while the one before it is still in flight.
    due: Option<PlanJob>,
}

impl Stepper {
    /// Memory, instruction, chunks and noise all start afresh here, together.
    pub fn begin(observer: &mut Observer, manifest: &Manifest, header: &Header) -> Result<Self> {
        let policy = header
            .policy
            .as_ref()
            .context("the episode has no policy")?;
        let place = |name: &String| {
            (header.joints.iter().position(|joint| joint.name == *name))
                .with_context(|| format!("the robot has no joint `{name}`"))
        };
        let order = |names: &[String]| names.iter().map(place).collect::<Result<_>>();
        observer.begin(header.instruction.as_deref())?;

        // After a wait, actions count from the held one, so the servo sees all that is withheld.
        let watched = policy.pacing.cadence == Cadence::Beat && !header.dry_run;
        let shortfalls = header.joints.iter().filter_map(|joint| {
            let place = manifest
                .action
                .names
                .iter()
                .position(|name| *name == joint.name)?;
            let shortfall = Shortfall::new(&joint.name, joint.tolerances?);
            (watched && manifest.action.counts_from_joint(&joint.name))
                .then_some((place, shortfall))
        });

        Ok(Self {
            period: header.period(),
            due: None,
            progress: Progress {
                episode: Episode::new(header.episode, manifest.timing, policy.pacing),
                last_action: None,
                shortfalls: shortfalls.collect(),
            },
            id: header.episode,
            seed: header.seed,
            memory: policy.memory,
            stride: manifest.timing.stride,
            state_order: order(&manifest.state.names)?,
            action_order: ((!policy.raw_actions).then(|| order(&manifest.action.names)))
                .transpose()?,
            at_once: policy.pacing == Pacing::AT_ONCE,
        })
    }

    /// Goes on to just after a snapshot. Every earlier one must have been given, in order.
    pub fn resume(
        &mut self,
        observer: &mut Observer,
        snapshot: &[f32],
        bookmark: Bookmark,
    ) -> Result<()> {
        if self.memory {
            observer.restore(snapshot, &bookmark.memory)?;
        }
        self.progress = bookmark.control;
        Ok(())
    }

    /// Runs the next tick. `send` gets its actions before the model runs: they come from an
    /// earlier plan, so the arm need not wait.
    pub fn tick(
        &mut self,
        observer: &mut Observer,
        observation: &Observation,
        arrived: Option<Chunk>,
        send: impl FnOnce(&[Action]),
    ) -> Ticked {
        let mut response = Response {
            arrived: arrived.filter(|chunk| self.progress.episode.deliver(chunk)),
            ..Response::default()
        };
        let next = self.respond(observer, observation, &mut response, send);
        if response.memory.is_some() {
            response.bookmark =
                Some(json!({"control": self.progress, "memory": observer.ledger()}));
        }
        Ticked { response, next }
    }

    /// With no delay, runs the plan that a tick has asked for, and has that same tick follow it.
    /// With any other, it does nothing.
    pub fn act_at_once(
        &mut self,
        ticked: &mut Ticked,
        plan: impl FnOnce(PlanJob) -> Result<Chunk, End>,
    ) {
        let due = ticked.next.as_mut().ok().filter(|_| self.at_once);
        let Some(job) = due.and_then(Option::take) else {
            return;
        };

        let response = &mut ticked.response;
        let actions = plan(job).and_then(|chunk| {
            self.progress
                .episode
                .adopt_at_once(response.arrived.insert(chunk))
        });
        response.sent = actions.clone().unwrap_or_default();
        response.proposed = response.sent.first().cloned();
        self.progress.last_action.clone_from(&response.proposed);
        if let Some(bookmark) = &mut response.bookmark {
            bookmark["control"] = json!(self.progress);
        }
        ticked.next = actions.map(|_| None);
    }

    fn respond(
        &mut self,
        observer: &mut Observer,
        observation: &Observation,
        response: &mut Response,
        send: impl FnOnce(&[Action]),
    ) -> Result<Option<PlanJob>, End> {
        let tick = self.progress.episode.tick();
        let step = self.progress.episode.step()?;
        if !step.actions.is_empty() {
            send(&step.actions);
        }
        response.proposed = step.actions.first().cloned();
        response.sent = step.actions;
        response.plan_late_by = step.plan_late_by;
        response.waited = step.holding;
        let was_due = std::mem::replace(&mut self.progress.last_action, response.proposed.clone());
        let Some(number) = step.number else {
            return Ok(None);
        };

        let joints = &observation.joints;
        let images: Vec<_> = (observation.pictures.iter().map(|picture| &picture.rgb)).collect();
        let measured = |order: &[usize]| -> Vec<_> {
            order.iter().map(|&joint| joints.measured[joint]).collect()
        };
        if step.observe {
            if !self.memory {
                observer.reset();
            }
            response.consolidations = (observer.encode(&images, &measured(&self.state_order)))
                .and_then(|()| observer.remember(tick))
                .map_err(model_fault)?;
            response.features = observer.features();
            response.activity = observer.activity().map_err(model_fault)?;
        }
        if (number + 1).is_multiple_of(SNAPSHOT_EVERY) {
            let since = (number + 1 - SNAPSHOT_EVERY).div_ceil(self.stride);
            response.memory = Some(observer.snapshot(since as usize).map_err(model_fault)?);
        }

        if step.plan_from_here {
            // An arm that waits will stand at the action that it holds, though it is not there yet.
            let held = response.proposed.clone().filter(|_| step.holding);
            self.due = Some(PlanJob {
                episode: self.id,
                tick,
                seed: self.seed,
                step: number,
                input: observer.plan_input(&images),
                origin: (self.action_order.as_ref())
                    .map(|order| held.unwrap_or_else(|| measured(order))),
            });
        }
        if step.plan
            && let (Some(action), Some(order)) = (was_due, &self.action_order)
        {
            for (place, shortfall) in &mut self.progress.shortfalls {
                let gap = action[*place] - joints.commanded[order[*place]];
                shortfall.add(gap, f64::from(tick) * self.period)?;
            }
        }
        Ok(self.due.take_if(|_| step.plan))
    }
}
