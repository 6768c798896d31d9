//! A policy made ready for a rig: checked, timed on this machine, and with its planner's thread.

use std::time::Instant;

use anyhow::Result;
use tactus_models::{Bundle, Manifest, Observer, Policy, Runtime, Timing};

use super::planner::{self, PlannerLink};
use crate::control::budget::{Measured, Pacing, choose_delay};
use crate::messages::Status;
use crate::recording::{Header, Session};
use crate::rig::Rig;
use crate::runners::measure::{Stages, measure};
use crate::runners::stepper::policy_header;

/// The tick thread encodes an instruction while idle, and meanwhile reports queue up.
const LONGEST_INSTRUCT_S: f64 = 2.0;

/// A policy that this rig and this machine can run.
pub struct Fitted {
    pub bundle: Bundle,
    policy: Policy,
    pacing: Pacing,
}

/// The policy, as the tick thread holds it.
pub struct Brain {
    pub manifest: Manifest,
    /// What every episode's header starts from.
    pub header: Header,
    pub observer: Observer,
    pub planner: PlannerLink,
}

/// Loads a bundle, unless its joints, cameras or language do not suit the rig.
pub fn load_for(rig: &Rig, bundle: &Bundle, runtime: &Runtime) -> Result<Policy> {
    let config = &rig.config;
    rig.check_bundle(&bundle.manifest)?;
    let mut policy = crate::verified::load(runtime, bundle, config.threads())
        .map_err(|error| config.error("policy", error.to_string()))?;

    if let Some(instruction) = &config.policy.instruction {
        (policy.observer.begin(Some(instruction)))
            .map_err(|error| config.error("policy.instruction", error.to_string()))?;
    }
    Ok(policy)
}

pub fn fit_pacing(rig: &Rig, timing: &Timing, stages: &Stages) -> Result<Pacing> {
    let instruct = stages.instruct.quantile(1.0);
    if instruct > LONGEST_INSTRUCT_S {
        let problem = format!(
            "encoding an instruction takes {instruct:.1} s, and may take {LONGEST_INSTRUCT_S} s; \
             use a smaller text encoder, or more policy.tick_threads"
        );
        return Err(rig.config.error("policy", problem).into());
    }

    let measured = Measured::from(stages);
    let cadence = rig.cadence(timing)?;
    let delay_ticks = choose_delay(timing, cadence, measured, rig.config.policy.delay_ticks)
        .map_err(|problem| rig.config.error("policy", problem))?;

    Ok(Pacing {
        cadence,
        delay_ticks,
    })
}

impl Fitted {
    pub fn new(rig: &Rig, bundle: Bundle, runtime: &Runtime) -> Result<Self> {
        let manifest = &bundle.manifest;
        let mut policy = load_for(rig, &bundle, runtime)?;

        let (timing, began) = (&manifest.timing, Instant::now());
        let stages = measure(&mut policy, manifest, 0, |ticks| {
            ticks < 5 || (ticks < 50 * timing.execute && began.elapsed().as_secs_f64() < 1.0)
        })?;

        Ok(Self {
            pacing: fit_pacing(rig, timing, &stages)?,
            bundle,
            policy,
        })
    }

    pub fn wake(self, rig: &Rig, runtime: &Runtime, session: &Session) -> Result<Brain> {
        Ok(Brain {
            header: policy_header(rig, &self.bundle, runtime, Some(session), self.pacing, true)?,
            planner: planner::spawn(self.policy.planner, rig.config.sim.inject)?,
            observer: self.policy.observer,
            manifest: self.bundle.manifest,
        })
    }
}

impl Brain {
    pub fn show_in(&self, status: &mut Status) {
        status.rate_hz = self.header.rate_hz;
        status.cameras.clone_from(&self.header.cameras);
        status.precision = self.manifest.precision();
        status.reads_language = self.manifest.reads_language();
        if let Some(policy) = &self.header.policy {
            status.policy.clone_from(&policy.name);
            status.bundle_hash.clone_from(&policy.hash);
            status.pacing = policy.pacing;
        }
    }
}
