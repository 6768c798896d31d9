//! The arm host's one loop beside its servos: it keeps the lease, relays reports, and gives the
//! status. It may be late or hang, and the servos still brake when their waypoints run out.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam::channel::Receiver;
use tactus_drivers::clock::{self, Stamp};

use super::terms;
use crate::bus::Request;
use crate::bus::link::{End, FromHolder};
use crate::control::joints::ArmReport;
use crate::control::supervisor::State;
use crate::messages::link::{Bulletin, Offer, Relayed, Tenancy};
use crate::messages::{Answer, Command, Status};
use crate::rig::Rig;
use crate::runners::arm::{Gate, Lease};
use crate::runners::live::control_loop::{STATUS_EVERY_S, SUMMARY_EVERY_S};
use crate::runners::live::senses::{first_fault, newest_reports};
use crate::service::vitals::{self, Loop, Pulse};
use crate::tap::{Source, Tap};
use crate::timings::Timings;

const REPORT_EVERY_S: f64 = 0.004;
const OFFER_EVERY_S: f64 = 0.05;

pub struct Parts {
    pub rig: Rig,
    pub descriptions: Vec<String>,
    pub end: End<FromHolder>,
    pub gate: Arc<Gate>,
    pub lease: Lease,
    pub reports: Vec<Tap<ArmReport>>,
    pub requests: Receiver<Request>,
    pub statuses: Source<Status>,
    pub status: Status,
    pub closing: Arc<AtomicBool>,
    /// Set once the daemon is closing, and the arms have come to rest.
    pub closed: Arc<AtomicBool>,
}

pub struct Host {
    parts: Parts,
    pulse: Pulse,
    latest: Vec<Option<ArmReport>>,
    unsent: Vec<Relayed>,
    servo_lateness: Timings,
    /// When the gate was last seen open. Only later reports can show that the arms are at rest.
    open_at: Stamp,
    sent_at: Stamp,
    status_at: Stamp,
    summarised_at: Stamp,
}

impl Host {
    pub fn new(parts: Parts) -> Self {
        Self {
            pulse: Pulse::new(Loop::Link),
            latest: vec![None; parts.reports.len()],
            unsent: Vec::new(),
            servo_lateness: Timings::default(),
            open_at: Stamp::default(),
            sent_at: Stamp::default(),
            status_at: Stamp::default(),
            summarised_at: Stamp::default(),
            parts,
        }
    }

    /// Gives the servos a moment to report, so that the first status is no fault.
    pub fn wait_for_arms(&mut self) {
        let began = clock::now();
        while self.latest.iter().any(Option::is_none) && clock::now().since(began) < 1.0 {
            clock::sleep_until(clock::now().plus(REPORT_EVERY_S));
            self.collect_reports();
        }
    }

    pub fn cycle(&mut self) {
        self.pulse.beat();
        let due = clock::until(
            self.sent_at
                .plus(REPORT_EVERY_S)
                .max(clock::now().plus(0.001)),
        );
        let arrival = self.parts.end.arrivals.recv_timeout(due);
        let now = clock::now();

        self.notice_ends(now);
        if let Ok((_, message)) = arrival {
            self.hear(message, now);
        }
        self.collect_reports();
        self.publish_bulletin(now);

        let (state, fault) = self.state(now);
        let request = self.parts.requests.try_recv();
        if request.is_ok()
            || state != self.parts.status.state
            || now.since(self.status_at) > STATUS_EVERY_S
        {
            self.publish_status(state, fault, now);
        }
        if let Ok(request) = request {
            self.answer(&request);
        }
        if self.parts.closing.load(Ordering::SeqCst) && self.at_rest() {
            self.parts.closed.store(true, Ordering::SeqCst);
        }
    }

    /// Why nothing may move, although no arm has a fault.
    fn failing(&self) -> Option<String> {
        let closing = self.parts.closing.load(Ordering::SeqCst);
        (vitals::alarm().map(|cause| format!("on the arm host, {cause}")))
            .or(closing.then(|| "the arm host is shutting down".into()))
    }

    fn notice_ends(&mut self, now: Stamp) {
        let failing = self.failing();
        let Parts {
            gate,
            lease,
            status,
            ..
        } = &mut self.parts;
        if gate.opening().is_some() {
            (self.open_at, status.reason) = (now, None);
        }

        if std::mem::replace(&mut status.stops, gate.stops()) != status.stops
            && status.state == State::Running
        {
            status.reason = Some("stopped by the operator".into());
        }
        if lease.expire(now) {
            status.reason = Some("the holder fell silent; check the link, and `tactus run`".into());
        }
        if failing.is_some() {
            gate.close();
            status.reason = failing;
        }
    }

