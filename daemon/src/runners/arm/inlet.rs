//! Checks a joint command, splits it by joint name, and queues a part for each servo.

use anyhow::{Context, Result, ensure};
use tactus_drivers::clock::Stamp;
use tactus_drivers::motion::{MAX_WAYPOINTS, Trajectory, Waypoint};

use super::loops::ArmCommand;
use crate::messages::JointCommand;
use crate::messages::ros::JointTrajectory;
use crate::rig::RigArm;
use crate::tap::Source;

pub struct Inlet {
    boot: String,
    arms: Vec<(RigArm, Source<ArmCommand>)>,
    last_sequence: u64,
}

impl Inlet {
    pub(super) fn new(boot: &str, arms: Vec<(RigArm, Source<ArmCommand>)>) -> Self {
        Self {
            boot: boot.into(),
            arms,
            last_sequence: 0,
        }
    }

    /// From now on, it takes only this sender's commands.
    pub(super) fn hand_to(&mut self, boot: &str) {
        (self.boot, self.last_sequence) = (boot.into(), 0);
    }

    /// Either every arm gets its part, or none does.
    pub fn accept(&mut self, command: &JointCommand, now: Stamp) -> Result<()> {
        let JointCommand { tag, trajectory } = command;
        ensure!(tag.boot == self.boot, "it is from another boot");
        ensure!(tag.expiry_ns > now, "it has expired");
        ensure!(
            trajectory.points.len() <= MAX_WAYPOINTS,
            "it has over {MAX_WAYPOINTS} points"
        );

        let parts = (self.arms.iter().map(|(arm, _)| part_for(arm, trajectory)))
            .collect::<Result<Vec<_>>>()?;
        ensure!(
            tag.sequence > self.last_sequence,
            "it is repeated or out of order"
        );
        ensure!(
            self.arms.iter().all(|(_, queue)| !queue.is_full()),
            "a servo is not running"
        );

        self.last_sequence = tag.sequence;
        for ((_, queue), part) in self.arms.iter_mut().zip(parts) {
            queue.try_push((tag.sequence, part));
        }
        Ok(())
    }
}

/// A gripper that the command does not name holds.
fn part_for(arm: &RigArm, command: &JointTrajectory) -> Result<Trajectory> {
    let column = |name: &String| command.joint_names.iter().position(|known| known == name);
    let joints = (arm.joints.iter())
        .map(|name| column(name).with_context(|| format!("it has no {name}")))
        .collect::<Result<Vec<_>>>()?;
    let gripper = arm.gripper.as_ref().and_then(column);

    (command.points.iter())
        .map(|point| {
            let positions = &point.positions;
            ensure!(
                positions.len() == command.joint_names.len(),
                "a point lacks positions"
            );
            Ok(Waypoint {
                due: command.due(point),
                position: joints.iter().map(|&column| positions[column]).collect(),
                gripper: gripper.map(|column| positions[column]),
            })
        })
        .collect()
}
