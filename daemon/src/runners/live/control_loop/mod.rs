//! The tick thread: turns what happens into the supervisor's events, and carries out its verdicts.
//!
//! It never calls Zenoh, writes a file or logs. Everything leaves through queues.

mod commands;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crossbeam::channel::{Receiver, Select};
use tactus_drivers::clock::{self, Stamp};
use tokio::sync::mpsc;

use super::brain::Brain;
use super::homing::GoingHome;
use super::link::holder::RoundTrip;
use super::loader::Loader;
use super::outlet::Outlet;
use super::referee::Referee;
use super::running::Running;
use super::senses::{Senses, first_fault};
use crate::bus::{Heartbeats, Request};
use crate::control::End;
use crate::control::supervisor::{State, Supervisor};
use crate::messages::{Answer, Heartbeat, Status};
use crate::recording::Recorder;
use crate::rig::Rig;
use crate::service::vitals::{self, Loop, Pulse};
use crate::tap::Source;

/// The longest sleep, and the shortest, which is how often an overdue tick looks again.
const LONGEST_NAP: Duration = Duration::from_millis(10);
const SHORTEST_NAP: Duration = Duration::from_micros(200);
pub const STATUS_EVERY_S: f64 = 0.2;
/// Reading a histogram takes too long for every tick.
pub const SUMMARY_EVERY_S: f64 = 1.0;
const DEVICE_PATIENCE_S: f64 = 10.0;

pub struct Parts {
    pub rig: Rig,
    pub senses: Senses,
    pub brain: Brain,
    pub loader: Loader,
    pub outlet: Outlet,
    pub recorder: Recorder,
    pub referee: Option<Referee>,
    pub requests: Receiver<Request>,
    pub heartbeats: Arc<Heartbeats>,
    pub round_trip: Option<RoundTrip>,
    pub statuses: Source<Status>,
    pub status: Status,
}

enum Motion {
    Episode(Box<Running>),
    Homing(GoingHome),
}

pub struct ControlLoop {
    parts: Parts,
    supervisor: Supervisor,
    motion: Option<Motion>,
    /// What the motion's starter has promised.
    heartbeat: Option<Heartbeat>,
    /// Who asked for the load that is under way.
    loading_for: Option<mpsc::Sender<Answer>>,
    /// The gate's count of stops when the motion began.
    stops: u64,
    /// When the last motion ended. Only later reports can show that the arms are at rest.
    ended_at: Stamp,
    at_rest: bool,
    /// Until then an arm may be silent, because its driver is reconnecting.
    recovering_until: Stamp,
    /// The latched fault says only that an arm fell silent.
    silent_fault: bool,
    status_at: Stamp,
    summarised_at: Stamp,
}

impl ControlLoop {
    pub fn new(parts: Parts) -> Self {
        Self {
            supervisor: Supervisor::new(parts.status.reason.clone()),
            parts,
            motion: None,
            heartbeat: None,
            loading_for: None,
            stops: 0,
            ended_at: Stamp::default(),
            at_rest: true,
            recovering_until: Stamp::default(),
            silent_fault: false,
            status_at: Stamp::default(),
            summarised_at: Stamp::default(),
        }
    }

    /// Waits for a first word from every arm and camera.
    pub fn wait_for_devices(&mut self) -> Result<(), String> {
        let deadline = clock::now().plus(DEVICE_PATIENCE_S);
        loop {
            self.parts.senses.update();
            let (senses, now) = (&self.parts.senses, clock::now());
            let ready = senses.arms(now).and_then(|_| senses.check_cameras(now));
            if ready.is_ok() || now > deadline {
                return ready;
            }
            std::thread::sleep(LONGEST_NAP);
        }
    }

    /// Call it on the thread that will `run`.
    pub fn settle(&mut self) -> tactus_models::Result<()> {
        self.parts.brain.observer.settle()
    }

    /// Runs until `closing` is set and the arms are at rest.
    pub fn run(mut self, closing: &AtomicBool) -> Recorder {
        let pulse = Pulse::new(Loop::Tick);
        loop {
            pulse.beat();
            vitals::checkpoint("tick");
            let now = clock::now();
            self.parts.senses.update();

            let closing = closing.load(Ordering::SeqCst);
            self.watch_arms(now);
            if closing {
                self.end(&End::Finished("the daemon is shutting down".into()));
            }
            if closing && self.at_rest {
                self.publish_status(now);
                return self.parts.recorder;
            }

            self.finish_loading(now);
            if let Ok(request) = self.parts.requests.try_recv() {
                self.answer(request, closing, now);
            }
            let ticked = self.advance(now).unwrap_or_else(|end| {
                self.end(&end);
                false
            });

            let (status, stops) = (&self.parts.status, self.parts.outlet.gate.stops());
            let changed = self.supervisor.state() != status.state || stops != status.stops;
            if ticked || changed || now.since(self.status_at) > STATUS_EVERY_S {
                self.publish_status(now);
            }
            if !ticked {
                self.nap();
            }
        }
    }