    fn hear(&mut self, message: anyhow::Result<FromHolder>, now: Stamp) {
        let may_move = self.failing().is_none() && !self.parts.rig.config.safety.dry_run;
        let (
            at_rest,
            Parts {
                lease, status, rig, ..
            },
        ) = (self.at_rest(), &mut self.parts);

        let refusal = match message {
            // Holds come fifty times a second, and their sender sees in the bulletins how it stands.
            Ok(FromHolder::Hold(mut hold)) => {
                hold.opening = hold.opening.filter(|_| may_move);
                return drop(lease.hear(hold, now, at_rest));
            }
            Ok(FromHolder::Command(command)) => {
                let doom = rig.config.sim.inject.panic;
                doom.inspect(|panic| panic.provoke(command.tag.sequence as u32));
                lease.accept(&command, now).err()
            }
            Err(error) => Some(error),
        };
        if let Some(refusal) = refusal {
            status.figures.refused_joint_commands += 1;
            status.refused = Some(format!("a joint command: {refusal}"));
        }
    }

    fn collect_reports(&mut self) {
        let failing = self.failing();
        let Parts {
            reports,
            rig,
            lease,
            status,
            ..
        } = &mut self.parts;
        for (arm, reports) in reports.iter_mut().enumerate() {
            for mut report in reports.drain() {
                status.braked_at_ns = status.braked_at_ns.max(report.braking_began);
                report
                    .woke_late_by
                    .inspect(|seconds| self.servo_lateness.record(*seconds));
                self.latest[arm] = Some(report.clone());

                if lease.holder().is_some() {
                    let fault = report
                        .fault
                        .as_ref()
                        .map(|fault| rig.arms[arm].describe(fault));
                    let fault = fault.or_else(|| failing.clone());
                    report.recoveries = lease.holders_recoveries(report.recoveries);
                    self.unsent.push(Relayed { arm, report, fault });
                }
            }
        }
    }

    fn publish_bulletin(&mut self, now: Stamp) {
        let Parts {
            rig,
            lease,
            end,
            gate,
            descriptions,
            status,
            ..
        } = &self.parts;
        let tenancy = match (lease.holder(), now.since(self.sent_at)) {
            (Some((hold, came)), REPORT_EVERY_S..) => Tenancy::Held {
                lease: hold.lease.clone(),
                heard: (hold.sent, came),
                reports: std::mem::take(&mut self.unsent),
            },
            (None, OFFER_EVERY_S..) => {
                self.unsent.clear();
                Tenancy::Free(Offer {
                    boot: status.boot.clone(),
                    terms: terms(rig),
                    dry_run: rig.config.safety.dry_run,
                    descriptions: descriptions.clone(),
                })
            }
            _ => return,
        };
        self.sent_at = clock::now();
        end.send(&Bulletin {
            sent: self.sent_at,
            stops: gate.stops(),
            tenancy,
        });
    }

    fn at_rest(&self) -> bool {
        let rests = |report: &ArmReport| report.settled && report.at > self.open_at;
        self.parts.gate.opening().is_none()
            && self
                .latest
                .iter()
                .all(|report| report.as_ref().is_some_and(rests))
    }

    fn state(&self, now: Stamp) -> (State, Option<String>) {
        let arms = &self.parts.rig.arms;
        let fault = newest_reports(arms, self.latest.iter().map(Option::as_ref), now)
            .map_or_else(Some, |reports| first_fault(arms, &reports));
        let state = match self.parts.gate.opening() {
            _ if fault.is_some() => State::Fault,
            Some(_) => State::Running,
            None if self.at_rest() => State::Idle,
            None => State::Stopping,
        };
        (state, fault)
    }

    fn publish_status(&mut self, state: State, fault: Option<String>, now: Stamp) {
        self.parts.status.may_be_moving = !self.at_rest();
        let Parts {
            status,
            statuses,
            lease,
            ..
        } = &mut self.parts;
        if status.state == State::Fault || matches!(state, State::Fault | State::Running) {
            status.reason = fault;
        }
        if now.since(self.summarised_at) > SUMMARY_EVERY_S {
            (status.servo_lateness, self.summarised_at) = (self.servo_lateness.summary(), now);
        }
        (status.state, status.revision) = (state, status.revision + 1);
        status.at_ns = now;
        status.holder = lease.holder().map(|(hold, _)| hold.lease.clone());
        status.limited = self.latest.iter().flatten().any(|report| report.limited);
        statuses.try_push(status.clone());
        self.status_at = now;
    }

    fn answer(&self, request: &Request) {
        let accepted = request.command == Ok(Command::Stop);
        let refusal = "this is the arm host, which takes only `stop`; send that to `tactus run`";
        let result = accepted.then_some(()).ok_or(refusal.into());
        let answer = Answer::new(result, self.parts.status.clone());
        request.answer.try_send(answer).ok();
    }
}
