//! The task `recall`: carry the block to the tray, wait for the lamp, return it to its first pad.
//!
//! While the arm waits, nothing in view tells the four pads apart.

use nalgebra::Vector2;
use rand::RngExt;
use serde::Serialize;

use super::Variation;
use super::scene::Block;
use crate::clock::Stamp;

pub(super) const PAD_RADIUS: f64 = 0.045;
pub(super) const TRAY_HALF_WIDTH: f64 = 0.055;

/// Fingertips above this height, in metres, have withdrawn.
const WITHDRAWN_HEIGHT: f64 = 0.12;

/// Where things stand at the start, as x and y in metres from the arm's base.
#[derive(Clone, Debug, Serialize)]
pub struct Layout {
    pub first_pad: usize,
    pub pads: [[f64; 2]; 4],
    pub tray: [f64; 2],
    pub block: [f64; 2],
}

/// How far the task has come, judged from the world's state alone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Verdict {
    /// The last stage reached.
    pub stage: &'static str,
    /// Set once the task is decided: success, or what went wrong.
    pub result: Option<Result<(), &'static str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Stage {
    Start,
    Picked,
    InTray,
    LampLit,
    PickedAgain,
    Returned,
}

#[derive(Clone, Debug)]
pub(super) struct Recall {
    pub layout: Layout,
    lamp_delay_s: f64,
    withdrawn_since: Option<Stamp>,
    stage: Stage,
    result: Option<Result<(), &'static str>>,
}

impl Recall {
    pub fn new(seed: u64) -> Self {
        let mut rng = Variation::Layout.rng(seed);
        let first_pad = rng.random_range(0..4_u32) as usize;
        let lamp_delay_s = rng.random_range(0.7..2.7);

        let mut near = |place: [f64; 2], by: f64| place.map(|x| x + rng.random_range(-by..by));
        let pads = [-0.21, -0.07, 0.07, 0.21].map(|y| near([0.57, y], 0.015));
        let layout = Layout {
            first_pad,
            pads,
            tray: near([0.40, 0.0], 0.015),
            block: near(pads[first_pad], 0.006),
        };

        Self {
            layout,
            lamp_delay_s,
            withdrawn_since: None,
            stage: Stage::Start,
            result: None,
        }
    }

    pub fn lamp_lit(&self) -> bool {
        self.stage >= Stage::LampLit
    }

    pub fn verdict(&self) -> Verdict {
        let stage = match self.stage {
            Stage::Start => "start",
            Stage::Picked => "picked",
            Stage::InTray => "in_tray",
            Stage::LampLit => "lamp_lit",
            Stage::PickedAgain => "picked_again",
            Stage::Returned => "returned",
        };
        Verdict {
            stage,
            result: self.result,
        }
    }

    pub fn judge(&mut self, now: Stamp, block: &Block, tip_height: f64) {
        if self.result.is_some() {
            return;
        }

        let held = block.grip.is_some();
        let from = |place: [f64; 2]| block.centre.xy() - Vector2::from(place);
        let in_tray = from(self.layout.tray).amax() < TRAY_HALF_WIDTH;
        let pad = (self.layout.pads.iter()).position(|&pad| from(pad).norm() < PAD_RADIUS);

        let withdrawn = tip_height > WITHDRAWN_HEIGHT;
        let waiting = withdrawn && self.stage == Stage::InTray;
        self.withdrawn_since = waiting.then(|| self.withdrawn_since.unwrap_or(now));
        let waited = self.withdrawn_since.map_or(0.0, |since| now.since(since));

        match self.stage {
            Stage::Start if held => self.stage = Stage::Picked,
            Stage::Picked if !held && in_tray => self.stage = Stage::InTray,
            Stage::InTray if held => self.result = Some(Err("took the block before the lamp lit")),
            Stage::InTray if waited > self.lamp_delay_s => self.stage = Stage::LampLit,
            Stage::LampLit if held => self.stage = Stage::PickedAgain,
            Stage::PickedAgain if !held && !in_tray => match pad {
                Some(pad) if pad == self.layout.first_pad => self.stage = Stage::Returned,
                Some(_) => self.result = Some(Err("put the block on the wrong pad")),
                None => self.result = Some(Err("put the block beside the pads")),
            },
            Stage::Returned if held => self.stage = Stage::PickedAgain,
            Stage::Returned if withdrawn => self.result = Some(Ok(())),
            _ => {}
        }
    }
}
