//! One tick of a policy's episode. Live, lock-step and replay all run this and nothing else.

use anyhow::{Context, Result};
use tactus_models::{Bundle, Manifest, Observer, PlanInput, Planner, Runtime, noise};

use crate::control::budget::Pacing;
use crate::control::episode::{Chunk, Episode};
use crate::control::{Action, End};
use crate::recording::{Header, Observation, Platform, PolicyHeader, Response, Session};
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
    /// The commanded joints, as measured on this tick.
    origin: Vec<f64>,
}

impl PlanJob {
    pub fn run(&self, planner: &mut Planner) -> Result<Chunk, End> {
        let noise = noise(self.seed, self.step, planner.noise_len());
        Ok(Chunk {
            episode: self.episode,
            tick: self.tick,
            actions: (planner.plan(&self.input, &noise, &self.origin)).map_err(model_fault)?,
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
    let kept = session
        .map(|session| session.keep_bundle(bundle))
        .transpose()?;

    Ok(Header {
        action_names: manifest.action.names.clone(),
        policy: Some(PolicyHeader {
            name: manifest.name.clone(),
            hash: bundle.hash.clone(),
            bundle: kept.unwrap_or_default(),
            pacing,
            memory,
            platform: Platform::current(runtime),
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

pub struct Stepper {
    episode: Episode,
    id: u64,
    seed: u64,
    memory: bool,
    stride: u32,
    /// For each value that the policy reads, and each that it commands, its place among the
    /// rig's joints.
    state_order: Vec<usize>,
    action_order: Vec<usize>,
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

        Ok(Self {
            episode: Episode::new(header.episode, manifest.timing, policy.pacing),
            id: header.episode,
            seed: header.seed,
            memory: policy.memory,
            stride: manifest.timing.stride,
            state_order: order(&manifest.state.names)?,
            action_order: order(&manifest.action.names)?,
        })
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
            arrived: arrived.filter(|chunk| self.episode.deliver(chunk)),
            ..Response::default()
        };
        let next = self.respond(observer, observation, &mut response, send);
        Ticked { response, next }
    }

    fn respond(
        &mut self,
        observer: &mut Observer,
        observation: &Observation,
        response: &mut Response,
        send: impl FnOnce(&[Action]),
    ) -> Result<Option<PlanJob>, End> {
        let tick = self.episode.tick();
        let step = self.episode.step()?;
        if !step.actions.is_empty() {
            send(&step.actions);
        }
        response.proposed = step.actions.first().cloned();
        response.sent = step.actions;
        response.plan_late_by = step.plan_late_by;

        response.waited = step.number.is_none();
        let Some(number) = step.number else {
            return Ok(None);
        };

        let images: Vec<_> = observation
            .pictures
            .iter()
            .map(|picture| &picture.rgb)
            .collect();
        let measured = |order: &[usize]| -> Vec<_> {
            (order
                .iter()
                .map(|&joint| observation.joints.measured[joint]))
            .collect()
        };
        if step.observe {
            if !self.memory {
                observer.reset();
            }
            response.consolidations = (observer.encode(&images, &measured(&self.state_order)))
                .and_then(|()| observer.remember(tick))
                .map_err(model_fault)?;
            response.features = observer.features();
        }

        response.memory = ((number + 1).is_multiple_of(SNAPSHOT_EVERY)).then(|| {
            let since = (number + 1 - SNAPSHOT_EVERY).div_ceil(self.stride);
            observer.snapshot(since as usize)
        });
        Ok(step.plan.then(|| PlanJob {
            episode: self.id,
            tick,
            seed: self.seed,
            step: number,
            input: observer.plan_input(&images),
            origin: measured(&self.action_order),
        }))
    }
}
