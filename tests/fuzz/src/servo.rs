//! The simulator's arm side on simulated time, with its limits checked on every cycle.

use std::sync::LazyLock;

use tactus::config::Config;
use tactus::messages::JointCommand;
use tactus::messages::ros::JointTrajectory;
use tactus::rig::{Rig, RigArm};
use tactus::runners::arm::ArmSide;
use tactus_drivers::Joints;
use tactus_drivers::arm::Devices;
use tactus_drivers::clock::Stamp;
use tactus_drivers::sim::{Model, Task};

pub static RIG: LazyLock<Rig> =
    LazyLock::new(|| Rig::new(Config::simulator(Task::Recall, Model::Franka)).unwrap());

/// A motion may start this far outside a joint's range.
const START_SLACK_RAD: f64 = 0.02;
const PERIOD_S: f64 = 0.001;

/// The home pose, and an open gripper.
pub fn home() -> Vec<f64> {
    [&RIG.arms[0].home[..], &[RIG.arms[0].gripper_width]].concat()
}

/// A small move of the first joint, from time zero on.
pub fn nudge(waypoints: usize) -> JointTrajectory {
    let mut actions = vec![home(); waypoints];
    for (action, step) in actions.iter_mut().zip(1..) {
        action[0] += 0.01 * f64::from(step);
    }
    JointTrajectory::new(Stamp(0), 0.03, &RIG.joint_names(), &actions)
}

pub struct Bench {
    pub side: ArmSide,
    sequence: u64,
    last: Option<Joints>,
}

impl Bench {
    pub fn started(open: impl Fn(&RigArm) -> Devices) -> Self {
        let side = ArmSide::new(&RIG, "boot", open).unwrap();
        side.gate.open(1, 0);
        Self {
            side,
            sequence: 0,
            last: None,
        }
    }

    /// Says whether the inlet took it.
    pub fn send(&mut self, trajectory: JointTrajectory) -> bool {
        self.sequence += 1;
        let command = JointCommand::new("boot", 1, self.sequence, trajectory);
        let now = self.side.servos[0].at();
        self.side.inlet.accept(&command, now).is_ok()
    }

    pub fn run(&mut self, cycles: u32) {
        let arm = &RIG.arms[0];
        for _ in 0..cycles {
            let report = self.side.servos[0].cycle();
            self.side.grippers[0].cycle(report.at);

            let (_, target) = report.gripper.unwrap();
            assert!((0.0..=arm.gripper_width).contains(&target), "{report:?}");

            let last = self.last.take();
            if !report.engaged {
                continue;
            }
            for (joint, limits) in arm.envelope.joints.iter().enumerate() {
                let position = report.commanded[joint];
                let range = limits.min - START_SLACK_RAD..=limits.max + START_SLACK_RAD;
                assert!(range.contains(&position), "{report:?}");

                let step = last.as_ref().map_or(0.0, |last| position - last[joint]);
                assert!(step.abs() <= limits.velocity * PERIOD_S, "{report:?}");
            }
            self.last = Some(report.commanded);
        }
    }
}
