//! The shape of a recording's arms, for viewers and for the speed of the tools.

use maud::{Html, html};
use nalgebra::{Isometry3, UnitQuaternion, Vector3};
use serde::Deserialize;
use tactus_drivers::clock::Stamp;
use tactus_drivers::motion::Kinematics;

use super::Header;
use crate::config::Config;
use crate::messages::ros::{self, TransformStamped, Transforms};
use crate::rig::arms_of;

const WORLD: &str = "world";
/// Rerun's 3-D view begins at this frame, and shows no arm that does not hang from it.
const RERUN_ROOT: &str = "tf#/";
const RADIUS_M: f64 = 0.035;

struct Arm {
    kinematics: Kinematics,
    base: Isometry3<f64>,
    /// Each joint's place among the recording's.
    places: Vec<usize>,
    /// The world, the base, each link and the tool.
    frames: Vec<String>,
}

/// It has no arms if the recording has no rig.
pub(super) struct Skeleton(Vec<Arm>);

fn triple(values: impl Into<[f64; 3]>) -> String {
    values.into().map(|value| format!("{value:.5}")).join(" ")
}

fn origin(at: Vector3<f64>, turn: UnitQuaternion<f64>) -> Html {
    html! { origin xyz=(triple(at)) rpy=(triple(turn.euler_angles())) {} }
}

/// A ball at a frame, and a rod from there to the next.
fn shapes(to_next: Vector3<f64>) -> Html {
    let turn = UnitQuaternion::rotation_between(&Vector3::z(), &to_next).unwrap_or_default();
    html! {
        visual {
            geometry { sphere radius=(1.3 * RADIUS_M) {} }
            material name="joint" { color rgba="0.9 0.5 0.1 1" {} }
        }
        @if to_next.norm() > RADIUS_M {
            visual {
                (origin(to_next / 2.0, turn))
                geometry { cylinder radius=(RADIUS_M) length=(to_next.norm()) {} }
                material name="rod" { color rgba="0.8 0.8 0.8 1" {} }
            }
        }
    }
}

impl Arm {
    /// From the base to the tool, in the world.
    fn poses(&self, joints: impl Fn(usize) -> f64) -> Vec<Isometry3<f64>> {
        let angles: Vec<_> = self.places.iter().map(|&place| joints(place)).collect();
        let moved = self.kinematics.frames(&angles).map(|pose| self.base * pose);
        std::iter::once(self.base).chain(moved).collect()
    }

    /// Each frame's parent and name, and its pose in the parent.
    fn steps(&self, joints: impl Fn(usize) -> f64) -> Vec<(&String, &String, Isometry3<f64>)> {
        let mut parent = Isometry3::identity();
        (self.frames.windows(2).zip(self.poses(joints)))
            .map(|(names, pose)| {
                (
                    &names[0],
                    &names[1],
                    std::mem::replace(&mut parent, pose).inv_mul(&pose),
                )
            })
            .collect()
    }
}

impl Skeleton {
    pub fn of(header: &Header) -> Self {
        let arms = |config: Config| {
            let arms = arms_of(&config).ok()?.into_iter().map(|arm| {
                let place =
                    |name: &String| header.joints.iter().position(|joint| joint.name == *name);
                let links = (1..=arm.joints.len()).map(|link| format!("link{link}"));
                let own = ["base".into()]
                    .into_iter()
                    .chain(links)
                    .chain(["tool".into()]);
                let own = own.map(|frame| format!("{}_{frame}", arm.name));
                Some(Arm {
                    base: config.arms[&arm.name]
                        .base
                        .map_or(Isometry3::identity(), |base| {
                            Isometry3::new(base.position.into(), Vector3::z() * base.yaw_rad)
                        }),
                    places: arm.joints.iter().map(place).collect::<Option<_>>()?,
                    frames: [WORLD.into()].into_iter().chain(own).collect(),
                    kinematics: arm.envelope.kinematics.clone(),
                })
            });
            arms.collect()
        };
        Self(
            Config::deserialize(&header.config)
                .ok()
                .and_then(arms)
                .unwrap_or_default(),
        )
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The coordinates of every tool tip.
    pub fn tips(&self, joints: &[f64]) -> Vec<f64> {
        let tips = self
            .0
            .iter()
            .filter_map(|arm| arm.poses(|place| joints[place]).pop());
        tips.flat_map(|tip| <[f64; 3]>::from(tip.translation))
            .collect()
    }

    pub fn transforms(&self, instant: Stamp, joints: &[f64]) -> Transforms {
        let stamped = |parent: &str, child: &str, pose: Isometry3<f64>| TransformStamped {
            header: ros::Header::new(instant, parent),
            child_frame_id: child.into(),
            translation: pose.translation.into(),
            rotation: pose.rotation.coords.into(),
        };
        let mut transforms = vec![stamped(RERUN_ROOT, WORLD, Isometry3::identity())];
        let steps = self
            .0
            .iter()
            .flat_map(|arm| arm.steps(|place| joints[place]));
        transforms.extend(steps.map(|(parent, child, pose)| stamped(parent, child, pose)));
        Transforms { transforms }
    }

    /// Rods and balls on the frames that `transforms` moves.
    pub fn urdf(&self) -> String {
        let robot = html! {
            robot name="tactus" {
                link name=(WORLD) {}
                @for steps in self.0.iter().map(|arm| arm.steps(|_| 0.0)) {
                    @for (place, (parent, child, pose)) in steps.iter().enumerate() {
                        link name=(child) {
                            @if let Some((.., next)) = steps.get(place + 1) { (shapes(next.translation.vector)) }
                        }
                        @let turns = (1..steps.len() - 1).contains(&place);
                        joint name={ (child) "_joint" } type=(if turns { "continuous" } else { "fixed" }) {
                            parent link=(parent) {}
                            child link=(child) {}
                            (origin(pose.translation.vector, pose.rotation))
                            axis xyz="0 0 1" {}
                        }
                    }
                }
            }
        };
        robot.into_string()
    }
}
