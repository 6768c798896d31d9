//! The slow, straight move to the home pose. Grippers keep their grip until it is reached.

use tactus_drivers::motion::minimum_jerk;

use super::joints::ArmReport;
use super::{Action, LOOKAHEAD};
use crate::rig::RigArm;

pub const HOMING_PERIOD_S: f64 = 0.05;

/// The reason in the status after a homing move that arrived.
pub const AT_HOME: &str = "at home";

/// The highest joint speed, in rad/s, and the highest share of any of the rig's limits.
const SPEED: f64 = 0.5;
const LIMIT_SHARE: f64 = 0.5;
const GRIPPER_OPENING_S: f64 = 1.0;

/// An episode starts only with every joint this close to home, in radians.
const HOME_TOLERANCE: f64 = 0.05;

pub struct Homing {
    joints: Vec<String>,
    path: Vec<(f64, f64)>,
    move_ticks: u32,
    /// Each gripper's name and its widest opening.
    grippers: Vec<(String, f64)>,
    end_tick: u32,
}

/// Says which joint is away from home, if one is.
pub fn check_at_home(arms: &[RigArm], reports: &[&ArmReport]) -> Result<(), String> {
    for (arm, report) in arms.iter().zip(reports) {
        for ((name, home), at) in arm.joints.iter().zip(&arm.home).zip(&report.measured) {
            if (at - home).abs() > HOME_TOLERANCE {
                return Err(format!(
                    "{name} is at {at:.3} rad, not at home, {home:.3} (arms.{}.home); send `home` first",
                    arm.name
                ));
            }
        }
    }
    Ok(())
}

impl Homing {
    pub fn new(arms: &[RigArm], reports: &[&ArmReport]) -> Self {
        let (mut path, mut grippers) = (Vec::new(), Vec::new());
        let mut seconds: f64 = 0.3;

        for (arm, report) in arms.iter().zip(reports) {
            for ((&from, &to), limits) in report
                .commanded
                .iter()
                .zip(&arm.home)
                .zip(&arm.envelope.joints)
            {
                // A minimum-jerk move of d in time t peaks at 1.875 d/t, 5.78 d/t² and 60 d/t³.
                let distance = (to - from).abs();
                seconds = seconds
                    .max(1.875 * distance / SPEED.min(LIMIT_SHARE * limits.velocity))
                    .max((5.78 * distance / (LIMIT_SHARE * limits.acceleration)).sqrt())
                    .max((60.0 * distance / (LIMIT_SHARE * limits.jerk)).cbrt());
                path.push((from, to));
            }

            if let (Some(name), Some((width, _))) = (&arm.gripper, report.gripper)
                && width < 0.95 * arm.gripper_width
            {
                grippers.push((name.clone(), arm.gripper_width));
            }
        }

        let ticks = |seconds: f64| (seconds / HOMING_PERIOD_S).ceil() as u32;
        let opening = if grippers.is_empty() {
            0.0
        } else {
            GRIPPER_OPENING_S
        };
        Self {
            joints: arms.iter().flat_map(|arm| arm.joints.clone()).collect(),
            path,
            move_ticks: ticks(seconds),
            grippers,
            end_tick: ticks(seconds) + LOOKAHEAD + ticks(opening),
        }
    }

    /// The joints that `tick` commands and their next actions; `None` once homing is done.
    pub fn command(&self, tick: u32) -> Option<(Vec<String>, Vec<Action>)> {
        let grippers = if tick > self.move_ticks {
            &self.grippers[..]
        } else {
            &[]
        };
        let names = self
            .joints
            .iter()
            .chain(grippers.iter().map(|(name, _)| name));

        let action = |ahead: u32| {
            let done = minimum_jerk(f64::from(tick + ahead) / f64::from(self.move_ticks));
            (self.path.iter().map(|(from, to)| from + (to - from) * done))
                .chain(grippers.iter().map(|(_, open)| *open))
                .collect()
        };
        (tick < self.end_tick).then(|| {
            (
                names.cloned().collect(),
                (1..=LOOKAHEAD).map(action).collect(),
            )
        })
    }
}
