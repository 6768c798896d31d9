//! The arm as the servo sees it: dated states, latched faults and recovery.

use franka::{FrankaError, FrankaResult};

use super::session::Session;
use super::{Control, PERIOD_S, Settings, faults};
use crate::Joints;
use crate::arm::{Arm, ArmState, DeviceError};
use crate::clock::{self, Stamp};

/// How much slower than ours the robot's clock may run.
const DRIFT: f64 = 1.001;

/// A state is dated at most this long before it was read.
const MAX_DELAY_S: f64 = 0.02;

pub struct Franka {
    settings: Settings,
    /// Without a session there is always a fault.
    session: Option<Session>,
    fault: Option<DeviceError>,
    /// When the last state was sent: on our clock, and in seconds on the robot's.
    at: Stamp,
    robot_time: f64,
}

/// Dates a state that the robot sent `elapsed` seconds after the one dated `last`. The times of
/// arrival alone would pass the network's jitter on to the setpoints.
fn date(last: Stamp, elapsed: f64, arrival: Stamp) -> Stamp {
    // The first state, or the first since the robot restarted.
    if elapsed <= 0.0 {
        return arrival;
    }
    (last.plus(elapsed * DRIFT)).clamp(arrival.plus(-MAX_DELAY_S), arrival)
}

fn is_lost(error: &FrankaError) -> bool {
    matches!(error, FrankaError::Network(_) | FrankaError::Protocol(_))
}

impl Franka {
    pub fn open(settings: &Settings) -> Result<Self, DeviceError> {
        let session = Session::connect(settings)
            .map_err(|error| DeviceError::new(faults::cause(&error, settings)))?;
        Ok(Self {
            settings: settings.clone(),
            session: Some(session),
            fault: None,
            at: Stamp::default(),
            robot_time: f64::INFINITY,
        })
    }

    /// Makes a call unless a fault is latched, and latches its failure.
    fn attempt<T>(
        &mut self,
        call: impl FnOnce(&mut Session, &Settings) -> FrankaResult<T>,
    ) -> Result<T, DeviceError> {
        if let Some(fault) = &self.fault {
            return Err(fault.clone());
        }
        let session = self.session.as_mut().expect("no fault, so connected");

        call(session, &self.settings).map_err(|error| self.fail(&error))
    }

    fn fail(&mut self, error: &FrankaError) -> DeviceError {
        let mut cause = faults::cause(error, &self.settings);
        if let Some(session) = &mut self.session {
            session.abandon();
            cause = format!("{cause}; {}", faults::last_state(&session.state));
        }
        if is_lost(error) {
            self.session = None;
        }
        self.latch(cause)
    }

    fn latch(&mut self, cause: String) -> DeviceError {
        self.fault.insert(DeviceError::new(cause)).clone()
    }

    fn reconnect_and_clear(&mut self) -> FrankaResult<()> {
        // The connection may have been lost since the fault.
        match self.session.as_mut().map(Session::clear_reflex) {
            Some(Err(error)) if is_lost(&error) => self.session = None,
            Some(cleared) => return cleared,
            None => {}
        }
        let session = Session::connect(&self.settings)?;
        self.session.insert(session).clear_reflex()
    }
}

impl Arm for Franka {
    fn period(&self) -> f64 {
        PERIOD_S
    }

    fn describe(&self) -> String {
        let Settings { address, model, .. } = &self.settings;
        let control = match self.settings.control {
            Control::Impedance => "impedance",
            Control::Position => "position",
        };
        let mode = match &self.session {
            Some(session) => format!("robot mode {}", session.state.robot_mode),
            None => "not connected".into(),
        };
        format!(
            "Franka {} at {address}, FCI version {}, {control} control, {mode}",
            model.name(),
            model.version()
        )
    }

    fn read(&mut self) -> Result<ArmState, DeviceError> {
        let (robot_time, position) = self
            .attempt(|session, _| {
                session.read()?;
                Ok((session.state.time.as_secs_f64(), session.state.q))
            })
            .inspect_err(|_| clock::sleep_until(clock::now().plus(PERIOD_S)))?;

        self.at = date(self.at, robot_time - self.robot_time, clock::now());
        self.robot_time = robot_time;
        Ok(ArmState {
            at: self.at,
            position: position.into_iter().collect(),
        })
    }

    fn refusal(&self) -> Option<DeviceError> {
        let session = self.session.as_ref().filter(|session| !session.moving())?;
        faults::refusal(&session.state).map(DeviceError::new)
    }

    fn releasing(&self) -> bool {
        self.session.as_ref().is_some_and(Session::moving)
    }

    fn engage(&mut self) -> Result<Joints, DeviceError> {
        if let Some(refusal) = self.fault.clone().or_else(|| self.refusal()) {
            return Err(self.latch(refusal.to_string()));
        }
        Ok(self.attempt(Session::engage)?.into_iter().collect())
    }

    fn write(&mut self, setpoint: &Joints) -> Result<(), DeviceError> {
        self.attempt(|session, _| {
            let position = setpoint.as_slice().try_into().map_err(|_| {
                FrankaError::InvalidArgument("a setpoint must have seven joints".into())
            })?;
            session.write(position)
        })
    }

    fn release(&mut self) -> Result<(), DeviceError> {
        self.attempt(|session, _| session.release())
    }

    fn recover(&mut self) -> Result<(), DeviceError> {
        if self.fault.take().is_none() {
            return Ok(());
        }
        (self.reconnect_and_clear()).map_err(|error| self.fail(&error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn late_packets_are_dated_by_the_robots_clock_within_a_bound() {
        let last = Stamp(0);
        let dated = |elapsed, arrival| date(last, elapsed, last.plus(arrival)).since(last);

        assert_eq!(dated(0.001, 0.0009), 0.0009);
        assert_eq!(dated(0.001, 0.003), 0.001001);
        assert_eq!(dated(0.004, 0.0045), 0.004004);
        assert_eq!(dated(0.001, 0.1), 0.08);
        assert_eq!(dated(-60.0, 0.1), 0.1);
    }
}
