//! The arms' recent states, and the joints at any instant among them.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use tactus_drivers::Joints;
use tactus_drivers::clock::Stamp;
use tactus_drivers::motion::MotionFault;
use tactus_drivers::sim::Scene;

use super::beat::BACKLOG_LIMIT_S;

/// Servo cycles that are kept with a fault.
const LEAD_UP: usize = 50;

/// What a servo says after each cycle.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ArmReport {
    pub at: Stamp,
    pub measured: Joints,
    pub commanded: Joints,
    /// The gripper's measured opening and its target, in metres.
    pub gripper: Option<(f64, f64)>,
    pub limited: bool,
    /// The arm is under the servo's control: from the start of a motion until it is at rest again.
    pub engaged: bool,
    /// The last motion is quite over: the driver has let go, and the gripper holds.
    pub settled: bool,
    /// The arm could not be read, so `measured` is from an earlier cycle.
    pub stale: bool,
    /// The arm's host is out of reach, so nothing but the fault is known.
    #[serde(skip)]
    pub unheard: bool,
    /// On the first cycle after a stop, the time of its setpoint.
    pub braking_began: Option<Stamp>,
    /// Seconds from `at` until the servo ran, if it was waiting at that instant.
    pub woke_late_by: Option<f64>,
    #[serde(skip)]
    pub fault: Option<MotionFault>,
    /// How many `recover` requests the servo has carried out.
    pub recoveries: u64,
}

/// The whole robot at one instant, in the rig's order of joints.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JointSample {
    pub measured: Vec<f64>,
    /// The setpoints, after limiting.
    pub commanded: Vec<f64>,
    /// A limit shaped some setpoint in the period up to this instant.
    pub limited: bool,
}

impl ArmReport {
    /// Measured and commanded position of each joint, and then of the gripper.
    pub fn positions(&self) -> impl Iterator<Item = (f64, f64)> {
        (self
            .measured
            .iter()
            .copied()
            .zip(self.commanded.iter().copied()))
        .chain(self.gripper)
    }

    /// Moves an arm of the simulator's scene to this state. One with no gripper grasps nothing.
    pub fn show_in(&self, scene: &mut Scene, arm: usize) {
        scene.follow(
            arm,
            &self.measured,
            self.gripper.map_or(0.0, |(width, _)| width),
        );
    }
}

pub struct JointHistory {
    arms: Vec<VecDeque<ArmReport>>,
}

impl JointHistory {
    pub fn new(arms: usize) -> Self {
        Self {
            arms: vec![VecDeque::new(); arms],
        }
    }

    pub fn push(&mut self, arm: usize, report: ArmReport) {
        let reports = &mut self.arms[arm];
        let keep_from = report.at.plus(-2.0 * BACKLOG_LIMIT_S);
        while reports.front().is_some_and(|oldest| oldest.at < keep_from) {
            reports.pop_front();
        }
        reports.push_back(report);
    }

    /// Each arm's newest report.
    pub fn latest(&self) -> impl Iterator<Item = Option<&ArmReport>> {
        self.arms.iter().map(VecDeque::back)
    }

    /// An arm's reports that led up to its fault, or else its newest ones.
    pub fn lead_up(&self, arm: usize) -> impl Iterator<Item = &ArmReport> {
        let reports = &self.arms[arm];
        let healthy = reports.iter().rposition(|report| report.fault.is_none());
        let end = healthy.map_or(0, |last| (last + 2).min(reports.len()));
        reports.range(end.saturating_sub(LEAD_UP)..end)
    }

    /// Interpolates to `instant`. `None` until every arm has reported at or after it.
    pub fn sample(&self, instant: Stamp, period: f64) -> Option<JointSample> {
        let mut sample = JointSample::default();

        for reports in &self.arms {
            let next = reports.partition_point(|report| report.at < instant);
            let (before, after) = (reports.get(next.saturating_sub(1))?, reports.get(next)?);
            let share = match after.at.since(before.at) {
                0.0 => 0.0,
                gap => instant.since(before.at) / gap,
            };

            for (from, to) in before.positions().zip(after.positions()) {
                sample.measured.push(from.0 + (to.0 - from.0) * share);
                sample.commanded.push(from.1 + (to.1 - from.1) * share);
            }
            sample.limited |= (reports.range(..next).rev())
                .take_while(|report| instant.since(report.at) <= period)
                .any(|report| report.limited);
        }
        Some(sample)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(ms: i64, position: f64) -> ArmReport {
        ArmReport {
            at: Stamp(ms * 1_000_000),
            measured: [position].into_iter().collect(),
            commanded: [-position].into_iter().collect(),
            ..ArmReport::default()
        }
    }

    #[test]
    fn arms_at_different_rates_are_interpolated_to_one_instant() {
        let mut history = JointHistory::new(2);
        history.push(0, report(0, 0.0));
        history.push(0, report(8, 8.0));
        history.push(1, report(1, 10.0));
        assert_eq!(history.sample(Stamp(2_000_000), 0.1), None);

        history.push(1, report(3, 20.0));
        let sample = history.sample(Stamp(2_000_000), 0.1).unwrap();
        assert_eq!(sample.measured, [2.0, 15.0]);
        assert_eq!(sample.commanded, [-2.0, -15.0]);
    }
}
