//! A live episode: waits for each tick's instant and observation, and runs the tick.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use tactus_drivers::clock::{self, Stamp};
use tactus_drivers::sim::Verdict;
use tactus_models::{Manifest, Observer};

use super::control_loop::Parts;
use super::planner::PlannerLink;
use crate::config::{Inject, Stall};
use crate::control::End;
use crate::control::beat::Beat;
use crate::control::episode::check_length;
use crate::messages::ros::JointTrajectory;
use crate::messages::{Outcome, ServoState};
use crate::recording::{Header, Take, TickRecord, TickTimes};
use crate::runners::stepper::{Stepper, Ticked};
use crate::runners::tally::{Tally, decided};

/// The policy, as the tick thread holds it.
pub struct Brain {
    pub manifest: Manifest,
    pub observer: Observer,
    pub planner: PlannerLink,
    pub inject: Inject,
    pub camera_stall: Arc<AtomicU16>,
}

pub struct Running {
    header: Header,
    stepper: Stepper,
    /// From when the arms were engaged and any scene was set.
    ready_at: Stamp,
    /// `None` until the main camera has a frame from after that.
    beat: Option<Beat>,
    verdict: Option<Verdict>,
    tally: Tally,
    take: Take,
    /// What is amiss, for the status.
    pub trouble: Option<String>,
}

impl Brain {
    fn provoke_faults(&self, tick: u32) {
        let camera = Stall::on(self.inject.camera_stall, tick);
        self.camera_stall
            .fetch_max(camera.as_millis() as u16, Ordering::Relaxed);
        std::thread::sleep(Stall::on(self.inject.tick_stall, tick));
    }
}

impl Running {
    pub fn begin(parts: &mut Parts, seed: u64) -> Result<Self, String> {
        let header = parts.header.for_episode(parts.status.episode + 1, seed);
        let stepper = Stepper::begin(&mut parts.brain.observer, &parts.brain.manifest, &header)
            .map_err(|error| error.to_string())?;

        if let Some(referee) = &mut parts.referee {
            referee.set_scene(header.episode, seed);
        }
        parts.status.episode = header.episode;
        parts.status.tick = 0;
        parts.status.stage = None;

        Ok(Self {
            stepper,
            ready_at: clock::now(),
            beat: None,
            verdict: None,
            tally: Tally::new(&header),
            take: parts.recorder.begin(header.clone()),
            trouble: None,
            header,
        })
    }

    /// When the next tick is due, once that is known.
    pub fn due(&self) -> Option<Stamp> {
        self.beat.map(|beat| beat.instant(self.tally.ticks()))
    }

    /// Runs the next tick if its time and its observation have come, and says whether it did.
    pub fn advance(&mut self, parts: &mut Parts, now: Stamp) -> Result<bool, End> {
        let ruling =
            (parts.referee.as_mut()).and_then(|referee| referee.ruling(self.header.episode));
        self.verdict = ruling.map(|ruling| ruling.verdict);
        parts.status.stage = self.verdict.map(|verdict| verdict.stage.into());
        self.verdict
            .as_ref()
            .and_then(decided)
            .map_or(Ok(()), Err)?;

        if self.beat.is_none() {
            parts.senses.check_cameras(now).map_err(End::Fault)?;
            let arms = parts.senses.arms(now).map_err(End::Fault)?;
            let engaged = parts.outlet.dry_run || arms.iter().all(|report| report.engaged);
            let set_at = ruling.map(|ruling| ruling.set_at);
            if !engaged || set_at.is_some() != parts.referee.is_some() {
                self.ready_at = now;
            }
            let start = parts
                .senses
                .lock_phase(self.ready_at.max(set_at.unwrap_or_default()));
            let period = self.header.period();
            self.beat = start.map(|start| Beat { start, period });
        }

        match self.beat {
            Some(beat) if Some(now) >= self.due() => self.tick(parts, beat, now),
            _ => Ok(false),
        }
    }

    fn tick(&mut self, parts: &mut Parts, beat: Beat, now: Stamp) -> Result<bool, End> {
        let (tick, episode) = (self.tally.ticks(), self.header.episode);
        let instant = beat.instant(tick);
        check_length(tick, parts.brain.manifest.timing.max_steps)?;
        beat.check_backlog(tick, now)?;
        let Some(observation) = parts.senses.observe(instant, now)? else {
            return Ok(false);
        };

        let brain = &mut parts.brain;
        let (arrived, plan_time) = brain.planner.try_receive(episode)?.unzip();
        let mut command_dropped = false;
        let send = |actions: &[_]| {
            let names = &self.header.action_names;
            let trajectory = JointTrajectory::new(instant, beat.period, names, actions);
            command_dropped = !parts.outlet.try_send(episode, trajectory);
        };
        let Ticked { response, next } =
            self.stepper
                .tick(&mut brain.observer, &observation, arrived, send);
        let health = next.map(|job| job.into_iter().for_each(|job| brain.planner.try_send(job)));
        brain.provoke_faults(tick);

        let record = TickRecord {
            tick,
            observation,
            response,
            command_dropped,
            times: TickTimes {
                lateness: now.since(instant),
                tick: clock::now().since(now),
                plan: plan_time.unwrap_or_default(),
            },
        };
        self.trouble = match record.response.plan_late_by {
            0 => None,
            ticks => Some(format!("the plan in flight is late by {ticks} ticks")),
        };

        let status = &mut parts.status;
        status.tick = tick + 1;
        status.tick_ms = record.times.tick * 1e3;
        status.plan_ms = plan_time.map_or(status.plan_ms, |seconds| seconds * 1e3);
        status.limited = record.observation.joints.limited;

        self.tally.add(&record);
        self.take.try_record(record);
        health.map(|()| true)
    }

    pub fn finish(self, end: &End, max_steps: u32, last_states: Vec<ServoState>) -> Outcome {
        let mut outcome = Outcome {
            last_states,
            ..self.tally.finish(end, self.verdict, max_steps)
        };
        self.take.finish(&mut outcome);
        outcome
    }
}
