//! The daemon's five states, and what each class of event does to them.
//!
//! Detection lives elsewhere, so a new kind of fault adds nothing here.

use serde::{Deserialize, Serialize};

use super::End;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Idle,
    Homing,
    Running,
    Stopping,
    Fault,
}

impl std::fmt::Display for State {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

#[derive(Debug, Default)]
pub struct Supervisor {
    state: State,
    reason: Option<String>,
}

impl Supervisor {
    /// Idle, with the reason for which the daemon's last run ended.
    pub fn new(reason: Option<String>) -> Self {
        Self {
            state: State::Idle,
            reason,
        }
    }

    pub fn state(&self) -> State {
        self.state
    }

    /// Why the last motion ended.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }

    pub fn moving(&self) -> bool {
        matches!(self.state, State::Running | State::Homing)
    }

    /// Says why no motion may begin now, if none may.
    pub fn check_idle(&self) -> Result<(), String> {
        match self.state {
            State::Idle => Ok(()),
            State::Fault => Err(format!(
                "a fault is latched: {}; send `recover` once its cause is gone",
                self.reason().unwrap_or_default()
            )),
            State::Stopping => Err("the arm is still braking; try again in a moment".into()),
            state => Err(format!("the robot is {state}; send `stop` first")),
        }
    }

    pub fn begin_episode(&mut self) -> Result<(), String> {
        self.check_idle().map(|()| self.enter(State::Running, None))
    }

    pub fn begin_homing(&mut self) -> Result<(), String> {
        self.check_idle().map(|()| self.enter(State::Homing, None))
    }

    /// A fault latches in any state, and the first cause is kept. Other ends only end a motion.
    pub fn end(&mut self, end: &End) {
        match end {
            End::Fault(reason) if self.state != State::Fault => {
                self.enter(State::Fault, Some(reason));
            }
            End::Finished(reason) if self.moving() => self.enter(State::Stopping, Some(reason)),
            _ => {}
        }
    }

    /// Adds a cause that became known after the fault was latched.
    pub fn explain(&mut self, cause: &str) {
        if let (State::Fault, Some(reason)) = (self.state, &mut self.reason) {
            *reason = format!("{reason} ({cause})");
        }
    }

    /// Every arm is still and follows no commands.
    pub fn at_rest(&mut self) {
        if self.state == State::Stopping {
            self.state = State::Idle;
        }
    }

    /// Returns whether the arms must now clear their faults.
    pub fn recover(&mut self) -> Result<bool, String> {
        if self.state != State::Fault {
            return self.check_idle().map(|()| false);
        }
        self.enter(State::Stopping, Some("recovered"));
        Ok(true)
    }

    fn enter(&mut self, state: State, reason: Option<&str>) {
        self.state = state;
        self.reason = reason.map(str::to_owned);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stop_ends_the_episode_and_nothing_starts_until_the_arm_rests() {
        let mut supervisor = Supervisor::default();
        supervisor.begin_episode().unwrap();
        assert!(supervisor.begin_homing().unwrap_err().contains("running"));
        assert!(supervisor.recover().is_err());

        supervisor.end(&End::Finished("stopped".into()));
        assert!(supervisor.begin_episode().unwrap_err().contains("braking"));

        supervisor.at_rest();
        assert_eq!(
            (supervisor.state(), supervisor.reason()),
            (State::Idle, Some("stopped"))
        );
    }

    #[test]
    fn fault_keeps_its_first_cause_until_recover_and_recover_starts_nothing() {
        let mut supervisor = Supervisor::default();
        supervisor.end(&End::Fault("first".into()));
        supervisor.end(&End::Fault("second".into()));
        supervisor.end(&End::Finished("stopped".into()));
        supervisor.at_rest();
        assert!(supervisor.begin_episode().unwrap_err().contains("first"));
        assert!(supervisor.begin_homing().is_err());

        assert_eq!(supervisor.recover(), Ok(true));
        supervisor.at_rest();
        assert_eq!(supervisor.state(), State::Idle);
    }
}
