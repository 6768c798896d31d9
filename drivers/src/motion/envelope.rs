//! The limits of one arm in a rig, and the proof that a motion can still be stopped inside them.

use serde::{Deserialize, Serialize};

use super::brake::Brake;
use super::{Kinematics, MotionFault};
use crate::Joints;

/// The tool's speed is checked at this many instants of a brake, against this share of its limit.
/// The rest of the limit covers what happens between them.
const TOOL_SPEED_SAMPLES: u32 = 16;
const TOOL_SPEED_SHARE: f64 = 0.95;

/// An arm that was stopped on a limit may be measured a little beyond it, and must be able to leave.
const START_SLACK_RAD: f64 = 0.02;
const START_SLACK_M: f64 = 0.01;

/// Limits of one joint, in radians and seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct JointLimits {
    pub min: f64,
    pub max: f64,
    pub velocity: f64,
    pub acceleration: f64,
    pub jerk: f64,
    pub taper: Option<Taper>,
}

/// A velocity limit that falls toward each end of a joint's range.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Taper {
    pub min: f64,
    pub max: f64,
    pub deceleration: f64,
    pub offset: f64,
}

impl JointLimits {
    /// The highest speed down at position `low`, and the highest speed up at position `high`.
    pub(super) fn speeds(&self, low: f64, high: f64) -> [f64; 2] {
        let Some(taper) = self.taper else {
            return [self.velocity; 2];
        };
        [low - taper.min, taper.max - high].map(|room| {
            ((2.0 * taper.deceleration * room.max(0.0)).sqrt() - taper.offset)
                .clamp(0.0, self.velocity)
        })
    }
}

/// A box in the arm's base frame, in metres. Its floor is the table plane.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Workspace {
    pub min: [f64; 3],
    pub max: [f64; 3],
}

/// When a difference between asked, commanded and measured positions becomes a fault.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Tolerances {
    /// How far the limits may keep a joint from what was asked.
    pub limiting_rad: f64,
    /// How far a joint may be from its setpoint.
    pub following_rad: f64,
    /// How long either may be exceeded.
    pub sustained_s: f64,
    /// How long the arm waits, braked, for commands to come back.
    pub silence_s: f64,
}

impl Default for Tolerances {
    fn default() -> Self {
        Self {
            limiting_rad: 0.05,
            following_rad: 0.15,
            sustained_s: 0.5,
            silence_s: 1.0,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Envelope {
    pub joints: Vec<JointLimits>,
    pub workspace: Workspace,
    /// The highest speed of the tool tip, in m/s.
    pub tool_speed: f64,
    pub tolerances: Tolerances,
    pub kinematics: Kinematics,
}

impl Envelope {
    /// Says why the arm may not be sent to `position`, if it may not.
    pub fn check(&self, position: &[f64]) -> Result<(), MotionFault> {
        self.check_within(position, 0.0, 0.0)
    }

    /// Says why no motion may start at `position`, if none may.
    pub fn check_start(&self, position: &[f64]) -> Result<(), MotionFault> {
        self.check_within(position, START_SLACK_RAD, START_SLACK_M)
    }

    /// Becomes `envelope`, stretched just enough to hold `position`. It allocates nothing.
    pub(super) fn stretch(&mut self, envelope: &Self, position: &[f64]) {
        for ((ours, theirs), &position) in
            self.joints.iter_mut().zip(&envelope.joints).zip(position)
        {
            (ours.min, ours.max) = (theirs.min.min(position), theirs.max.max(position));
        }

        self.workspace = envelope.workspace;
        for frame in envelope.kinematics.frames(position) {
            for (axis, &at) in frame.translation.vector.iter().enumerate() {
                self.workspace.min[axis] = self.workspace.min[axis].min(at);
                self.workspace.max[axis] = self.workspace.max[axis].max(at);
            }
        }
    }

    fn check_within(&self, position: &[f64], rad: f64, metres: f64) -> Result<(), MotionFault> {
        for (joint, (&position, limits)) in position.iter().zip(&self.joints).enumerate() {
            if !(limits.min - rad..=limits.max + rad).contains(&position) {
                return Err(MotionFault::OutsideLimits { joint, position });
            }
        }

        match self.clearance(position) {
            inside if inside >= -metres => Ok(()),
            outside => Err(MotionFault::OutsideWorkspace { metres: -outside }),
        }
    }

    /// Metres from the nearest joint or the tool tip to the workspace's walls; negative outside.
    pub fn clearance(&self, position: &[f64]) -> f64 {
        let Workspace { min, max } = self.workspace;

        self.kinematics
            .frames(position)
            .flat_map(|frame| {
                let point = frame.translation.vector;
                (0..3).map(move |axis| (point[axis] - min[axis]).min(max[axis] - point[axis]))
            })
            .fold(f64::INFINITY, f64::min)
    }

    /// Whether every setpoint of these brakes, taken each `period`, keeps within all limits.
    pub(super) fn contains(&self, brakes: &[Brake], period: f64) -> bool {
        let within_joint_limits = brakes.iter().zip(&self.joints).all(|(brake, limits)| {
            let [low, high] = brake.range();
            let [down, up] = limits.speeds(low, high);
            limits.min <= low
                && high <= limits.max
                && brake.peak_speeds[0] <= down
                && brake.peak_speeds[1] <= up
        });

        let duration = brakes.iter().map(Brake::duration).fold(0.0, f64::max);
        // No frame moves faster than this.
        let speed: f64 = (brakes.iter().zip(self.kinematics.reach()))
            .map(|(brake, reach)| brake.peak_speeds[0].max(brake.peak_speeds[1]) * reach)
            .sum();

        within_joint_limits
            && (speed <= self.tool_speed || self.keeps_tool_speed(brakes, duration))
            && self.stays_in_workspace(brakes, period, duration, speed)
    }

    /// Braking can speed the tool up, when a joint that cancelled another's motion stops first.
    fn keeps_tool_speed(&self, brakes: &[Brake], duration: f64) -> bool {
        (0..=TOOL_SPEED_SAMPLES).all(|sample| {
            let time = duration * f64::from(sample) / f64::from(TOOL_SPEED_SAMPLES);
            let (position, velocity): (Joints, Joints) =
                (brakes.iter().map(|brake| brake.at(time)))
                    .map(|motion| (motion.position, motion.velocity))
                    .unzip();
            self.kinematics.tool_speed(&position, &velocity) <= TOOL_SPEED_SHARE * self.tool_speed
        })
    }

    /// The cycles that it takes to cross the present clearance at `speed` need no check.
    /// Far from the walls one look covers the whole brake.
    fn stays_in_workspace(&self, brakes: &[Brake], period: f64, duration: f64, speed: f64) -> bool {
        let mut cycle = 0.0;
        loop {
            let time = cycle * period;
            let position: Joints = brakes.iter().map(|brake| brake.at(time).position).collect();
            let clearance = self.clearance(&position);

            if clearance < 0.0 {
                return false;
            }
            if clearance >= speed * (duration - time) {
                return true;
            }
            cycle += (clearance / (speed * period)).floor().max(1.0);
        }
    }
}
