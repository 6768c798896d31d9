//! Joint impedance: the torques that pull the arm along its setpoints. The robot adds gravity.

use franka::{Model, RobotState};

use super::{Motion, PERIOD_S, Settings, Vector, largest};

/// The robot raises a reflex at 87 Nm (12 at the wrist) and at 1000 Nm/s.
const MAX_TORQUE_NM: Vector = [85.0, 85.0, 85.0, 85.0, 11.5, 11.5, 11.5];
const MAX_STEP_NM: f64 = 990.0 * PERIOD_S;

/// The rest of a step is left to the spring and the damper.
const FEED_FORWARD_STEP_NM: f64 = 0.7 * MAX_STEP_NM;

/// Before a release, the arm has this long to get below this speed. Then the torque fades out.
const SETTLE_S: f64 = 0.5;
const SETTLED_RAD_S: f64 = 0.02;
const FADE_S: f64 = 0.05;

pub struct Impedance {
    stiffness: Vector,
    damping: Vector,
    feed_forward: Vector,
    /// The share of the torque that is sent.
    authority: f64,
    settling_for: f64,
}

impl Impedance {
    pub fn new(settings: &Settings) -> Self {
        Self {
            stiffness: settings.stiffness_nm_rad,
            damping: settings.damping_nm_s_rad,
            feed_forward: Vector::default(),
            authority: 1.0,
            settling_for: 0.0,
        }
    }

    /// Whether the robot has seen the torque fade to nothing.
    pub fn done(&self, state: &RobotState) -> bool {
        self.authority == 0.0 && largest(&state.tau_J_d) < 0.01
    }

    pub fn command(
        &mut self,
        state: &RobotState,
        dynamics: &Model,
        setpoint: &Motion,
        releasing: bool,
    ) -> Vector {
        self.fade(state, releasing);

        // Without these, the arm would lag as it speeds up and then overshoot its velocity limit.
        let mass = dynamics.mass(state);
        let coriolis = dynamics.coriolis(state);

        // A joint whose torque changed sooner than its neighbours' would fling them, so this step
        // is shortened as a whole.
        let step: Vector = std::array::from_fn(|j| {
            let inertial: f64 = (0..7)
                .map(|k| mass[7 * k + j] * setpoint.acceleration[k])
                .sum();
            inertial + coriolis[j] - self.feed_forward[j]
        });
        let share = FEED_FORWARD_STEP_NM / largest(&step).max(FEED_FORWARD_STEP_NM);

        std::array::from_fn(|j| {
            self.feed_forward[j] += share * step[j];
            let torque = self.stiffness[j] * (setpoint.position[j] - state.q[j])
                + self.damping[j] * (setpoint.velocity[j] - state.dq[j])
                + self.feed_forward[j];
            let torque = self.authority * torque.clamp(-MAX_TORQUE_NM[j], MAX_TORQUE_NM[j]);

            // The step counts from the last torque that reached the robot.
            let last = state.tau_J_d[j];
            last + (torque - last).clamp(-MAX_STEP_NM, MAX_STEP_NM)
        })
    }

    fn fade(&mut self, state: &RobotState, releasing: bool) {
        self.settling_for = if !releasing {
            0.0
        } else if largest(&state.dq) < SETTLED_RAD_S {
            SETTLE_S
        } else {
            self.settling_for + PERIOD_S
        };

        let way = if self.settling_for < SETTLE_S {
            1.0
        } else {
            -1.0
        };
        self.authority = (self.authority + way * PERIOD_S / FADE_S).clamp(0.0, 1.0);
    }
}
