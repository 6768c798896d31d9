//! Forward and inverse kinematics of a serial arm with revolute joints.

use nalgebra::{Isometry3, Matrix6, UnitQuaternion, Vector3, Vector6};
use serde::{Deserialize, Serialize};

use crate::{Joints, PerJoint};

/// One row of modified Denavit-Hartenberg parameters, in metres and radians.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Link {
    pub a: f64,
    pub alpha: f64,
    pub d: f64,
    /// Added to the joint's angle.
    #[serde(default)]
    pub offset: f64,
}

#[derive(Clone, Debug)]
pub struct Kinematics {
    /// Each joint's frame at angle zero, in the frame of the joint before it.
    mounts: PerJoint<Isometry3<f64>>,
    tool: Isometry3<f64>,
    reach: Joints,
}

impl Kinematics {
    /// `tool` is the tool tip in the last joint's frame.
    pub fn new(links: &[Link], tool: Isometry3<f64>) -> Self {
        let mounts: PerJoint<_> = links
            .iter()
            .map(|link| {
                Isometry3::new(Vector3::x() * link.a, Vector3::x() * link.alpha)
                    * Isometry3::new(Vector3::z() * link.d, Vector3::z() * link.offset)
            })
            .collect();

        let length = |pose: &Isometry3<f64>| pose.translation.vector.norm();
        let reach = (1..=mounts.len())
            .map(|next| mounts[next..].iter().map(length).sum::<f64>() + length(&tool))
            .collect();

        Self {
            mounts,
            tool,
            reach,
        }
    }

    /// Every joint's frame and then the tool tip's, in the frame of the base.
    pub fn frames(&self, position: &[f64]) -> impl Iterator<Item = Isometry3<f64>> {
        let turned = self.mounts.iter().zip(position).map(|(mount, &angle)| {
            mount * UnitQuaternion::from_axis_angle(&Vector3::z_axis(), angle)
        });

        turned
            .chain([self.tool])
            .scan(Isometry3::identity(), |pose, step| {
                *pose *= step;
                Some(*pose)
            })
    }

    pub fn tool(&self, position: &[f64]) -> Isometry3<f64> {
        self.frames(position).last().unwrap_or(self.tool)
    }

    /// For each joint, the tool tip's velocity and the axis of its turning, at 1 rad/s.
    fn jacobian(&self, position: &[f64]) -> PerJoint<(Vector3<f64>, Vector3<f64>)> {
        let tip = self.tool(position).translation.vector;
        (self.frames(position).take(position.len()))
            .map(|frame| {
                let axis = frame * Vector3::z();
                (axis.cross(&(tip - frame.translation.vector)), axis)
            })
            .collect()
    }

    /// The tool tip's speed in m/s.
    pub(super) fn tool_speed(&self, position: &[f64], velocity: &[f64]) -> f64 {
        let parts = self.jacobian(position).into_iter().zip(velocity);
        parts
            .map(|((linear, _), &velocity)| linear * velocity)
            .sum::<Vector3<f64>>()
            .norm()
    }

    /// For each joint, a bound on the distance from its axis to any frame that it moves.
    pub(super) fn reach(&self) -> &[f64] {
        &self.reach
    }

    /// Joint positions near `guess` that put the tool at `target`, by damped least squares.
    pub fn solve(&self, target: &Isometry3<f64>, guess: &Joints) -> Option<Joints> {
        let stack = |a: Vector3<f64>, b: Vector3<f64>| Vector6::new(a.x, a.y, a.z, b.x, b.y, b.z);
        let mut position = guess.clone();

        for _ in 0..100 {
            let tool = self.tool(&position);
            let tip = tool.translation.vector;
            let error = stack(
                target.translation.vector - tip,
                (target.rotation / tool.rotation).scaled_axis(),
            );
            if error.norm() < 1e-7 {
                return Some(position);
            }

            let jacobian: PerJoint<_> = (self.jacobian(&position).into_iter())
                .map(|(linear, axis)| stack(linear, axis))
                .collect();
            let gram: Matrix6<f64> = jacobian.iter().map(|c| c * c.transpose()).sum();
            let step = error.cap_magnitude(0.05);
            let pull = (gram + Matrix6::identity() * 1e-4).cholesky()?.solve(&step);

            for (angle, column) in position.iter_mut().zip(&jacobian) {
                *angle += column.dot(&pull);
            }
        }
        None
    }
}
