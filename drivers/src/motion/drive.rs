//! A servo joined to its arm. There is no other way for a setpoint to reach a driver.
//!
//! The arm is engaged only from the start of a motion until it is at rest again. In between it is
//! left to its own controller, so it can be guided by hand.

use super::{Envelope, MotionFault, Servo, Setpoint, Trajectory};
use crate::arm::{Arm, ArmState, DeviceError};

pub struct Drive {
    arm: Box<dyn Arm>,
    servo: Servo,
    state: ArmState,
    engaged: bool,
    fresh: bool,
}

fn checked(state: ArmState) -> Result<ArmState, DeviceError> {
    if state.position.iter().all(|position| position.is_finite()) {
        Ok(state)
    } else {
        Err(DeviceError::new(
            "it reports a position that is not a finite number",
        ))
    }
}

impl Drive {
    pub fn new(mut arm: Box<dyn Arm>, envelope: Envelope) -> Result<Self, DeviceError> {
        let state = checked(arm.read()?)?;
        let mut servo = Servo::new(envelope, arm.period(), &state.position);
        // An arm may stand anywhere until it is asked to move.
        servo.clear_fault();
        Ok(Self {
            arm,
            servo,
            state,
            engaged: false,
            fresh: true,
        })
    }

    pub fn describe(&self) -> String {
        self.arm.describe()
    }

    /// The last good state, dated at the last cycle.
    pub fn state(&self) -> &ArmState {
        &self.state
    }

    pub fn engaged(&self) -> bool {
        self.engaged
    }

    /// Neither we nor the driver are still commanding the arm.
    pub fn released(&self) -> bool {
        !self.engaged && !self.arm.releasing()
    }

    /// The state is from this cycle.
    pub fn fresh(&self) -> bool {
        self.fresh
    }

    pub fn refusal(&self) -> Option<DeviceError> {
        self.arm.refusal()
    }

    pub fn fault(&self) -> Option<MotionFault> {
        self.servo.fault()
    }

    /// Brakes, and ignores trajectories until `recover`.
    pub fn latch(&mut self, fault: MotionFault) {
        self.servo.latch(fault);
    }

    /// Brakes from the next setpoint.
    pub fn stop(&mut self) {
        self.servo.stop();
    }

    /// Clears the fault, without moving. Returns false, and does nothing, while still engaged.
    pub fn recover(&mut self) -> bool {
        if !self.engaged && self.servo.fault().is_some() {
            self.servo.clear_fault();
            let recovered = self.arm.recover();
            self.unless_failed(recovered);
        }
        !self.engaged
    }

    /// Waits for the arm's next cycle. Call `step` once after it.
    pub fn wait(&mut self) {
        self.state.at = self.state.at.plus(self.arm.period());
        let state = self.arm.read();
        let state = self.unless_failed(state).map(checked);
        self.fresh = matches!(state, Some(Ok(_)));
        match state {
            Some(Ok(state)) => self.state = state,
            Some(Err(error)) => self.servo.latch(MotionFault::Device(error)),
            None => {}
        }
        if let Some(error) = self.arm.trouble() {
            self.fresh = false;
            self.servo.latch(MotionFault::Device(error));
        }
    }

    /// Sends this cycle's setpoint. `active` says whether a motion is running, and `trajectory` is
    /// its newest command, if one has come.
    pub fn step(&mut self, active: bool, trajectory: Option<&Trajectory>) -> Setpoint {
        let active = active && self.servo.fault().is_none();
        if !self.engaged {
            if active {
                self.engage(trajectory);
            }
            let position = if self.engaged {
                self.servo.position()
            } else {
                self.state.position.clone()
            };
            return Setpoint {
                position,
                gripper: None,
                limited: false,
                moving: false,
            };
        }

        match (active, trajectory) {
            (false, _) => self.servo.stop(),
            (true, Some(trajectory)) => self.servo.follow(self.state.at, trajectory),
            (true, None) => {}
        }

        let was_moving = self.servo.moving();
        let setpoint = self.servo.step(self.state.at, &self.state.position);
        self.engaged = active || was_moving || setpoint.moving;
        let sent = if self.engaged {
            self.arm.write(&setpoint.position)
        } else {
            self.arm.release()
        };
        self.unless_failed(sent);
        setpoint
    }

    fn engage(&mut self, trajectory: Option<&Trajectory>) {
        self.servo.rest_at(&self.state.position);
        if self.servo.fault().is_some() {
            return;
        }

        let start = self.arm.engage();
        if let Some(start) = self.unless_failed(start) {
            self.engaged = true;
            self.servo.rest_at(&start);
            trajectory.inspect(|trajectory| self.servo.follow(self.state.at, trajectory));
        }
    }

    /// A driver that fails has let go of its arm.
    fn unless_failed<T>(&mut self, result: Result<T, DeviceError>) -> Option<T> {
        result
            .map_err(|error| {
                self.engaged = false;
                self.servo.latch(MotionFault::Device(error));
            })
            .ok()
    }
}
