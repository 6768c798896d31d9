//! Keeps the workspaces of a rig's arms apart, since no servo knows where another arm is.

use std::collections::BTreeMap;

use tactus_drivers::motion::Workspace;

use super::section::{Checked, Section};
use crate::config::{ArmConfig, Base};

/// A workspace in the rig's frame.
struct Placed {
    corners: Vec<[f64; 3]>,
    /// The directions of its edges.
    axes: [[f64; 3]; 3],
}

impl Placed {
    fn new(workspace: &Workspace, base: &Base) -> Self {
        let (sin, cos) = base.yaw_rad.sin_cos();
        let corner = |index: usize| {
            let [x, y, z] =
                [0, 1, 2].map(|axis| [workspace.min, workspace.max][index >> axis & 1][axis]);
            let [at_x, at_y, at_z] = base.position;
            [at_x + cos * x - sin * y, at_y + sin * x + cos * y, at_z + z]
        };

        Self {
            corners: (0..8).map(corner).collect(),
            axes: [[cos, sin, 0.0], [-sin, cos, 0.0], [0.0, 0.0, 1.0]],
        }
    }

    fn shadow(&self, axis: &[f64; 3]) -> (f64, f64) {
        let along = |corner: &[f64; 3]| corner.iter().zip(axis).map(|(a, b)| a * b).sum::<f64>();
        (self.corners.iter().map(along)).fold((f64::MAX, f64::MIN), |(low, high), x| {
            (low.min(x), high.max(x))
        })
    }

    /// Two upright boxes are apart exactly if their shadows are, along some edge of either.
    fn is_apart_from(&self, other: &Self) -> bool {
        self.axes.iter().chain(&other.axes).any(|axis| {
            let (ours, theirs) = (self.shadow(axis), other.shadow(axis));
            ours.1 <= theirs.0 || theirs.1 <= ours.0
        })
    }
}

pub(super) fn check_apart(section: &Section<'_>, arms: &BTreeMap<String, ArmConfig>) -> Checked {
    let mut placed: Vec<(&String, Placed)> = Vec::new();

    for (name, arm) in arms.iter().filter(|_| arms.len() > 1) {
        let section = section.table(name);
        let problem = "a rig of several arms must say where each stands, as \
            { position = [x, y, z], yaw_rad = 0.0 }";
        let base = (arm
            .base
            .filter(|base| (base.position.iter().sum::<f64>() + base.yaw_rad).is_finite()))
        .ok_or_else(|| section.error("base", problem))?;

        let workspace = Placed::new(&arm.workspace, &base);
        for (other, theirs) in &placed {
            let problem =
                format!("overlaps arms.{other}.workspace; shrink one, or correct a `base`");
            section.require(workspace.is_apart_from(theirs), "workspace", problem)?;
        }
        placed.push((name, workspace));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::f64::consts::{FRAC_PI_4, PI};

    use super::*;

    fn apart(position: [f64; 3], yaw_rad: f64) -> bool {
        let workspace = Workspace {
            min: [0.0, -0.5, 0.0],
            max: [1.0, 0.5, 1.0],
        };
        let origin = Base {
            position: [0.0; 3],
            yaw_rad: 0.0,
        };
        Placed::new(&workspace, &origin)
            .is_apart_from(&Placed::new(&workspace, &Base { position, yaw_rad }))
    }

    #[test]
    fn overlap_takes_the_bases_place_and_turn_into_account() {
        assert!(apart([0.0, 1.01, 0.0], 0.0) && !apart([0.0, 0.99, 0.0], 0.0));
        assert!(apart([2.01, 0.0, 0.0], PI) && !apart([1.99, 0.0, 0.0], PI));
        assert!(apart([0.0, 0.0, 1.01], 0.0));
        // Turned by 45 degrees beside a corner, only the turned box's own edge separates them.
        assert!(apart([1.01, 0.51, 0.0], FRAC_PI_4) && !apart([0.99, 0.49, 0.0], FRAC_PI_4));
    }
}
