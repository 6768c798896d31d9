//! The RM65-B as the servo sees it: paced cycles, pass-through while engaged, and latched faults.

use std::net::SocketAddrV4;

use super::backlog::Backlog;
use super::client::Client;
use super::commands::{self, Angles};
use super::handshake::{self, Errors, Identity};
use super::pacer::Pacer;
use super::session::Session;
use super::state::{self, Sample};
use super::{Follow, Settings};
use crate::Joints;
use crate::arm::{Arm, ArmState, DeviceError};
use crate::clock::{self, Stamp};

/// For this long after a release, and within this angle (0.001 degree) of the last frame, the arm
/// may still be on its way there. A new motion then starts from that frame, not from behind it.
const SETTLING_S: f64 = 0.25;
const SETTLING_ANGLE: u32 = 3000;

#[derive(Clone, Copy)]
struct Frame {
    angles: Angles,
    at: Stamp,
}

#[derive(Clone, Copy)]
enum Mode {
    Idle,
    Engaged(Frame),
    Released(Frame),
}

/// All that starts afresh with a connection.
struct Link {
    session: Session,
    sample: Sample,
    cycles_without_state: u32,
    backlog: Backlog,
    mode: Mode,
}

enum Health {
    Well(Link),
    /// The halted session, if there is one, goes on delivering the stop.
    Faulted(DeviceError, Option<Session>),
}

pub struct Rm65 {
    address: SocketAddrV4,
    settings: Settings,
    identity: Identity,
    pacer: Pacer,
    health: Health,
}

impl Link {
    fn open(
        client: Client,
        settings: &Settings,
        errors: Errors,
    ) -> Result<(Self, Identity), DeviceError> {
        let ready = handshake::greet(client, settings, errors)?;
        let link = Self {
            session: Session::start(ready.client, ready.states, settings.stop)?,
            sample: ready.sample,
            cycles_without_state: 0,
            backlog: Backlog::new(settings.cycles(settings.max_backlog_s)),
            mode: Mode::Idle,
        };
        Ok((link, ready.identity))
    }

    /// Starts a cycle. Returns whether new state has come.
    fn refresh(&mut self, settings: &Settings) -> Result<bool, DeviceError> {
        self.session.check()?;

        let sample = self.session.take_sample();
        self.sample = sample.unwrap_or(self.sample);
        self.cycles_without_state = sample.map_or(self.cycles_without_state + 1, |_| 0);
        if self.cycles_without_state > settings.cycles(settings.state_timeout_s) {
            return Err(DeviceError::new(format!(
                "the controller pushed no state for {} s (`state_timeout_s`); check the cable, \
                 and that no other program has redirected its UDP push",
                settings.state_timeout_s
            )));
        }

        if !self.backlog.next_cycle(self.session.take_answer()) {
            return Err(DeviceError::new(format!(
                "commands are backing up: the controller is {} s behind (`max_backlog_s`); use a \
                 direct cable, and close other programs that talk to the arm",
                settings.max_backlog_s
            )));
        }
        // While engaged, the probe waits until the cycle's frame has gone.
        if !matches!(self.mode, Mode::Engaged(_)) {
            self.probe()?;
        }
        Ok(sample.is_some())
    }

    fn probe(&mut self) -> Result<(), DeviceError> {
        if self.backlog.take_probe() {
            self.session.send(commands::PROBE.line)?;
        }
        Ok(())
    }

    fn engage(&mut self) -> Result<Joints, DeviceError> {
        self.session.check()?;

        let at = clock::now();
        let angles = match self.mode {
            Mode::Released(last)
                if at.since(last.at) < SETTLING_S
                    && state::distance(last.angles, self.sample.angles) < SETTLING_ANGLE =>
            {
                last.angles
            }
            _ if self.sample.moving => {
                return Err(DeviceError::new(
                    "the arm is already moving; let go of it, and end any program that drives it",
                ));
            }
            _ => self.sample.angles,
        };
        self.mode = Mode::Engaged(Frame { angles, at });
        Ok(commands::radians(angles))
    }

    fn write(&mut self, setpoint: &Joints, settings: &Settings) -> Result<(), DeviceError> {
        // A frame would clear the controller's error, and move the arm on.
        self.session.check()?;

        let refused = |what: String| {
            DeviceError::new(format!(
                "refused a setpoint with {what}; this is a bug in Tactus, please report it"
            ))
        };
        let Mode::Engaged(last) = self.mode else {
            return Err(refused("the arm not engaged".into()));
        };
        let angles = commands::frame(setpoint, last.angles, settings.period()).map_err(refused)?;

        // The arm has stood still meanwhile, so it cannot go on at the speed that it had.
        let at = clock::now();
        let gap = at.since(last.at);
        if gap > settings.max_gap_s && angles != last.angles {
            return Err(DeviceError::new(format!(
                "the servo thread was held up for {gap:.3} s in mid-motion, limit {} \
                 (`max_gap_s`); give Tactus real-time priority",
                settings.max_gap_s
            )));
        }

        (self.session).send(&commands::pass_through(angles, settings))?;
        self.mode = Mode::Engaged(Frame { angles, at });
        self.backlog.frame_sent();
        self.probe()
    }
}

