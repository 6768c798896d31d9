//! The scripted expert for `recall`. Unlike a policy, it reads the world's state.

use nalgebra::{Isometry3, Vector4};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;

use super::{Scene, Variation};
use crate::Joints;
use crate::motion::{Kinematics, minimum_jerk};

/// Heights of the fingertips, and openings of the gripper, in metres.
const GRASP_HEIGHT: f64 = 0.025;
const CARRY_HEIGHT: f64 = 0.11;
const WAIT_HEIGHT: f64 = 0.2;
const OPEN: f64 = 0.08;
const CLOSED: f64 = 0.02;

/// Where the hand waits, the same in every episode so that it gives nothing away.
const WAIT_PLACE: [f64; 2] = [0.40, 0.0];

/// The expert starts this long after the lamp lights. A chunk's executed part is shorter, so a
/// policy never has to guess when the lamp will light.
const REACTION_S: f64 = 0.53;

/// The executed actions wander round the clean ones, which shows a learner how to come back.
const WANDER_RAD: f64 = 0.018;
const WANDER_TIME_S: f64 = 0.3;

/// A minimum-jerk change of x, y, z and gripper width. Strokes add up, so overlaps round corners.
struct Stroke {
    start: f64,
    duration: f64,
    change: Vector4<f64>,
}

pub struct ExpertStep {
    /// Joint targets and gripper width for this tick: what a policy should learn.
    pub clean: Vec<f64>,
    /// What to execute on this tick and the following ones.
    pub executed: Vec<Vec<f64>>,
    /// This tick commits to a pad or reacts to the lamp.
    pub decision: bool,
}

pub struct Expert {
    kinematics: Kinematics,
    home: Joints,
    home_pose: Isometry3<f64>,
    period: f64,
    rng: ChaCha8Rng,
    strokes: Vec<Stroke>,
    /// Where all strokes so far lead, and when the last of them ends.
    goal: Vector4<f64>,
    free_at: f64,
    decisions: Vec<f64>,
    returning: bool,
    /// Per tick and joint: white noise smoothed once, and twice.
    wander: Vec<Vec<[f64; 2]>>,
}

impl Expert {
    /// `period` is the time between ticks, in seconds.
    pub fn new(scene: &Scene, seed: u64, period: f64) -> Self {
        let home_pose = scene.kinematics.tool(&scene.joints);
        let mut expert = Self {
            kinematics: scene.kinematics.clone(),
            home: scene.joints.clone(),
            home_pose,
            period,
            rng: Variation::Expert.rng(seed),
            strokes: Vec::new(),
            goal: home_pose.translation.vector.push(OPEN),
            free_at: 0.2,
            decisions: vec![0.2],
            returning: false,
            wander: vec![vec![[0.0; 2]; scene.joints.len()]],
        };

        expert.pick(scene.layout().block, 1.75);
        expert.place(scene.layout().tray);
        expert
    }

    /// The step for `tick`, with `ahead` executed actions.
    pub fn step(&mut self, scene: &Scene, tick: usize, ahead: usize) -> ExpertStep {
        let now = tick as f64 * self.period;

        if scene.recall.lamp_lit() && !self.returning {
            self.returning = true;
            self.free_at = self.free_at.max(now + REACTION_S);
            self.decisions.push(self.free_at);
            self.pick(scene.block.centre.xy().into(), 1.1);
            self.decisions.push(self.free_at + 0.3);
            self.place(scene.layout().pads[scene.layout().first_pad]);
        }

        ExpertStep {
            clean: self.clean(tick),
            executed: (tick..tick + ahead).map(|at| self.executed(at)).collect(),
            decision: (self.decisions.iter()).any(|at| (now..now + self.period).contains(at)),
        }
    }

    fn pick(&mut self, [x, y]: [f64; 2], seconds: f64) {
        self.gesture(&[
            (0.0, 0.7 * seconds, &[(0, x), (1, y)]),
            (0.0, seconds, &[(2, GRASP_HEIGHT)]),
        ]);
        self.gesture(&[(0.0, 0.3, &[(3, CLOSED)])]);
        self.free_at += 0.35;
    }

    fn place(&mut self, [x, y]: [f64; 2]) {
        self.gesture(&[
            (0.0, 0.7, &[(2, CARRY_HEIGHT)]),
            (0.25, 1.15, &[(0, x), (1, y)]),
            (1.0, 0.7, &[(2, GRASP_HEIGHT + 0.005)]),
        ]);
        self.gesture(&[(0.0, 0.3, &[(3, OPEN)])]);
        self.free_at += 0.15;

        let [x, y] = if self.returning { [x, y] } else { WAIT_PLACE };
        self.gesture(&[
            (0.0, 0.9, &[(2, WAIT_HEIGHT)]),
            (0.3, 0.6, &[(0, x), (1, y)]),
        ]);
    }

    /// Appends strokes, each as (start, duration, goals by axis), at one seeded tempo.
    #[expect(clippy::type_complexity)]
    fn gesture(&mut self, strokes: &[(f64, f64, &[(usize, f64)])]) {
        let (begin, tempo) = (self.free_at, self.rng.random_range(0.9..1.15));

        for &(start, duration, goals) in strokes {
            let before = self.goal;
            for &(axis, goal) in goals {
                self.goal[axis] = goal;
            }
            self.strokes.push(Stroke {
                start: begin + start * tempo,
                duration: duration * tempo,
                change: self.goal - before,
            });
            self.free_at = self.free_at.max(begin + (start + duration) * tempo);
        }
    }

    /// Fingertips and gripper at the end of `tick`, which is when its action is due.
    fn hand(&self, tick: usize) -> Vector4<f64> {
        let time = (tick + 1) as f64 * self.period;
        let still_to_do = self.strokes.iter().map(|stroke| {
            stroke.change * (1.0 - minimum_jerk((time - stroke.start) / stroke.duration))
        });
        self.goal - still_to_do.sum::<Vector4<f64>>()
    }

    fn clean(&self, tick: usize) -> Vec<f64> {
        let hand = self.hand(tick);
        let target = Isometry3::from_parts(hand.xyz().into(), self.home_pose.rotation);
        let joints = (self.kinematics.solve(&target, &self.home))
            .expect("every place on the table is within reach");

        joints.into_iter().chain([hand.w]).collect()
    }

    fn executed(&mut self, tick: usize) -> Vec<f64> {
        let keep = (-self.period / WANDER_TIME_S).exp();
        while self.wander.len() <= tick {
            let mut next = self.wander[self.wander.len() - 1].clone();
            for [once, twice] in &mut next {
                let white: f64 = self.rng.sample(StandardNormal);
                *once = keep * *once + (2.0 - 2.0 * keep * keep).sqrt() * white;
                *twice = keep * *twice + (1.0 - keep) * *once;
            }
            self.wander.push(next);
        }

        // Calmer near the table, so that grasps still succeed.
        let amplitude = WANDER_RAD * (0.3 + self.hand(tick).z * 5.0).min(1.0);
        let mut action = self.clean(tick);
        for (target, [_, wander]) in action.iter_mut().zip(&self.wander[tick]) {
            *target += amplitude * wander;
        }
        action
    }
}
