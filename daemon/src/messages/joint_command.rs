//! A short timed trajectory on its way from the policy side to the servos.

use serde::{Deserialize, Serialize};
use tactus_drivers::clock::Stamp;

use super::ros::{Header, JointTrajectory};

/// The attachment that says whose command this is and how long it holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CommandTag {
    /// Differs each time the daemon starts. Between two hosts, it is the lease.
    pub boot: String,
    /// 0 while homing.
    pub episode: u64,
    /// Rises with every command of a boot.
    pub sequence: u64,
    /// When the last waypoint is due.
    pub expiry_ns: Stamp,
}

#[derive(Clone, Debug)]
pub struct JointCommand {
    pub tag: CommandTag,
    pub trajectory: JointTrajectory,
}

impl JointCommand {
    pub fn new(boot: &str, episode: u64, sequence: u64, trajectory: JointTrajectory) -> Self {
        let expiry = trajectory.points.last().map(|point| trajectory.due(point));
        Self {
            tag: CommandTag {
                boot: boot.into(),
                episode,
                sequence,
                expiry_ns: expiry.unwrap_or_default(),
            },
            trajectory,
        }
    }

    /// The same command under a lease, for a host whose clock is `offset` seconds ahead.
    pub fn for_host(&self, lease: &str, offset: f64) -> Self {
        let mut trajectory = self.trajectory.clone();
        let start = Stamp(trajectory.header.stamp.nanos()).plus(offset);
        trajectory.header = Header::new(start, "");
        Self::new(lease, self.tag.episode, self.tag.sequence, trajectory)
    }
}