impl Rm65 {
    pub fn open(address: SocketAddrV4, settings: &Settings) -> Result<Self, DeviceError> {
        let (link, identity) = Link::open(Client::dial(address)?, settings, Errors::Refuse)?;
        Ok(Self {
            address,
            settings: settings.clone(),
            identity,
            pacer: Pacer::new(settings.period(), clock::now()),
            health: Health::Well(link),
        })
    }

    /// Runs `action` unless in fault. If it fails, stops the arm and latches the error.
    fn attempt<T>(
        &mut self,
        action: impl FnOnce(&mut Link, &Settings) -> Result<T, DeviceError>,
    ) -> Result<T, DeviceError> {
        match &mut self.health {
            Health::Well(link) => action(link, &self.settings).inspect_err(|e| self.latch(e)),
            Health::Faulted(error, _) => Err(error.clone()),
        }
    }

    fn latch(&mut self, error: &DeviceError) {
        let session = self.take_session(error).map(|mut session| {
            session.halt();
            session
        });
        self.health = Health::Faulted(error.clone(), session);
    }

    /// Leaves the arm in fault with `error`.
    fn take_session(&mut self, error: &DeviceError) -> Option<Session> {
        match std::mem::replace(&mut self.health, Health::Faulted(error.clone(), None)) {
            Health::Well(link) => Some(link.session),
            Health::Faulted(_, session) => session,
        }
    }

    fn reconnect(&mut self, fault: &DeviceError) -> Result<(), DeviceError> {
        let client = Client::dial(self.address)?;
        // The old session has tried to stop the arm until now, and may hold the state port.
        drop(self.take_session(fault));

        let (link, identity) = Link::open(client, &self.settings, Errors::Clear)?;
        (self.health, self.identity) = (Health::Well(link), identity);
        Ok(())
    }
}

impl Arm for Rm65 {
    fn period(&self) -> f64 {
        self.settings.period()
    }

    fn describe(&self) -> String {
        let follow = match self.settings.follow {
            Follow::Raw => "raw",
            Follow::Fit => "fitted",
            Follow::Filter => "filtered",
            Follow::Low => "low-follow",
        };
        format!(
            "Realman {}, controller generation {}, firmware {}, {follow} pass-through at {} Hz",
            self.identity.product,
            self.identity.generation as u8,
            self.identity.firmware,
            self.settings.rate_hz
        )
    }

    fn read(&mut self) -> Result<ArmState, DeviceError> {
        // After a long pause all that waits is old, so further cycles pass until new state comes.
        let mut stale = false;
        loop {
            clock::sleep_until(self.pacer.due());
            let at = self.pacer.begin(clock::now());

            let angles = self.attempt(|link, settings| {
                stale |= link.session.overflowed();
                let fresh = link.refresh(settings)?;
                Ok((fresh || !stale).then_some(link.sample.angles))
            })?;
            if let Some(position) = angles.map(commands::radians) {
                return Ok(ArmState { at, position });
            }
        }
    }

    fn engage(&mut self) -> Result<Joints, DeviceError> {
        self.attempt(|link, _| link.engage())
    }

    fn write(&mut self, setpoint: &Joints) -> Result<(), DeviceError> {
        let sent = self.attempt(|link, settings| link.write(setpoint, settings));
        self.pacer.keep_clear_of(clock::now());
        sent
    }

    fn release(&mut self) -> Result<(), DeviceError> {
        self.attempt(|link, _| {
            if let Mode::Engaged(last) = link.mode {
                link.mode = Mode::Released(last);
            }
            Ok(())
        })
    }

    fn recover(&mut self) -> Result<(), DeviceError> {
        match self.attempt(|link, _| link.session.check()) {
            Ok(()) => Ok(()),
            Err(fault) => self.reconnect(&fault).inspect_err(|e| self.latch(e)),
        }
    }
}

impl Drop for Rm65 {
    fn drop(&mut self) {
        if let Health::Well(link) = &mut self.health
            && let Mode::Engaged(_) = link.mode
        {
            link.session.halt();
        }
    }
}
