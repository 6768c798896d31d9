//! The tick thread: turns what happens into the supervisor's events, and carries out its verdicts.
//!
//! It never calls Zenoh, writes a file or logs. Everything leaves through queues.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crossbeam::channel::{Receiver, Select};
use tactus_drivers::clock::{self, Stamp};

use super::homing::GoingHome;
use super::outlet::Outlet;
use super::random;
use super::referee::Referee;
use super::running::{Brain, Running};
use super::senses::Senses;
use crate::bus::Request;
use crate::control::End;
use crate::control::homing::check_at_home;
use crate::control::supervisor::{State, Supervisor};
use crate::messages::{Answer, Command, Status};
use crate::recording::{Header, Recorder};
use crate::rig::{HOME, Rig};
use crate::tap::Source;

/// The longest sleep, and the shortest, which is how often an overdue tick looks again.
const LONGEST_NAP: Duration = Duration::from_millis(10);
const SHORTEST_NAP: Duration = Duration::from_micros(200);
const STATUS_EVERY_S: f64 = 0.2;
const DEVICE_PATIENCE_S: f64 = 10.0;

pub struct Parts {
    pub rig: Rig,
    pub header: Header,
    pub senses: Senses,
    pub brain: Brain,
    pub outlet: Outlet,
    pub recorder: Recorder,
    pub referee: Option<Referee>,
    pub requests: Receiver<Request>,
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
}

impl ControlLoop {
    pub fn new(parts: Parts) -> Self {
        Self {
            parts,
            supervisor: Supervisor::default(),
            motion: None,
            stops: 0,
            ended_at: Stamp::default(),
            at_rest: true,
            recovering_until: Stamp::default(),
            silent_fault: false,
            status_at: Stamp::default(),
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

    /// Runs until `closing` is set and the arms are at rest.
    pub fn run(mut self, closing: &AtomicBool) -> Recorder {
        loop {
            let now = clock::now();
            self.parts.senses.update();

            let closing = closing.load(Ordering::SeqCst);
            if closing {
                self.end(&End::Finished("the daemon is shutting down".into()));
            }
            self.watch_arms(now);
            if closing && self.at_rest {
                return self.parts.recorder;
            }

            if let Ok(request) = self.parts.requests.try_recv() {
                self.answer(request, closing, now);
            }
            let ticked = self.advance(now).unwrap_or_else(|end| {
                self.end(&end);
                false
            });

            let changed = self.supervisor.state() != self.parts.status.state;
            if ticked || changed || now.since(self.status_at) > STATUS_EVERY_S {
                self.publish_status(now);
            }
            if !ticked {
                self.nap();
            }
        }
    }

    fn watch_arms(&mut self, now: Stamp) {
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

            let faults = (reports.iter().zip(&rig.arms).filter(|_| recovered))
                .filter_map(|(report, arm)| report.fault.as_ref().map(|fault| arm.describe(fault)));
            faults.take(1).try_for_each(Err)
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

    fn advance(&mut self, now: Stamp) -> Result<bool, End> {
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

        let Some(motion) = self.motion.take() else {
            return;
        };
        self.ended_at = clock::now();
        self.at_rest = false;
        if let Motion::Episode(running) = motion {
            let max_steps = self.parts.brain.manifest.timing.max_steps;
            let last_states = self.parts.status.last_states.clone();
            self.parts.status.last_episode = Some(running.finish(end, max_steps, last_states));
        }
    }

    fn answer(&mut self, request: Request, closing: bool, now: Stamp) {
        // Its sender has given up waiting, and would not expect the arm to move now.
        if request.answer.is_closed() {
            return;
        }

        self.notice_stop();
        let result = match request.command {
            Ok(Command::Stop) => Ok(()),
            Ok(_) if closing => Err("the daemon is shutting down".into()),
            Ok(Command::Start { seed }) => self.start(seed, request.stops, now),
            Ok(Command::Home { pose }) => self.home(pose.unwrap_or(HOME.into()), request.stops),
            Ok(Command::Recover) => self.recover(now),
            Err(refusal) => Err(refusal),
        };

        self.parts.status.refused = result.clone().err();
        self.publish_status(now);
        let answer = Answer {
            accepted: result.is_ok(),
            reason: result.err(),
            status: self.parts.status.clone(),
        };
        request.answer.try_send(answer).ok();
    }

    fn start(&mut self, seed: Option<u64>, stops: u64, now: Stamp) -> Result<(), String> {
        let parts = &mut self.parts;
        self.supervisor.check_idle()?;
        parts.senses.check_cameras(now)?;
        parts.recorder.check_ready()?;
        if !parts.outlet.dry_run {
            check_at_home(&parts.rig.arms, &parts.senses.arms(now)?)
                .map_err(|problem| format!("{problem}; send `home` first"))?;
        }

        parts.outlet.open(stops)?;
        // Short enough to type, and exact in any JSON reader.
        let seed = seed.unwrap_or_else(|| random() % 1_000_000);
        let running = Running::begin(parts, seed).inspect_err(|_| parts.outlet.gate.close())?;
        (self.motion, self.stops) = (Some(Motion::Episode(Box::new(running))), stops);
        self.supervisor.begin_episode()
    }

    fn home(&mut self, pose: String, stops: u64) -> Result<(), String> {
        self.supervisor.check_idle()?;
        if self.parts.outlet.dry_run {
            return Err("this is a dry run, in which nothing moves".into());
        }
        let known: BTreeSet<_> = self
            .parts
            .rig
            .arms
            .iter()
            .flat_map(|arm| arm.poses.keys())
            .collect();
        if !known.contains(&pose) {
            return Err(format!("no arm has a pose `{pose}`; there is {known:?}"));
        }

        self.parts.outlet.open(stops)?;
        (self.motion, self.stops) = (Some(Motion::Homing(GoingHome::new(pose))), stops);
        self.supervisor.begin_homing()
    }

    fn recover(&mut self, now: Stamp) -> Result<(), String> {
        if self.supervisor.recover()? {
            self.parts.outlet.gate.request_recovery();
            self.parts.status.last_states.clear();
            self.recovering_until = now.plus(DEVICE_PATIENCE_S);
        }
        Ok(())
    }

    fn publish_status(&mut self, now: Stamp) {
        let trouble = match &self.motion {
            Some(Motion::Episode(running)) => running.trouble.clone(),
            _ => None,
        };

        let status = &mut self.parts.status;
        status.revision += 1;
        status.braked_at_ns = self.parts.senses.braked_at;
        status.stops = self.parts.outlet.gate.stops();
        status.state = self.supervisor.state();
        status.reason = self.supervisor.reason().map(str::to_owned).or(trouble);
        status.recording_error = self
            .parts
            .recorder
            .try_error()
            .or(status.recording_error.take());

        self.parts.statuses.try_push(status.clone());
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
