//! The world on the table. It follows the joint states that it is given, and judges the task.

use arrayvec::ArrayVec;

use super::station::{Body, Station};
use super::tasks::{Game, Ruling, Task};
use crate::Joints;
use crate::clock::Stamp;

/// How far the task has come, judged from the world's state alone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Verdict {
    /// The last stage reached.
    pub stage: &'static str,
    /// Set once the task is decided: success, or what went wrong.
    pub result: Ruling,
    /// In `timer`, how long the pot was on the stove.
    pub waited_s: Option<f64>,
}

#[derive(Clone, Debug)]
pub struct Scene {
    pub(super) stations: ArrayVec<Station, 2>,
    pub(super) game: Game,
    result: Ruling,
}

impl Scene {
    /// The start of an episode, with the arms at home. There must be `task.arms()` bodies, and the
    /// instruction must have passed `task.check_instruction`.
    pub fn new(task: Task, seed: u64, instruction: &str, bodies: &[Body]) -> Self {
        let game = task.set_up(seed, instruction, bodies);
        let stations = (bodies.iter().enumerate())
            .map(|(arm, body)| Station::new(body, game.rules().prop_place(arm)))
            .collect();
        Self {
            stations,
            game,
            result: None,
        }
    }

    /// Moves one arm to a state. An arm that has no part in the task is ignored.
    pub fn follow(&mut self, arm: usize, joints: &Joints, gripper_width: f64) {
        if let Some(station) = self.stations.get_mut(arm) {
            station.follow(joints, gripper_width);
        }
    }

    /// Judges the world as it stands, until the task is decided.
    pub fn judge(&mut self, now: Stamp) {
        if self.result.is_none() {
            self.result = self.game.rules_mut().judge(now, &self.stations);
        }
    }

    /// What the seed has chosen, by name.
    pub fn layout(&self) -> serde_json::Value {
        self.game.rules().layout()
    }

    /// What a policy must remember at this moment, as values of about unit size.
    pub fn progress(&self) -> Vec<f64> {
        self.game.rules().progress()
    }

    pub fn verdict(&self) -> Verdict {
        let rules = self.game.rules();
        Verdict {
            stage: rules.stage(),
            result: self.result,
            waited_s: rules.waited_s(),
        }
    }
}
