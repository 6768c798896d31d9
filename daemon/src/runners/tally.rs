//! Adds an episode's ticks up to its outcome.

use tactus_drivers::sim::Verdict;

use crate::control::End;
use crate::messages::{Figures, Outcome};
use crate::recording::{Header, TickRecord};
use crate::timings::Timings;

pub(super) struct Tally {
    outcome: Outcome,
    period: f64,
    lateness: Timings,
    tick: Timings,
    plan: Timings,
}

/// The end that a simulated task has come to, if it has.
pub(super) fn decided(verdict: &Verdict) -> Option<End> {
    let reason = verdict.result?.err().unwrap_or("the task is done");
    Some(End::Finished(reason.into()))
}

impl Tally {
    pub fn new(header: &Header) -> Self {
        Self {
            outcome: Outcome {
                episode: header.episode,
                seed: header.seed,
                ..Outcome::default()
            },
            period: header.period(),
            lateness: Timings::default(),
            tick: Timings::default(),
            plan: Timings::default(),
        }
    }

    pub fn ticks(&self) -> u32 {
        self.outcome.ticks
    }

    /// The ticks that count towards `max_steps`: those that did not just wait for a plan.
    pub fn steps(&self) -> u32 {
        self.outcome.ticks - self.outcome.waited_ticks
    }

    pub fn add(&mut self, record: &TickRecord) {
        let reused = record
            .observation
            .pictures
            .iter()
            .filter(|picture| picture.reused);
        self.outcome.ticks += 1;
        self.outcome.waited_ticks += u32::from(record.response.waited);
        self.outcome.overruns += u32::from(record.times.lateness > self.period);
        self.outcome.late_plans += u32::from(record.response.plan_late_by == 1);
        self.outcome.reused_frames += reused.count() as u32;
        self.outcome.limited_ticks += u32::from(record.observation.joints.limited);

        self.lateness.record(record.times.lateness);
        self.tick.record(record.times.tick);
        if record.response.arrived.is_some() {
            self.plan.record(record.times.plan);
        }
    }

    /// The summaries take too long for every tick.
    pub fn show_in(&self, figures: &mut Figures, summarise: bool) {
        figures.overruns = self.outcome.overruns;
        figures.late_plans = self.outcome.late_plans;
        figures.reused_frames = self.outcome.reused_frames;
        figures.limited_ticks = self.outcome.limited_ticks;
        if summarise {
            figures.tick_lateness = self.lateness.summary();
            figures.tick_time = self.tick.summary();
            figures.plan_time = self.plan.summary();
        }
    }

    /// A task that is still undecided when the episode reaches `max_steps` has failed.
    pub fn finish(self, end: &End, verdict: Option<Verdict>, max_steps: u32) -> Outcome {
        let timed_out = (self.steps() == max_steps).then_some(false);
        Outcome {
            success: verdict.and_then(|v| v.result.map(|result| result.is_ok()).or(timed_out)),
            stage: verdict.map(|verdict| verdict.stage.into()),
            waited_s: verdict.and_then(|verdict| verdict.waited_s),
            reason: end.reason().into(),
            fault: matches!(end, End::Fault(_)),
            lateness: self.lateness.summary(),
            tick: self.tick.summary(),
            plan: self.plan.summary(),
            ..self.outcome
        }
    }
}
