//! What the expert's hand is to do: a sum of smooth strokes, to which a task adds as it goes.

use nalgebra::Vector4;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use super::station::{Body, Model, Place};
use crate::motion::minimum_jerk;

/// Heights of the fingertips, and the opening that grips, in metres.
pub(super) const GRASP_HEIGHT: f64 = 0.025;
pub(super) const CARRY_HEIGHT: f64 = 0.11;
const WAIT_HEIGHT: f64 = 0.2;
const CLOSED: f64 = 0.02;

/// The expert starts this long after a lamp lights. A chunk's executed part is shorter, so a
/// policy never has to guess when the lamp will light.
pub(super) const REACTION_S: f64 = 0.53;

#[derive(Clone, Copy)]
pub(super) enum Goal {
    Over(Place),
    Height(f64),
    Width(f64),
}

/// A minimum-jerk change of x, y, z and gripper width. Strokes add up, so overlaps round corners.
struct Stroke {
    start: f64,
    duration: f64,
    change: Vector4<f64>,
}

pub(super) struct Script {
    pub model: Model,
    pub rng: ChaCha8Rng,
    open: f64,
    strokes: Vec<Stroke>,
    /// Where all strokes so far lead, and when the last of them ends.
    goal: Vector4<f64>,
    free_at: f64,
    /// When the hand commits to something that only memory, or a lamp, can tell.
    pub decisions: Vec<f64>,
    parts: u32,
}

impl Script {
    pub fn new(body: &Body, rng: ChaCha8Rng) -> Self {
        Self {
            model: body.model,
            rng,
            open: body.widest,
            strokes: Vec::new(),
            goal: body.hand(&body.home).translation.vector.push(body.widest),
            free_at: 0.2,
            decisions: Vec::new(),
            parts: 0,
        }
    }

    /// True once for each part, in their order from 0. The caller then writes that part.
    pub fn begins(&mut self, part: u32) -> bool {
        if part != self.parts {
            return false;
        }
        self.parts += 1;
        true
    }

    pub fn rest_until(&mut self, time: f64) {
        self.free_at = self.free_at.max(time);
    }

    pub fn pause(&mut self, seconds: f64) {
        self.free_at += seconds;
    }

    /// Marks a decision so long after the next gesture starts.
    pub fn decide(&mut self, after_s: f64) {
        self.decisions.push(self.free_at + after_s);
    }

    pub fn pick(&mut self, place: Place, seconds: f64) {
        self.gesture(&[
            (0.0, 0.7 * seconds, Goal::Over(place)),
            (0.0, seconds, Goal::Height(GRASP_HEIGHT)),
        ]);
        self.gesture(&[(0.0, 0.3, Goal::Width(CLOSED))]);
        self.pause(0.35);
    }

    /// Carries the prop to `place`, lets go, and withdraws to above `then`.
    pub fn put(&mut self, place: Place, then: Place) {
        self.gesture(&[
            (0.0, 0.7, Goal::Height(CARRY_HEIGHT)),
            (0.25, 1.15, Goal::Over(place)),
            (1.0, 0.7, Goal::Height(GRASP_HEIGHT + 0.005)),
        ]);
        self.let_go(then);
    }

    pub fn let_go(&mut self, then: Place) {
        self.gesture(&[(0.0, 0.3, Goal::Width(self.open))]);
        self.pause(0.15);
        self.gesture(&[
            (0.0, 0.9, Goal::Height(WAIT_HEIGHT * self.model.spread())),
            (0.3, 0.6, Goal::Over(then)),
        ]);
    }

    /// From the carrying height, down to a height over a place.
    pub fn lower(&mut self, place: Place, height: f64) {
        self.gesture(&[
            (0.0, 0.7, Goal::Over(place)),
            (0.3, 0.6, Goal::Height(height)),
        ]);
    }

    /// Up to the carrying height, and a short stop over a place.
    pub fn hover(&mut self, place: Place) {
        self.gesture(&[
            (0.0, 0.55, Goal::Height(CARRY_HEIGHT)),
            (0.15, 0.7, Goal::Over(place)),
        ]);
        self.pause(0.15);
    }

    /// Appends strokes, each as (start, duration, goal), at one seeded tempo.
    pub fn gesture(&mut self, strokes: &[(f64, f64, Goal)]) {
        let tempo = self.rng.random_range(0.9..1.15) * self.model.slowness();
        let begin = self.free_at;

        for &(start, duration, goal) in strokes {
            let before = self.goal;
            match goal {
                Goal::Over([x, y]) => (self.goal.x, self.goal.y) = (x, y),
                Goal::Height(z) => self.goal.z = z,
                Goal::Width(width) => self.goal.w = width,
            }
            self.strokes.push(Stroke {
                start: begin + start * tempo,
                duration: duration * tempo,
                change: self.goal - before,
            });
            self.rest_until(begin + (start + duration) * tempo);
        }
    }

    /// The fingertips' x, y and z, and the gripper's width.
    pub fn at(&self, time: f64) -> Vector4<f64> {
        let still_to_do = self.strokes.iter().map(|stroke| {
            stroke.change * (1.0 - minimum_jerk((time - stroke.start) / stroke.duration))
        });
        self.goal - still_to_do.sum::<Vector4<f64>>()
    }
}
