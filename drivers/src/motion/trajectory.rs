//! Timed waypoints, and the smooth reference that the servo follows through them.

use arrayvec::ArrayVec;

use super::JointMotion;
use crate::Joints;
use crate::clock::Stamp;

pub const MAX_WAYPOINTS: usize = 32;

/// A waypoint due sooner than this after a join is passed over: reaching it would take a jolt.
const MIN_LEAD_S: f64 = 0.02;

#[derive(Clone, Debug, PartialEq)]
pub struct Waypoint {
    pub due: Stamp,
    pub position: Joints,
    /// The gripper's opening in metres, if the arm has one.
    pub gripper: Option<f64>,
}

/// Waypoints in the order in which they are due.
pub type Trajectory = ArrayVec<Waypoint, MAX_WAYPOINTS>;

/// The share of a rest-to-rest move that is done after `phase` (0 to 1) of its time.
pub fn minimum_jerk(phase: f64) -> f64 {
    let s = phase.clamp(0.0, 1.0);
    s.powi(3) * (10.0 + s * (6.0 * s - 15.0))
}

/// A cubic spline from the commanded state through the waypoints, at rest at the last one.
/// Its slopes are limited so that it does not swing past a waypoint.
#[derive(Clone, Debug)]
pub(super) struct Reference {
    knots: ArrayVec<Waypoint, { MAX_WAYPOINTS + 1 }>,
    join_velocity: Joints,
    /// What was being asked for at the join. It differs from the first knot while limited.
    asked_at_join: Joints,
    /// Each joint's highest speed from one waypoint to the next.
    pace: Joints,
}

/// The reference of one joint at one instant.
pub(super) struct Target {
    pub motion: JointMotion,
    pub jerk: f64,
    /// Where the waypoints want the joint now, whatever the limits have done to it.
    pub asked: f64,
    /// The lowest and highest of the waypoints still to come.
    pub span: (f64, f64),
    /// The highest speed that the waypoints themselves ask for.
    pub pace: f64,
}

impl Reference {
    /// `None` if all the waypoints have expired.
    pub fn join(
        now: Stamp,
        commanded: &[JointMotion],
        asked: Joints,
        trajectory: &Trajectory,
    ) -> Option<Self> {
        let mut knots = ArrayVec::new();
        knots.push(Waypoint {
            due: now,
            position: commanded.iter().map(|joint| joint.position).collect(),
            gripper: None,
        });
        for waypoint in trajectory {
            let lead = if knots.len() == 1 { MIN_LEAD_S } else { 0.0 };
            if waypoint.due.since(knots[knots.len() - 1].due) > lead {
                knots.push(waypoint.clone());
            }
        }

        let pace = |joint: usize| {
            let speeds = trajectory.windows(2).map(|pair| {
                (pair[1].position[joint] - pair[0].position[joint]).abs()
                    / pair[1].due.since(pair[0].due)
            });
            speeds.fold(0.0, f64::max)
        };

        (knots.len() > 1).then(|| Self {
            knots,
            pace: (0..commanded.len()).map(pace).collect(),
            join_velocity: commanded.iter().map(|joint| joint.velocity).collect(),
            asked_at_join: asked,
        })
    }

    /// The index of the knot that the arm is heading for; `None` after the last.
    pub fn heading_for(&self, now: Stamp) -> Option<usize> {
        (1..self.knots.len()).find(|&knot| now <= self.knots[knot].due)
    }

    pub fn gripper(&self, knot: usize) -> Option<f64> {
        self.knots[knot].gripper
    }

    pub fn target(&self, knot: usize, joint: usize, now: Stamp) -> Target {
        let (from, to) = (&self.knots[knot - 1], &self.knots[knot]);
        let (length, time) = (to.due.since(from.due), now.since(from.due));

        let slope = self.slope(knot, joint);
        let (enter, leave) = (self.velocity(knot - 1, joint), self.velocity(knot, joint));
        let start = JointMotion {
            position: from.position[joint],
            velocity: enter,
            acceleration: (6.0 * slope - 4.0 * enter - 2.0 * leave) / length,
        };
        let jerk = 6.0 * (enter + leave - 2.0 * slope) / length.powi(2);

        let asked_from = match knot {
            1 => self.asked_at_join[joint],
            _ => from.position[joint],
        };
        let to_come = self.knots[knot..].iter().map(|knot| knot.position[joint]);

        Target {
            motion: start.advance(jerk, time),
            jerk,
            pace: self.pace[joint],
            asked: asked_from + (to.position[joint] - asked_from) * time / length,
            span: (
                to_come.clone().fold(f64::INFINITY, f64::min),
                to_come.fold(f64::NEG_INFINITY, f64::max),
            ),
        }
    }

    /// The mean velocity on the way to `knot`.
    fn slope(&self, knot: usize, joint: usize) -> f64 {
        let (from, to) = (&self.knots[knot - 1], &self.knots[knot]);
        (to.position[joint] - from.position[joint]) / to.due.since(from.due)
    }

    fn velocity(&self, knot: usize, joint: usize) -> f64 {
        if knot == 0 {
            return self.join_velocity[joint];
        }
        if knot + 1 == self.knots.len() {
            return 0.0;
        }

        // The harmonic mean of the two slopes keeps a cubic monotonic (Fritsch and Butland).
        let (before, after) = (self.slope(knot, joint), self.slope(knot + 1, joint));
        if before * after > 0.0 {
            2.0 * before * after / (before + after)
        } else {
            0.0
        }
    }
}