    fn watch_arms(&mut self, now: Stamp) {
        if let Some(alarm) = vitals::alarm() {
            self.end(&End::Fault(alarm.into()));
        }
        let Parts {
            senses,
            outlet,
            rig,
            ..
        } = &self.parts;

        let reports = senses.arms(now);
        if reports.is_err() && now < self.recovering_until {
            return;
        }

        let silent = reports.is_err();
        let fault = reports.and_then(|reports| {
            let recovered = reports
                .iter()
                .all(|report| report.recoveries == outlet.gate.recoveries());
            self.at_rest = recovered
                && self.motion.is_none()
                && reports
                    .iter()
                    .all(|report| report.settled && report.at > self.ended_at);

            let fault = first_fault(&rig.arms, &reports).filter(|_| recovered);
            fault.map_or(Ok(()), Err)
        });

        if let Err(reason) = fault {
            // A driver that was silent may yet say why.
            if std::mem::take(&mut self.silent_fault) && !silent {
                self.supervisor.explain(&reason);
            }
            self.end(&End::Fault(reason.clone()));
            self.silent_fault = silent && self.supervisor.reason() == Some(&reason);
        } else if self.at_rest {
            self.recovering_until = now;
            self.supervisor.at_rest();
        }
        self.notice_stop();
    }

    fn notice_stop(&mut self) {
        if self.motion.is_some() && self.parts.outlet.gate.stops() != self.stops {
            self.end(&End::Finished("stopped by the operator".into()));
        }
    }

    fn check_heartbeat(&self, now: Stamp) -> Result<(), End> {
        match self.heartbeat {
            Some(Heartbeat { timeout_s, .. })
                if now.since(self.parts.heartbeats.heard_at()) > timeout_s =>
            {
                Err(End::Finished(format!(
                    "no heartbeat came from the operator for {timeout_s} s"
                )))
            }
            _ => Ok(()),
        }
    }

    fn advance(&mut self, now: Stamp) -> Result<bool, End> {
        self.check_heartbeat(now)?;
        match &mut self.motion {
            Some(Motion::Episode(running)) => running.advance(&mut self.parts, now),
            Some(Motion::Homing(homing)) => {
                let reports = self.parts.senses.arms(now).map_err(End::Fault)?;
                homing
                    .advance(&mut self.parts.outlet, &self.parts.rig.arms, &reports, now)
                    .map(|()| false)
            }
            None => Ok(false),
        }
    }

    fn end(&mut self, end: &End) {
        self.parts.outlet.gate.close();
        if matches!(end, End::Fault(_)) && self.supervisor.state() != State::Fault {
            self.parts.status.last_states = self.parts.senses.last_states();
        }
        self.supervisor.end(end);
        self.heartbeat = None;

        let Some(motion) = self.motion.take() else {
            return;
        };
        self.ended_at = clock::now();
        self.at_rest = false;
        if let Motion::Episode(running) = motion {
            running.show_in(&mut self.parts.status.figures, true);
            let max_steps = self.parts.brain.manifest.timing.max_steps;
            let last_states = self.parts.status.last_states.clone();
            self.parts.status.last_episode = Some(running.finish(end, max_steps, last_states));
        }
    }

    fn publish_status(&mut self, now: Stamp) {
        let Parts {
            status,
            senses,
            recorder,
            round_trip,
            outlet,
            statuses,
            ..
        } = &mut self.parts;
        let summarise = now.since(self.summarised_at) > SUMMARY_EVERY_S;
        if summarise {
            status.servo_lateness = senses.servo_lateness.summary();
            self.summarised_at = now;
        }

        let (figures, mut trouble) = (&mut status.figures, None);
        if let Some(Motion::Episode(running)) = &self.motion {
            running.show_in(figures, summarise);
            trouble.clone_from(&running.trouble);
        }
        figures.frame_age_ms = senses.frame_ages(now);
        figures.recorder_backlog = recorder.backlog();
        figures.recorded_bytes = recorder.space.used();
        figures.recording_budget_bytes = recorder.space.budget;
        figures.link_round_trip_ms =
            (round_trip.as_ref().map(|seconds| seconds.load() * 1e3)).filter(|ms| !ms.is_nan());

        let heard = (senses.arms(now)).is_ok_and(|reports| reports.iter().all(|r| !r.unheard));
        status.may_be_moving = self.motion.is_some() || !self.at_rest || !heard;
        (status.revision, status.at_ns) = (status.revision + 1, now);
        status.braked_at_ns = senses.braked_at;
        status.stops = outlet.gate.stops();
        status.state = self.supervisor.state();
        status.reason = self.supervisor.reason().map(str::to_owned).or(trouble);
        status.recording_error = recorder.try_error().or(status.recording_error.take());

        statuses.try_push(status.clone());
        self.status_at = now;
    }

    /// Sleeps until a frame or a request comes, or the next tick is due.
    fn nap(&self) {
        let due = match &self.motion {
            Some(Motion::Episode(running)) => running.due(),
            Some(Motion::Homing(homing)) => homing.due(),
            None => None,
        };

        let mut select = Select::new();
        select.recv(&self.parts.requests);
        select.recv(&self.parts.senses.frames);
        let nap = due
            .map_or(LONGEST_NAP, clock::until)
            .clamp(SHORTEST_NAP, LONGEST_NAP);
        select.ready_timeout(nap).ok();
    }
}
