//! The slow, straight move to a named pose. Grippers keep their grip, and open only at `home`.

use tactus_drivers::motion::minimum_jerk;

use super::joints::ArmReport;
use super::{Action, End};
use crate::rig::{HOME, RigArm};

pub const HOMING_PERIOD_S: f64 = 0.05;

/// Waypoints in a command. The servo goes no faster than lets it stop at the last of them, so with
/// fewer an arm with gentle limits would fall behind.
pub const HOMING_LOOKAHEAD: u32 = 10;

/// The highest joint speed, in rad/s, and the highest share of any of the rig's limits.
const SPEED: f64 = 0.5;
const LIMIT_SHARE: f64 = 0.5;

/// How long the arm and its grippers may take to get there after the last waypoint, and how long
/// they then rest.
const ARRIVAL_TICKS: u32 = 80;
const SETTLING_TICKS: u32 = 6;

/// At home, each joint is this close to its pose in radians, and each gripper this far open.
const HOME_TOLERANCE: f64 = 0.05;
const OPEN_SHARE: f64 = 0.9;

/// The reason in the status after a move that arrived.
pub fn arrived(pose: &str) -> String {
    format!("at {pose}")
}

pub struct Homing {
    pose: String,
    /// Each with the pose as its home, and with no gripper unless that is to open.
    arms: Vec<RigArm>,
    path: Vec<(f64, f64)>,
    move_ticks: u32,
    ticks_at_home: u32,
}

fn check_joints(key: &str, arms: &[RigArm], reports: &[&ArmReport]) -> Result<(), String> {
    for (arm, report) in arms.iter().zip(reports) {
        for ((name, home), at) in arm.joints.iter().zip(&arm.home).zip(&report.measured) {
            if (at - home).abs() > HOME_TOLERANCE {
                return Err(format!(
                    "{name} is at {at:.3} rad, not {home:.3} (arms.{}.{key})",
                    arm.name
                ));
            }
        }
    }
    Ok(())
}

/// Says which joint or gripper is away from home, if one is.
pub fn check_at_home(arms: &[RigArm], reports: &[&ArmReport]) -> Result<(), String> {
    check_joints(HOME, arms, reports)?;
    (arms.iter().zip(reports)).try_for_each(|(arm, report)| match (&arm.gripper, report.gripper) {
        (Some(name), Some((width, _))) if width < OPEN_SHARE * arm.gripper_width => {
            Err(format!("{name} is at {width:.3} m, not open"))
        }
        _ => Ok(()),
    })
}

/// How far the tool would go on the way home, if all of it were like its fastest stretch.
fn tool_travel(arm: &RigArm, from: &[f64]) -> f64 {
    const STRETCHES: u32 = 32;
    let tip = |stretch: u32| {
        let share = f64::from(stretch) / f64::from(STRETCHES);
        let position: Vec<_> = (from.iter().zip(&arm.home))
            .map(|(from, to)| from + (to - from) * share)
            .collect();
        arm.envelope.kinematics.tool(&position).translation.vector
    };
    let longest = (0..STRETCHES).map(|stretch| (tip(stretch + 1) - tip(stretch)).norm());
    longest.fold(0.0, f64::max) * f64::from(STRETCHES)
}

impl Homing {
    /// An arm that has no such pose stays where it is.
    pub fn new(pose: &str, arms: &[RigArm], reports: &[&ArmReport]) -> Self {
        let aimed = |(arm, report): (&RigArm, &&ArmReport)| RigArm {
            home: arm.poses.get(pose).unwrap_or(&report.commanded).clone(),
            gripper: arm.gripper.clone().filter(|_| pose == HOME),
            ..arm.clone()
        };
        let arms: Vec<_> = arms.iter().zip(reports).map(aimed).collect();

        let mut path = Vec::new();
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

            let tool_speed = LIMIT_SHARE * arm.envelope.tool_speed;
            seconds = seconds.max(1.875 * tool_travel(arm, &report.commanded) / tool_speed);
        }

        Self {
            pose: pose.into(),
            arms,
            path,
            move_ticks: (seconds / HOMING_PERIOD_S).ceil() as u32,
            ticks_at_home: 0,
        }
    }

    /// The joints that `tick` commands, and their next actions.
    pub fn step(
        &mut self,
        tick: u32,
        reports: &[&ArmReport],
    ) -> Result<(Vec<String>, Vec<Action>), End> {
        let moved = tick > self.move_ticks;
        let key = if self.pose == HOME {
            HOME.into()
        } else {
            format!("poses.{}", self.pose)
        };
        let joints = check_joints(&key, &self.arms, reports);
        match joints
            .clone()
            .and_then(|()| check_at_home(&self.arms, reports))
        {
            Ok(()) if self.ticks_at_home == SETTLING_TICKS => {
                return Err(End::Finished(arrived(&self.pose)));
            }
            Ok(()) => self.ticks_at_home += u32::from(moved),
            Err(problem) if tick > self.move_ticks + ARRIVAL_TICKS => {
                return Err(End::Fault(format!("homing did not arrive: {problem}")));
            }
            Err(_) => {}
        }

        let (grippers, widths): (Vec<_>, Vec<_>) =
            (self.arms.iter().filter(|_| moved && joints.is_ok()))
                .filter_map(|arm| Some((arm.gripper.clone()?, arm.gripper_width)))
                .unzip();
        let names = self
            .arms
            .iter()
            .flat_map(|arm| arm.joints.clone())
            .chain(grippers);

        let action = |ahead: u32| {
            let done = minimum_jerk(f64::from(tick + ahead) / f64::from(self.move_ticks));
            (self.path.iter().map(|(from, to)| from + (to - from) * done))
                .chain(widths.iter().copied())
                .collect()
        };
        Ok((
            names.collect(),
            (1..=HOMING_LOOKAHEAD).map(action).collect(),
        ))
    }
}

#[cfg(test)]
mod tests {
    use tactus_drivers::sim::{Model, Task};

    use super::*;
    use crate::config::Config;
    use crate::rig::Rig;

    #[test]
    fn arm_that_is_held_short_keeps_its_grip_and_is_not_called_home() {
        let arms = Rig::new(Config::simulator(Task::Recall, Model::Franka))
            .unwrap()
            .arms;
        let mut held = arms[0].home.clone();
        held[0] += 0.1;
        let report = ArmReport {
            measured: held.clone(),
            commanded: held,
            gripper: Some((0.03, 0.02)),
            ..ArmReport::default()
        };

        let mut homing = Homing::new(HOME, &arms, &[&report]);
        let end = (0..).find_map(|tick| match homing.step(tick, &[&report]) {
            Ok((names, _)) => {
                assert_eq!(names, arms[0].joints);
                None
            }
            Err(end) => Some(end),
        });
        assert!(matches!(end, Some(End::Fault(why)) if why.contains("joint1 is at 0.100")));
    }
}
