//! The world on the table. It follows the joint state it is given, and moves the block with it.

use std::fmt;
use std::str::FromStr;

use nalgebra::Vector3;
use serde::{Deserialize, Serialize};

use super::HOME;
use super::recall::{Layout, Recall, Verdict};
use crate::Joints;
use crate::arm::panda;
use crate::clock::Stamp;
use crate::motion::Kinematics;

/// The block's edge in metres.
pub(super) const BLOCK_SIZE: f64 = 0.04;

/// How far the block's centre may be from the fingertips, sideways and in height, to be grasped.
const GRASP_RANGE: f64 = 0.025;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Task {
    #[default]
    Recall,
}

impl Task {
    /// What a policy that reads language is told.
    pub fn instruction(self) -> &'static str {
        match self {
            Self::Recall => "move the block to the tray, then put it back on its pad",
        }
    }
}

impl FromStr for Task {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(name))
    }
}

impl fmt::Display for Task {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Block {
    pub centre: Vector3<f64>,
    /// Its offset from the fingertips while it is held.
    pub grip: Option<Vector3<f64>>,
}

#[derive(Clone, Debug)]
pub struct Scene {
    pub(super) kinematics: Kinematics,
    pub(super) joints: Joints,
    pub(super) gripper_width: f64,
    pub(super) block: Block,
    pub(super) recall: Recall,
}

impl Scene {
    /// The start of the episode with this seed, with the arm at home.
    pub fn new(task: Task, seed: u64) -> Self {
        let recall = match task {
            Task::Recall => Recall::new(seed),
        };
        let model = panda::model();
        let [x, y] = recall.layout.block;

        Self {
            kinematics: model.kinematics,
            joints: HOME.into_iter().collect(),
            gripper_width: model.gripper_width,
            block: Block {
                centre: Vector3::new(x, y, BLOCK_SIZE / 2.0),
                grip: None,
            },
            recall,
        }
    }

    /// Draws and follows another arm than the Franka.
    pub fn with_arm(self, kinematics: &Kinematics, joints: &Joints) -> Self {
        Self {
            kinematics: kinematics.clone(),
            joints: joints.clone(),
            ..self
        }
    }

    pub fn follow(&mut self, now: Stamp, joints: &Joints, gripper_width: f64) {
        let tip = self.kinematics.tool(joints).translation.vector;
        let offset = self.block.centre - tip;

        let closed = gripper_width <= BLOCK_SIZE;
        let just_closed = closed && self.gripper_width > BLOCK_SIZE;
        if just_closed && offset.xy().norm() < GRASP_RANGE && offset.z.abs() < GRASP_RANGE {
            // The fingers close along y, and centre the block between them.
            self.block.grip = Some(Vector3::new(offset.x, 0.0, offset.z));
        } else if !closed {
            self.block.grip = None;
        }

        match self.block.grip {
            Some(grip) => self.block.centre = tip + grip,
            None => self.block.centre.z = 0.0,
        }
        self.block.centre.z = self.block.centre.z.max(BLOCK_SIZE / 2.0);

        self.joints.clone_from(joints);
        self.gripper_width = gripper_width;
        self.recall.judge(now, &self.block, tip.z);
    }

    pub fn layout(&self) -> &Layout {
        &self.recall.layout
    }

    pub fn verdict(&self) -> Verdict {
        self.recall.verdict()
    }
}
