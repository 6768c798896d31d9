//! The scripted expert: it turns a task's scripts into actions. Unlike a policy, it reads the
//! world's state.

use std::sync::Arc;

use rand::RngExt;
use rand_distr::StandardNormal;

use super::script::Script;
use super::{Body, Scene, Variation};

/// The executed actions wander round the clean ones, which shows a learner how to come back.
const WANDER_RAD: f64 = 0.018;
const WANDER_TIME_S: f64 = 0.3;

/// Actions hold each arm's joint targets and then its gripper's width.
pub struct ExpertStep {
    /// What a policy should learn for this tick.
    pub clean: Vec<f64>,
    /// What to execute on this tick and the following ones.
    pub executed: Vec<Vec<f64>>,
    /// This tick commits to something that only memory, or a lamp, can tell.
    pub decision: bool,
}

pub struct Expert {
    hands: Vec<Hand>,
    period: f64,
}

struct Hand {
    body: Arc<Body>,
    script: Script,
    /// Per tick and joint: white noise smoothed once, and twice.
    wander: Vec<Vec<[f64; 2]>>,
}

impl Expert {
    /// `period` is the time between ticks, in seconds.
    pub fn new(scene: &Scene, seed: u64, period: f64) -> Self {
        let hands = (scene.stations.iter().enumerate()).map(|(arm, station)| Hand {
            body: station.body.clone(),
            script: Script::new(&station.body, Variation::Expert.rng_of_arm(seed, arm)),
            wander: vec![vec![[0.0; 2]; station.joints.len()]],
        });
        Self {
            hands: hands.collect(),
            period,
        }
    }

    /// The step for `tick`, with `ahead` executed actions.
    pub fn step(&mut self, scene: &Scene, tick: usize, ahead: usize) -> ExpertStep {
        let (now, period) = (tick as f64 * self.period, self.period);
        let mut step = ExpertStep {
            clean: Vec::new(),
            executed: vec![Vec::new(); ahead],
            decision: false,
        };

        for (arm, hand) in self.hands.iter_mut().enumerate() {
            let station = &scene.stations[arm];
            (scene.game.rules()).direct(arm, station, now, &mut hand.script);

            step.clean.extend(hand.clean(tick, period).0);
            for (at, action) in (tick..).zip(&mut step.executed) {
                action.extend(hand.executed(at, period));
            }
            step.decision |=
                (hand.script.decisions.iter()).any(|at| (now..now + period).contains(at));
        }
        step
    }
}

impl Hand {
    /// The action that is due at the end of `tick`, and the fingertips' height then.
    fn clean(&self, tick: usize, period: f64) -> (Vec<f64>, f64) {
        let hand = self.script.at((tick + 1) as f64 * period);
        let joints =
            (self.body.reach(hand.xyz().into())).expect("every place on the table is within reach");
        (joints.into_iter().chain([hand.w]).collect(), hand.z)
    }

    fn executed(&mut self, tick: usize, period: f64) -> Vec<f64> {
        let keep = (-period / WANDER_TIME_S).exp();
        while self.wander.len() <= tick {
            let mut next = self.wander[self.wander.len() - 1].clone();
            for [once, twice] in &mut next {
                let white: f64 = self.script.rng.sample(StandardNormal);
                *once = keep * *once + (2.0 - 2.0 * keep * keep).sqrt() * white;
                *twice = keep * *twice + (1.0 - keep) * *once;
            }
            self.wander.push(next);
        }

        // Calmer near the table, so that grasps still succeed.
        let (mut action, height) = self.clean(tick, period);
        let amplitude = WANDER_RAD * (0.3 + height * 5.0).min(1.0);
        for (target, [_, wander]) in action.iter_mut().zip(&self.wander[tick]) {
            *target += amplitude * wander;
        }
        action
    }
}
