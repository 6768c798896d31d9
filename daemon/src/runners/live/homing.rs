//! A live move to a named pose. Its commands take the same way to the servos as a policy's.

use tactus_drivers::clock::Stamp;

use super::outlet::Outlet;
use crate::control::End;
use crate::control::beat::Beat;
use crate::control::homing::{HOMING_LOOKAHEAD, HOMING_PERIOD_S, Homing};
use crate::control::joints::ArmReport;
use crate::messages::ros::JointTrajectory;
use crate::rig::RigArm;

pub struct GoingHome {
    pose: String,
    /// `None` until every arm is engaged, because only then is its start known.
    path: Option<(Homing, Beat)>,
    tick: u32,
}

impl GoingHome {
    pub fn new(pose: String) -> Self {
        Self {
            pose,
            path: None,
            tick: 0,
        }
    }

    pub fn due(&self) -> Option<Stamp> {
        self.path.as_ref().map(|(_, beat)| beat.instant(self.tick))
    }

    pub fn advance(
        &mut self,
        outlet: &mut Outlet,
        arms: &[RigArm],
        reports: &[&ArmReport],
        now: Stamp,
    ) -> Result<(), End> {
        if self.path.is_none() && reports.iter().all(|report| report.engaged) {
            let beat = Beat {
                start: now,
                period: HOMING_PERIOD_S,
            };
            self.path = Some((Homing::new(&self.pose, arms, reports), beat));
        }
        let Some((path, beat)) = self
            .path
            .as_mut()
            .filter(|(_, beat)| now >= beat.instant(self.tick))
        else {
            return Ok(());
        };

        // Homing counts no time. After a stall it goes on from the last waypoint that the servo
        // had, and does not hurry.
        let missed = (now.since(beat.instant(self.tick)) / beat.period) as u32;
        if missed > 0 {
            self.tick += missed.min(HOMING_LOOKAHEAD - 1);
            beat.start = beat.start.plus(now.since(beat.instant(self.tick)));
        }

        let (names, actions) = path.step(self.tick, reports)?;
        outlet.try_send(
            0,
            JointTrajectory::new(beat.instant(self.tick), beat.period, &names, &actions),
        );
        self.tick += 1;
        Ok(())
    }
}
