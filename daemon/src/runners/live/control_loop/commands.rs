//! What the tick thread does with an operator's command.

use std::collections::BTreeSet;
use std::path::PathBuf;

use tactus_drivers::clock::{self, Stamp};
use tokio::sync::mpsc;

use super::{ControlLoop, DEVICE_PATIENCE_S, GoingHome, Motion, Running};
use crate::bus::Request;
use crate::control::homing::check_at_home;
use crate::messages::{Answer, BundleSource, Command, StartOptions};
use crate::rig::HOME;
use crate::runners::live::loader::Progress;

impl ControlLoop {
    pub(super) fn answer(&mut self, request: Request, closing: bool, now: Stamp) {
        // Its sender has given up waiting, and would not expect the arm to move now.
        if request.answer.is_closed() {
            return;
        }

        self.notice_stop();
        let heartbeat = request.command.as_ref().ok().and_then(Command::heartbeat);
        let command = request.command.and_then(|command| {
            if let Some(seen) = command.seen() {
                seen.check(&self.parts.status.boot, request.stops, clock::now())?;
            }
            Ok(command)
        });
        let result = match command {
            Ok(Command::Stop | Command::Label(_) | Command::Trials(_)) => Ok(()),
            Ok(_) if closing => Err("the daemon is shutting down".into()),
            Ok(Command::Start(options)) => {
                self.start(options, request.recording, request.stops, &request.answer)
            }
            Ok(Command::Home(options)) => {
                self.home(options.pose.unwrap_or(HOME.into()), request.stops)
            }
            Ok(Command::Recover) => self.recover(now),
            Ok(Command::Load(source)) => match self.check_idle() {
                Ok(()) => return self.begin_loading(source, request.answer, now),
                refusal => refusal,
            },
            Err(refusal) => Err(refusal),
        };
        if let Some(heartbeat) = heartbeat.filter(|_| result.is_ok()) {
            self.parts.heartbeats.expect(heartbeat.id, clock::now());
            self.heartbeat = Some(heartbeat);
        }
        self.reply(&request.answer, result, now);
    }

    fn reply(&mut self, to: &mpsc::Sender<Answer>, result: Result<(), String>, now: Stamp) {
        self.parts.status.refused = result.clone().err();
        self.publish_status(now);
        to.try_send(Answer::new(result, self.parts.status.clone()))
            .ok();
    }

    /// Nothing moves during a load: it times the policy, and it maps memory that a loop could
    /// have to wait for.
    fn check_idle(&self) -> Result<(), String> {
        match &self.parts.status.loading {
            Some(source) => Err(format!("{source} is still loading; try again after that")),
            None => self.supervisor.check_idle(),
        }
    }

    fn begin_loading(&mut self, source: BundleSource, to: mpsc::Sender<Answer>, now: Stamp) {
        self.parts.status.loading = Some(source.to_string());
        self.parts.status.refused = None;
        self.parts.loader.begin(source);
        self.loading_for = Some(to);
        self.publish_status(now);
    }

    pub(super) fn finish_loading(&mut self, now: Stamp) {
        let parts = &mut self.parts;
        let result = match parts.loader.try_receive() {
            None => return,
            Some(Progress::Ended(result)) => result,
            Some(Progress::Loaded(mut other)) => {
                let settled = other.0.observer.settle();
                if settled.is_ok() {
                    std::mem::swap(&mut parts.brain, &mut other.0);
                    std::mem::swap(&mut parts.senses.gaze, &mut other.1);
                    parts.brain.show_in(&mut parts.status);
                }
                return parts
                    .loader
                    .free(other, settled.map_err(|error| error.to_string()));
            }
        };

        parts.status.loading = None;
        if let Some(to) = self.loading_for.take() {
            self.reply(&to, result, now);
        }
    }

    fn start(
        &mut self,
        options: StartOptions,
        recording: Option<PathBuf>,
        stops: u64,
        to: &mpsc::Sender<Answer>,
    ) -> Result<(), String> {
        self.check_idle()?;
        let time_limit_s = options.time_limit_s;
        let prepared = Running::prepare(&mut self.parts, options)?;

        // That took time, so the rig is judged afresh.
        let now = clock::now();
        self.parts.senses.update();
        self.watch_arms(now);
        self.check_idle()?;
        if to.is_closed() {
            return Err("the instruction took too long to encode; free the CPU".into());
        }

        let parts = &mut self.parts;
        parts.senses.check_cameras(now)?;
        parts.recorder.check_ready(recording.as_ref())?;
        if !parts.outlet.dry_run {
            check_at_home(&parts.rig.arms, &parts.senses.arms(now)?)
                .map_err(|problem| format!("{problem}; send `home` first"))?;
        }

        parts.outlet.open(stops)?;
        let running = Running::begin(parts, prepared, time_limit_s, recording);
        (self.motion, self.stops) = (Some(Motion::Episode(Box::new(running))), stops);
        self.supervisor.begin_episode()
    }

    fn home(&mut self, pose: String, stops: u64) -> Result<(), String> {
        self.check_idle()?;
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
            let known: Vec<_> = known.into_iter().map(String::as_str).collect();
            return Err(format!(
                "no arm has a pose `{pose}`; use {}",
                known.join(", ")
            ));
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
}
