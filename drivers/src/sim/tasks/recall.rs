//! `recall`: carry the block to the tray, wait for the lamp, return it to its first pad. In
//! `transfer` two arms do so, each with a block of its own, and the lamps wait for both.
//!
//! While an arm waits, nothing in view tells its four pads apart.

use arrayvec::ArrayVec;
use rand::RngExt;
use serde_json::json;

use super::{Rules, Ruling};
use crate::clock::Stamp;
use crate::sim::Variation;
use crate::sim::picture::{BLUE, GREEN, Painter, RED};
use crate::sim::script::{REACTION_S, Script};
use crate::sim::station::{Body, PROP_SIZE, Place, Station, near};

const PAD_RADIUS: f64 = 0.045;
const TRAY_HALF_WIDTH: f64 = 0.055;

/// Where the hand waits, the same in every episode so that it gives nothing away.
const WAIT_PLACE: Place = [0.40, 0.0];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Start,
    Picked,
    InTray,
    LampLit,
    PickedAgain,
    Returned,
}

pub(super) const STAGES: [&str; 6] = [
    "start",
    "picked",
    "in_tray",
    "lamp_lit",
    "picked_again",
    "returned",
];

/// One arm's part.
#[derive(Clone, Debug)]
struct Part {
    first_pad: usize,
    pads: [Place; 4],
    tray: Place,
    block: Place,
    stage: Stage,
}

#[derive(Clone, Debug)]
pub(in crate::sim) struct Recall {
    parts: ArrayVec<Part, 2>,
    lamp_delay_s: f64,
    withdrawn_since: Option<Stamp>,
}

impl Recall {
    pub fn new(seed: u64, bodies: &[Body]) -> Self {
        let (mut parts, mut lamp_delay_s) = (ArrayVec::new(), 0.0);
        for (arm, Body { model, .. }) in bodies.iter().enumerate() {
            let rng = &mut Variation::Layout.rng_of_arm(seed, arm);
            let first_pad = rng.random_range(0..4_u32) as usize;
            lamp_delay_s = rng.random_range(0.7..2.7);

            let pads = [-0.21, -0.07, 0.07, 0.21].map(|y| model.scatter([0.57, y], rng));
            parts.push(Part {
                first_pad,
                pads,
                tray: model.scatter([0.40, 0.0], rng),
                block: near(pads[first_pad], 0.006, rng),
                stage: Stage::Start,
            });
        }

        Self {
            parts,
            lamp_delay_s,
            withdrawn_since: None,
        }
    }

    /// The stage of the arm that is furthest behind.
    fn least(&self) -> Stage {
        let stages = self.parts.iter().map(|part| part.stage);
        stages.min().unwrap_or(Stage::Start)
    }
}

impl Part {
    fn judge(&mut self, station: &Station) -> Result<(), &'static str> {
        let held = station.holds();
        let in_tray = station.prop_from(self.tray).amax() < TRAY_HALF_WIDTH;
        let on = |pad: Place| station.prop_is_over(pad, PAD_RADIUS);

        self.stage = match self.stage {
            Stage::Start if held => Stage::Picked,
            Stage::Picked if !held && in_tray => Stage::InTray,
            Stage::InTray if held => return Err("took the block before the lamp lit"),
            Stage::LampLit | Stage::Returned if held => Stage::PickedAgain,
            Stage::PickedAgain if !held && !in_tray => match on(self.pads[self.first_pad]) {
                true => Stage::Returned,
                false if self.pads.into_iter().any(on) => {
                    return Err("put the block on the wrong pad");
                }
                false => return Err("put the block beside the pads"),
            },
            stage => stage,
        };
        Ok(())
    }
}

impl Rules for Recall {
    fn prop_place(&self, arm: usize) -> Place {
        self.parts[arm].block
    }

    fn judge(&mut self, now: Stamp, stations: &[Station]) -> Ruling {
        let withdrawn = stations.iter().all(Station::withdrawn);
        let waiting = withdrawn && self.least() == Stage::InTray;
        self.withdrawn_since = waiting.then(|| self.withdrawn_since.unwrap_or(now));
        let lit = (self.withdrawn_since).is_some_and(|since| now.since(since) > self.lamp_delay_s);

        for (part, station) in self.parts.iter_mut().zip(stations) {
            if let Err(failure) = part.judge(station) {
                return Some(Err(failure));
            }
            if lit {
                part.stage = Stage::LampLit;
            }
        }
        (withdrawn && self.least() == Stage::Returned).then_some(Ok(()))
    }

    fn stage(&self) -> &'static str {
        STAGES[self.least() as usize]
    }

    fn draw(&self, arm: usize, station: &Station, painter: &mut Painter<'_>) {
        let (part, tray) = (&self.parts[arm], 2.0 * TRAY_HALF_WIDTH);
        painter.cuboid(station.prop.into(), [PROP_SIZE; 3], RED);
        for pad in part.pads {
            painter.cylinder(pad, [0.0, 0.003], PAD_RADIUS, BLUE);
        }
        painter.cuboid([part.tray[0], part.tray[1], 0.0], [tray, tray, 0.01], GREEN);
        painter.lamp(part.stage >= Stage::LampLit);
    }

    fn direct(&self, arm: usize, station: &Station, now: f64, script: &mut Script) {
        let part = &self.parts[arm];
        if script.begins(0) {
            script.decide(0.0);
            script.pick(part.block, 1.75);
            script.put(part.tray, script.model.place(WAIT_PLACE));
        }
        if part.stage >= Stage::LampLit && script.begins(1) {
            script.rest_until(now + REACTION_S);
            script.decide(0.0);
            script.pick(station.prop.xy().into(), 1.1);
            script.decide(0.3);
            script.put(part.pads[part.first_pad], part.pads[part.first_pad]);
        }
    }

    fn layout(&self) -> serde_json::Value {
        let mut layout = json!({});
        for (part, prefix) in self.parts.iter().zip(["", "second_"]) {
            layout[format!("{prefix}first_pad")] = json!(part.first_pad);
            layout[format!("{prefix}pads")] = json!(part.pads);
            layout[format!("{prefix}tray")] = json!(part.tray);
            layout[format!("{prefix}block")] = json!(part.block);
        }
        layout
    }
}
