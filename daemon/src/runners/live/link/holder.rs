//! The policy side's end of the link. To the tick thread it looks like servos of its own: it
//! mirrors the gate, sends commands on in the host's time, and brings reports back in ours.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use crossbeam::atomic::AtomicCell;
use crossbeam::channel::{Receiver, Select};
use tactus_drivers::arm::DeviceError;
use tactus_drivers::clock::{self, Stamp};
use tactus_drivers::motion::MotionFault;

use super::{difference, terms};
use crate::bus::link::{End, holder_end};
use crate::bus::{Keys, joint_command_publisher};
use crate::control::joints::ArmReport;
use crate::control::offset::ClockOffset;
use crate::messages::JointCommand;
use crate::messages::link::{Bulletin, Hold, Offer, Relayed, Tenancy};
use crate::rig::Rig;
use crate::runners::arm::Gate;
use crate::runners::live::arms::{Opened, Readers, Reporter, reporter};
use crate::runners::live::random_id;
use crate::runners::live::threads::{Priority, Threads};
use crate::service::vitals::{Loop, Pulse};

/// How soon a stop leaves, at the latest.
const NAP: Duration = Duration::from_millis(1);
const HOLD_EVERY_S: f64 = 0.02;
/// Sooner than the tick thread would call an arm silent, so that the fault names the link.
const LOST_AFTER_S: f64 = 0.35;
/// A state must come and its command go back well within the 0.2 s that a command covers.
const LONGEST_ROUND_TRIP_S: f64 = 0.08;
/// How long start-up waits for a word from the host, and then for its arms.
const HOST_PATIENCE_S: f64 = 10.0;
const ARMS_PATIENCE_S: f64 = 3.0;

/// The quickest recent round trip in seconds; NaN without a lease.
pub type RoundTrip = Arc<AtomicCell<f64>>;

struct Arm {
    reporter: Reporter,
    last: Option<ArmReport>,
}

struct Holder {
    rig: Rig,
    end: End<Bulletin>,
    gate: Arc<Gate>,
    arms: Vec<Arm>,
    /// The last one sent, with the newest `echo` and `stops`.
    hold: Hold,
    /// The lease before it, which the host may not have seen run out yet.
    former: String,
    heard_at: Option<Stamp>,
    /// The host offers its arms, and they suit this rig.
    offered: bool,
    descriptions: Vec<String>,
    granted: bool,
    offset: ClockOffset,
    round_trip: RoundTrip,
    /// Why no reports come.
    trouble: Option<String>,
}

impl Holder {
    fn lose(&mut self, cause: impl std::fmt::Display) {
        if std::mem::take(&mut self.granted) {
            self.gate.close();
            self.former = std::mem::replace(&mut self.hold.lease, random_id());
            self.offered = false;
            self.offset = ClockOffset::default();
            self.round_trip.store(f64::NAN);
        }
        self.blame(cause);
    }

    fn blame(&mut self, cause: impl std::fmt::Display) {
        let endpoint = self.rig.remote_arms().unwrap_or_default();
        self.trouble = Some(format!("the arm host at {endpoint} {cause}"));
    }

    fn consider(&mut self, offer: Offer) -> Result<()> {
        self.offered = false;
        ensure!(
            !self.granted,
            "has restarted, or has heard nothing from here for too long; check the link"
        );
        if let Some(key) = difference(&terms(&self.rig), &offer.terms) {
            bail!("has another rig: {}; give both hosts the same", &key[1..]);
        }
        ensure!(
            self.rig.config.safety.dry_run || !offer.dry_run,
            "is in a dry run; restart it without, or use --dry-run here too"
        );
        (self.hold.boot, self.descriptions) = (offer.boot, offer.descriptions);
        self.offered = true;
        self.blame("has not handed its arms over yet");
        Ok(())
    }

    fn read(&mut self, bulletin: Bulletin, arrived: Stamp) -> Result<()> {
        (self.hold.echo, self.heard_at) = (bulletin.sent, Some(arrived));
        if std::mem::replace(&mut self.hold.stops, bulletin.stops) < bulletin.stops && self.granted
        {
            self.gate.stop();
        }

        match bulletin.tenancy {
            Tenancy::Free(offer) => self.consider(offer),
            Tenancy::Held { lease, .. } if lease == self.former => Ok(()),
            Tenancy::Held { lease, .. } if lease != self.hold.lease => {
                self.offered = false;
                bail!("is in use by another Tactus; stop that one first")
            }
            Tenancy::Held {
                heard: (sent, came),
                reports,
                ..
            } => {
                self.granted = true;
                self.offset.add(sent, (came, bulletin.sent), arrived);
                let Some(offset) = self.offset.seconds() else {
                    return Ok(());
                };

                let round_trip = self.offset.round_trip();
                self.round_trip.store(round_trip);
                if round_trip > LONGEST_ROUND_TRIP_S {
                    let (found, most) = (round_trip * 1e3, LONGEST_ROUND_TRIP_S * 1e3);
                    self.blame(format!(
                        "is {found:.0} ms away and back, and may be {most:.0}; use a faster link"
                    ));
                    return Ok(());
                }
                self.trouble = None;
                reports
                    .into_iter()
                    .try_for_each(|each| self.relay(each, offset))
            }
        }
    }

