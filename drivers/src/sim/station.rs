//! One arm at the table, and the one thing that it can grasp.
//!
//! Places are in metres, in the frame of a Franka that stands at the station.

use std::f64::consts::PI;
use std::sync::Arc;

use nalgebra::{Isometry3, Vector2, Vector3};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use crate::Joints;
use crate::arm::{ArmModel, panda, realman};
use crate::motion::Kinematics;

/// x and y on the table.
pub(super) type Place = [f64; 2];

/// The width of a prop where it is grasped, and its height.
pub(super) const PROP_SIZE: f64 = 0.04;

/// How far a prop's centre may be from the fingertips, sideways and in height, to be grasped.
const GRASP_RANGE: f64 = 0.025;

/// Fingertips above this height have withdrawn.
const WITHDRAWN_HEIGHT: f64 = 0.12;

/// The place that stays put when a task is drawn together for a short arm.
const MIDDLE: Place = [0.48, 0.0];

/// The type of arm that a task is laid out for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Model {
    #[default]
    Franka,
    Rm65,
}

impl Model {
    /// The simulated arm of this type.
    pub fn arm(self) -> ArmModel {
        match self {
            Self::Franka => panda::model(),
            Self::Rm65 => realman::Settings {
                tool_length_m: 0.12,
                ..realman::Settings::default()
            }
            .model(),
        }
    }

    /// The pose that tasks start from: the hand points down, above the middle of the table.
    pub fn home(self) -> &'static [f64] {
        match self {
            Self::Franka => &[0.0, -0.3, 0.0, -2.2, 0.0, 1.9, 0.785],
            Self::Rm65 => &[0.0, 0.2, 1.2, 0.0, 1.7416, PI],
        }
    }

    /// The arm's base at its station. An RM65 reaches along its own negative x.
    pub(super) fn mount(self) -> Isometry3<f64> {
        match self {
            Self::Franka => Isometry3::identity(),
            Self::Rm65 => Isometry3::new(Vector3::x() * 0.205, Vector3::z() * PI),
        }
    }

    /// The share of a Franka's distances that this arm's tasks have.
    pub(super) fn spread(self) -> f64 {
        match self {
            Self::Franka => 1.0,
            Self::Rm65 => 0.8,
        }
    }

    /// How much longer than a Franka this arm takes over a stroke.
    pub(super) fn slowness(self) -> f64 {
        match self {
            Self::Franka => 1.0,
            Self::Rm65 => 1.3,
        }
    }

    /// Where a place in a Franka's task lies for this arm.
    pub(super) fn place(self, place: Place) -> Place {
        [0, 1].map(|axis| place[axis] + (MIDDLE[axis] - place[axis]) * (1.0 - self.spread()))
    }

    /// The same, moved by up to 1.5 cm each way.
    pub(super) fn scatter(self, place: Place, rng: &mut ChaCha8Rng) -> Place {
        self.place(near(place, 0.015, rng))
    }
}

impl std::str::FromStr for Model {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(name))
    }
}

pub(super) fn near(place: Place, by: f64, rng: &mut ChaCha8Rng) -> Place {
    place.map(|x| x + rng.random_range(-by..by))
}

/// An arm as the scene draws and follows it. It need not be a simulated one.
#[derive(Clone, Debug)]
pub struct Body {
    pub model: Model,
    pub kinematics: Kinematics,
    pub home: Joints,
    /// The gripper's widest opening.
    pub widest: f64,
}

impl Body {
    pub fn simulated(model: Model) -> Self {
        let arm = model.arm();
        Self {
            model,
            kinematics: arm.kinematics,
            home: model.home().iter().copied().collect(),
            widest: arm.gripper_width,
        }
    }

    /// The fingertips in the station's frame.
    pub(super) fn hand(&self, joints: &[f64]) -> Isometry3<f64> {
        self.model.mount() * self.kinematics.tool(joints)
    }

    /// The joints that put the fingertips at `tip`, with the hand turned as it is at home.
    pub fn reach(&self, tip: [f64; 3]) -> Option<Joints> {
        let target = Isometry3::from_parts(tip.into(), self.hand(&self.home).rotation);
        (self.kinematics).solve(&self.model.mount().inv_mul(&target), &self.home)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Station {
    pub body: Arc<Body>,
    pub joints: Joints,
    pub gripper_width: f64,
    tip_height: f64,
    /// The centre of the block, scoop, pot or hammer.
    pub prop: Vector3<f64>,
    /// The prop's offset from the fingertips while it is held.
    grip: Option<Vector3<f64>>,
}

impl Station {
    pub fn new(body: &Body, [x, y]: Place) -> Self {
        Self {
            joints: body.home.clone(),
            gripper_width: body.widest,
            tip_height: body.hand(&body.home).translation.z,
            prop: Vector3::new(x, y, PROP_SIZE / 2.0),
            grip: None,
            body: Arc::new(body.clone()),
        }
    }

    pub fn follow(&mut self, joints: &Joints, gripper_width: f64) {
        let tip = self.body.hand(joints).translation.vector;
        let offset = self.prop - tip;

        let closed = gripper_width <= PROP_SIZE;
        let just_closed = closed && self.gripper_width > PROP_SIZE;
        if just_closed && offset.xy().norm() < GRASP_RANGE && offset.z.abs() < GRASP_RANGE {
            // The fingers close along y, and centre the prop between them.
            self.grip = Some(Vector3::new(offset.x, 0.0, offset.z));
        } else if !closed {
            self.grip = None;
        }

        match self.grip {
            Some(grip) => self.prop = tip + grip,
            None => self.prop.z = 0.0,
        }
        self.prop.z = self.prop.z.max(PROP_SIZE / 2.0);

        self.joints.clone_from(joints);
        (self.gripper_width, self.tip_height) = (gripper_width, tip.z);
    }

    pub fn holds(&self) -> bool {
        self.grip.is_some()
    }

    pub fn withdrawn(&self) -> bool {
        self.tip_height > WITHDRAWN_HEIGHT
    }

    /// The way from a place to the prop, seen from above.
    pub fn prop_from(&self, place: Place) -> Vector2<f64> {
        self.prop.xy() - Vector2::from(place)
    }

    pub fn prop_is_over(&self, place: Place, radius: f64) -> bool {
        self.prop_from(place).norm() < radius
    }
}
