//! Turns a stream of widths into the few commands that the Franka Hand can take.
//!
//! It runs one command at a time, each to its end. Only a grasp holds an object, and a move that
//! meets one does not end. So narrow targets become one grasp, and the others become moves.

use crate::clock::Stamp;

/// A change of target that is worth a move, in metres.
const DEADBAND_M: f64 = 0.002;

/// A grip ends at this much above the width that starts one.
const HYSTERESIS_M: f64 = 0.004;

/// A closing move waits this long for a steady target, so as not to delay a grasp that follows.
const STEADY_S: f64 = 0.15;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Grasp,
    Move(f64),
}

pub struct Grip {
    grasp_below: f64,
    /// The newest target.
    target: Option<f64>,
    /// The target when it last changed by more than the deadband, and when that was.
    steady: (f64, Stamp),
    /// The last action that ran to its end, unless another has begun.
    pub done: Option<Action>,
}

impl Grip {
    pub fn new(grasp_below: f64, grasping: bool) -> Self {
        Self {
            grasp_below,
            target: None,
            steady: (f64::INFINITY, Stamp::default()),
            done: grasping.then_some(Action::Grasp),
        }
    }

    pub fn aim(&mut self, target: Option<f64>, now: Stamp) {
        self.target = target;
        if let Some(target) = target.filter(|target| (target - self.steady.0).abs() > DEADBAND_M) {
            self.steady = (target, now);
        }
    }

    /// What a Hand that stands still at `width` should do now.
    pub fn next(&self, width: f64, now: Stamp) -> Option<Action> {
        let target = self.target?;
        // A reported width can be older than the end of a move.
        let width = match self.done {
            Some(Action::Grasp) => {
                let opening = target > self.grasp_below + HYSTERESIS_M && target > width;
                return opening.then_some(Action::Move(target));
            }
            Some(Action::Move(reached)) => reached,
            None => width,
        };

        if target < self.grasp_below {
            return Some(Action::Grasp);
        }
        let steady = now.since(self.steady.1) >= STEADY_S;
        (target > width + DEADBAND_M || target < width - DEADBAND_M && steady)
            .then_some(Action::Move(target))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The actions for targets at 15 Hz, on a Hand that is instant and meets a 0.04 m block.
    fn actions(targets: &[f64]) -> Vec<Action> {
        let mut grip = Grip::new(0.06, false);
        let mut width = 0.08;
        let mut actions = Vec::new();
        for (tick, &target) in targets.iter().enumerate() {
            let now = Stamp(0).plus(tick as f64 / 15.0);
            grip.aim(Some(target), now);
            if let Some(action) = grip.next(width, now) {
                width = match action {
                    Action::Grasp => 0.04,
                    Action::Move(width) => width,
                };
                grip.done = Some(action);
                actions.push(action);
            }
        }
        actions
    }

    #[test]
    fn closing_ramp_is_one_grasp() {
        let ramp = [0.08, 0.076, 0.064, 0.04, 0.024, 0.02, 0.02];
        assert_eq!(actions(&ramp), [Action::Grasp]);
    }

    #[test]
    fn noise_neither_moves_the_fingers_nor_ends_a_grip() {
        assert_eq!(actions(&[0.079, 0.0785, 0.08, 0.079, 0.0785]), []);
        assert_eq!(actions(&[0.059, 0.062, 0.058, 0.063]), [Action::Grasp]);
    }

    #[test]
    fn steady_wide_target_is_a_move() {
        assert_eq!(actions(&[0.07; 6]), [Action::Move(0.07)]);
        assert_eq!(actions(&[0.02, 0.07]), [Action::Grasp, Action::Move(0.07)]);
    }
}