    fn relay(
        &mut self,
        Relayed {
            arm,
            mut report,
            fault,
        }: Relayed,
        offset: f64,
    ) -> Result<()> {
        let fits = self.rig.arms.get(arm).is_some_and(|arm| {
            [report.measured.len(), report.commanded.len()] == [arm.joints.len(); 2]
                && report.gripper.is_some() == arm.gripper.is_some()
        });
        ensure!(fits, "reports other joints than the rig has");

        let arm = &mut self.arms[arm];
        let earliest = arm.last.as_ref().map(|last| last.at).unwrap_or_default();
        report.at = report.at.plus(-offset).max(earliest);
        report.braking_began = report.braking_began.map(|began| began.plus(-offset));
        report.fault = fault.map(|cause| MotionFault::Relayed(DeviceError::new(cause)));
        arm.reporter.report(&report);
        arm.last = Some(report);
        Ok(())
    }

    /// Without a lease, each arm reports why. The host brakes them by itself.
    fn report_trouble(&mut self, now: Stamp) {
        for arm in &mut self.arms {
            if let (Some(last), Some(trouble)) = (&mut arm.last, &self.trouble) {
                *last = ArmReport {
                    at: now,
                    stale: true,
                    unheard: true,
                    engaged: false,
                    settled: true,
                    woke_late_by: None,
                    fault: Some(MotionFault::Relayed(DeviceError::new(trouble))),
                    recoveries: self.gate.recoveries(),
                    ..last.clone()
                };
                arm.reporter.report(last);
            }
        }
    }

    /// Takes in what has come, and tells the host how the gate stands.
    fn exchange(&mut self) {
        while let Ok((arrived, bulletin)) = self.end.arrivals.try_recv() {
            let bulletin =
                bulletin.context("speaks another protocol; give both hosts the same Tactus");
            if let Err(cause) = bulletin.and_then(|bulletin| self.read(bulletin, arrived)) {
                self.lose(cause);
            }
        }

        let now = clock::now();
        if self
            .heard_at
            .is_none_or(|heard| now.since(heard) > LOST_AFTER_S)
        {
            self.lose(
                "does not answer; check the link, that `tactus arm` runs there, and with TLS both \
                 hosts' credentials",
            );
        }

        let wanted = (
            self.gate.opening().filter(|_| self.granted),
            self.gate.recoveries(),
        );
        if wanted != (self.hold.opening, self.hold.recoveries)
            || now.since(self.hold.sent) >= HOLD_EVERY_S
        {
            (self.hold.opening, self.hold.recoveries) = wanted;
            (self.hold.serial, self.hold.sent) = (self.hold.serial + 1, now);
            if self.granted || self.offered {
                self.end.send(&self.hold);
            }
            self.report_trouble(now);
        }
    }

    /// Returns the arms' descriptions, once each has reported.
    fn take_arms(&mut self) -> Result<Vec<String>> {
        let (began, mut first_heard) = (clock::now(), None);
        while self.arms.iter().any(|arm| arm.last.is_none()) {
            std::thread::sleep(NAP);
            self.exchange();
            first_heard = first_heard.or(self.heard_at);

            let deadline =
                first_heard.map_or(began.plus(HOST_PATIENCE_S), |at| at.plus(ARMS_PATIENCE_S));
            if let Some(trouble) = self.trouble.clone().filter(|_| clock::now() > deadline) {
                bail!(trouble);
            }
        }
        Ok(self.descriptions.clone())
    }
}

/// Takes the arms, and then serves `commands`, each of which `show` gets too, for watchers.
pub fn spawn<const N: usize>(
    threads: &mut Threads,
    (rig, session): (&Rig, &zenoh::Session),
    gate: Arc<Gate>,
    commands: Receiver<JointCommand>,
    show: impl Fn(JointCommand) + Send + 'static,
) -> Result<(Vec<(Opened, Readers<N>)>, RoundTrip)> {
    let keys = Keys::new(&rig.config.robot);
    let (arms, readers): (Vec<_>, Vec<_>) = (rig.arms.iter().map(|_| reporter()))
        .map(|(reporter, readers)| {
            (
                Arm {
                    reporter,
                    last: None,
                },
                readers,
            )
        })
        .unzip();
    let round_trip = Arc::new(AtomicCell::new(f64::NAN));
    let publish = joint_command_publisher(session, &keys)?;
    let mut holder = Holder {
        rig: rig.clone(),
        end: holder_end(session, &keys)?,
        gate,
        arms,
        hold: Hold {
            lease: random_id(),
            ..Hold::default()
        },
        former: String::new(),
        heard_at: None,
        offered: false,
        descriptions: Vec::new(),
        granted: false,
        offset: ClockOffset::default(),
        round_trip: round_trip.clone(),
        trouble: None,
    };

    let session = session.clone();
    let descriptions = threads.open_and_repeat("commands", Priority::Commands, move || {
        let descriptions = holder.take_arms()?;
        let pulse = Pulse::new(Loop::Link);
        let cycle = move || {
            let _open = &session;
            pulse.beat();
            let mut select = Select::new();
            select.recv(&commands);
            select.recv(&holder.end.arrivals);
            select.ready_timeout(NAP).ok();

            // The gate opened before the command was queued, so the host hears of that first.
            let command = commands.try_recv();
            holder.exchange();
            match (command, holder.offset.seconds()) {
                (Ok(command), Some(offset)) => {
                    publish(command.for_host(&holder.hold.lease, offset));
                    show(command);
                }
                (Err(error), _) if error.is_disconnected() => std::thread::sleep(NAP),
                _ => {}
            }
        };
        Ok((cycle, descriptions))
    })?;

    let opened = (descriptions
        .into_iter()
        .chain(std::iter::repeat_with(String::new)))
    .map(|description| Opened {
        description: format!("{description}, on the arm host"),
        refusal: None,
    });
    Ok((opened.zip(readers).collect(), round_trip))
}
