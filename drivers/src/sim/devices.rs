//! A kinematic arm that lags its setpoints, and a gripper with the Franka Hand's speed.

use rand::RngExt;

use super::Variation;
use crate::Joints;
use crate::arm::{Arm, ArmState, DeviceError, Gripper};
use crate::clock::{self, Stamp};

const PERIOD_S: f64 = 0.001;
const GRIPPER_SPEED_M_S: f64 = 0.1;

#[derive(Clone, Copy, Debug)]
pub enum Pace {
    RealTime,
    /// Simulated time from this instant on: every cycle is ready at once.
    LockStep(Stamp),
}

pub struct SimArm {
    state: ArmState,
    setpoint: Joints,
    pace: Pace,
    /// The share of the distance to the setpoint that one cycle covers.
    response: f64,
}

impl SimArm {
    /// The seed picks the arm's lag, from 10 to 40 ms.
    pub fn new(position: Joints, pace: Pace, seed: u64) -> Self {
        let lag_s: f64 = Variation::Lag.rng(seed).random_range(0.01..0.04);
        let at = match pace {
            Pace::RealTime => clock::now(),
            Pace::LockStep(start) => start,
        };

        Self {
            setpoint: position.clone(),
            state: ArmState { at, position },
            pace,
            response: 1.0 - (-PERIOD_S / lag_s).exp(),
        }
    }
}

impl Arm for SimArm {
    fn period(&self) -> f64 {
        PERIOD_S
    }

    fn read(&mut self) -> Result<ArmState, DeviceError> {
        for (position, target) in self.state.position.iter_mut().zip(&self.setpoint) {
            *position += (target - *position) * self.response;
        }

        self.state.at = self.state.at.plus(PERIOD_S);
        if let Pace::RealTime = self.pace {
            clock::sleep_until(self.state.at);
        }
        Ok(self.state.clone())
    }

    fn describe(&self) -> String {
        format!("a simulated arm of {} joints", self.setpoint.len())
    }

    fn engage(&mut self) -> Result<Joints, DeviceError> {
        Ok(self.setpoint.clone())
    }

    fn release(&mut self) -> Result<(), DeviceError> {
        Ok(())
    }

    fn write(&mut self, setpoint: &Joints) -> Result<(), DeviceError> {
        self.setpoint.clone_from(setpoint);
        Ok(())
    }

    fn recover(&mut self) -> Result<(), DeviceError> {
        Ok(())
    }
}

pub struct SimGripper {
    width: f64,
    target: f64,
    last_read: Option<Stamp>,
}

impl SimGripper {
    pub fn new(width: f64) -> Self {
        Self {
            width,
            target: width,
            last_read: None,
        }
    }
}

impl Gripper for SimGripper {
    fn width(&mut self, now: Stamp) -> Result<f64, DeviceError> {
        let elapsed = self
            .last_read
            .replace(now)
            .map_or(0.0, |last| now.since(last));
        let travel = GRIPPER_SPEED_M_S * elapsed.max(0.0);
        self.width += (self.target - self.width).clamp(-travel, travel);
        Ok(self.width)
    }

    fn move_to(&mut self, width: f64) -> Result<(), DeviceError> {
        self.target = width;
        Ok(())
    }

    fn hold(&mut self) -> Result<(), DeviceError> {
        self.target = self.width;
        Ok(())
    }
}
