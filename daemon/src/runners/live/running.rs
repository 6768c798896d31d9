//! A live episode: waits for each tick's instant and observation, and runs the tick.

use std::path::PathBuf;

use tactus_drivers::clock::{self, Stamp};
use tactus_drivers::sim::Verdict;

use super::control_loop::Parts;
use super::random;
use crate::config::Stall;
use crate::control::End;
use crate::control::beat::Beat;
use crate::control::episode::check_length;
use crate::messages::ros::JointTrajectory;
use crate::messages::{Figures, Outcome, ServoState, StartOptions};
use crate::recording::{Header, Take, TickRecord, TickTimes};
use crate::runners::stepper::{Stepper, Ticked};
use crate::runners::tally::{Tally, decided};

pub struct Running {
    header: Header,
    stepper: Stepper,
    /// From when the arms were engaged and any scene was set.
    ready_at: Stamp,
    /// `None` until the main camera has a frame from after that.
    beat: Option<Beat>,
    time_limit_s: f64,
    verdict: Option<Verdict>,
    tally: Tally,
    take: Take,
    /// What is amiss, for the status.
    pub trouble: Option<String>,
}

fn provoke_faults(parts: &Parts, tick: u32) {
    let inject = &parts.rig.config.sim.inject;
    parts
        .senses
        .stall_main_camera(Stall::on(inject.camera_stall, tick));
    std::thread::sleep(Stall::on(inject.tick_stall, tick));
    inject.panic.inspect(|panic| panic.provoke(tick));
}

impl Running {
    /// Makes the policy ready for an episode, which takes a while if it encodes an instruction.
    pub fn prepare(parts: &mut Parts, options: StartOptions) -> Result<(Header, Stepper), String> {
        // Short enough to type, and exact in any JSON reader.
        let seed = options.seed.unwrap_or_else(|| random() % 1_000_000);
        let brain = &mut parts.brain;
        let in_use = &parts.status.bundle_hash;
        if let Some(wanted) = options.bundle_hash.filter(|wanted| wanted != in_use) {
            return Err(format!(
                "the bundle in use has the hash {in_use}, not {wanted}; load that one first"
            ));
        }
        let mut header = brain.header.for_episode(parts.status.episode + 1, seed);
        header.instruction = options.instruction.or(header.instruction);
        header.trial = options.trial.map(|trial| *trial);
        if let (Some(task), Some(instruction)) = (header.task, &header.instruction) {
            task.check_instruction(instruction)?;
        }

        let stepper = Stepper::begin(&mut brain.observer, &brain.manifest, &header)
            .map_err(|error| error.to_string())?;
        Ok((header, stepper))
    }

    pub fn begin(
        parts: &mut Parts,
        (header, stepper): (Header, Stepper),
        time_limit_s: Option<f64>,
        recording: Option<PathBuf>,
    ) -> Self {
        if let Some(referee) = &mut parts.referee {
            referee.set_scene(&header);
        }
        parts.status.episode = header.episode;
        parts.status.tick = 0;
        parts.status.stage = None;
        parts.status.figures = Figures::default();
        parts.status.instruction.clone_from(&header.instruction);

        Self {
            stepper,
            ready_at: clock::now(),
            beat: None,
            time_limit_s: time_limit_s.unwrap_or(f64::INFINITY),
            verdict: None,
            tally: Tally::new(&header),
            take: parts.recorder.begin(header.clone(), recording),
            trouble: None,
            header,
        }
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
        check_length(self.tally.steps(), parts.brain.manifest.timing.max_steps)?;
        if f64::from(tick) / self.header.rate_hz >= self.time_limit_s {
            if let Some(verdict) = &mut self.verdict {
                verdict.result = Some(Err("out of time"));
            }
            return Err(End::Finished(format!(
                "reached the time limit, {} s",
                self.time_limit_s
            )));
        }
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
        provoke_faults(parts, tick);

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
        status.figures.lateness_ms = record.times.lateness * 1e3;
        status.tick_ms = record.times.tick * 1e3;
        status.plan_ms = plan_time.map_or(status.plan_ms, |seconds| seconds * 1e3);
        status.limited = record.observation.joints.limited;

        self.tally.add(&record);
        health.and(self.take.try_record(record)).map(|()| true)
    }

    pub fn show_in(&self, figures: &mut Figures, summarise: bool) {
        self.tally.show_in(figures, summarise);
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
