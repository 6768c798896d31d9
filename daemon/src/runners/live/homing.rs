//! A live homing move. Its commands take the same way to the servos as a policy's.

use tactus_drivers::clock::Stamp;

use super::outlet::Outlet;
use crate::control::beat::Beat;
use crate::control::homing::{HOMING_PERIOD_S, Homing};
use crate::control::joints::ArmReport;
use crate::control::{End, LOOKAHEAD};
use crate::messages::ros::JointTrajectory;

pub struct GoingHome {
    path: Homing,
    beat: Beat,
    tick: u32,
}

impl GoingHome {
    pub fn begin(path: Homing, now: Stamp) -> Self {
        let beat = Beat {
            start: now,
            period: HOMING_PERIOD_S,
        };
        Self {
            path,
            beat,
            tick: 0,
        }
    }

    pub fn due(&self) -> Stamp {
        self.beat.instant(self.tick)
    }

    pub fn advance(
        &mut self,
        outlet: &mut Outlet,
        reports: &[&ArmReport],
        now: Stamp,
    ) -> Result<(), End> {
        if now < self.due() {
            return Ok(());
        }
        // Homing counts no time. After a stall it goes on from the last waypoint that the servo
        // had, and does not hurry.
        let missed = (now.since(self.due()) / self.beat.period) as u32;
        if missed > 0 {
            self.tick += missed.min(LOOKAHEAD - 1);
            self.beat.start = self.beat.start.plus(now.since(self.due()));
        }

        let (names, actions) = self.path.step(self.tick, reports)?;
        outlet.try_send(
            0,
            JointTrajectory::new(self.due(), self.beat.period, &names, &actions),
        );
        self.tick += 1;
        Ok(())
    }
}
