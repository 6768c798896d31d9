//! `timer`: when the lamp lights, put the pot on the stove. Grasp it again 29 to 31 s after letting
//! go, and return it to its mat.
//!
//! Nothing in view changes during the wait. The lamp lights at any time, so that counting from the
//! start of the episode cannot pass.

use std::ops::RangeInclusive;

use rand::RngExt;
use serde_json::json;

use super::{Rules, Ruling};
use crate::clock::Stamp;
use crate::sim::Variation;
use crate::sim::picture::{BLUE, DARK, GREEN, Painter, RED};
use crate::sim::script::{REACTION_S, Script};
use crate::sim::station::{Model, PROP_SIZE, Place, Station};

const ON_TIME_S: RangeInclusive<f64> = 29.0..=31.0;
/// A late grasp is awaited this long, so that its time is known.
const GIVE_UP_S: f64 = 38.0;
/// The expert reaches for the pot at this time, and has it some 1.6 s later.
const REACH_AT_S: f64 = 28.4;
/// The wait begins by this time, if the arm takes no longer than the expert to get the pot there.
const LATEST_WAIT_S: f64 = 25.0;
const CARRY_S: f64 = 5.2;
const RADIUS: f64 = 0.05;
const WAIT_PLACE: Place = [0.44, 0.0];

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Stage {
    Start,
    LampLit,
    Picked,
    OnStove,
    TakenOff,
    Returned,
}

pub(super) const STAGES: [&str; 6] = [
    "start",
    "lamp_lit",
    "picked",
    "on_stove",
    "taken_off",
    "returned",
];

#[derive(Clone, Debug)]
pub(in crate::sim) struct Timer {
    mat: Place,
    stove: Place,
    lamp_at_s: f64,
    stage: Stage,
    /// When the episode began, and later when the pot was let go on the stove.
    since: Option<Stamp>,
    waited_s: f64,
}

impl Timer {
    pub fn new(seed: u64, model: Model) -> Self {
        let rng = &mut Variation::Layout.rng(seed);
        Self {
            mat: model.scatter([0.44, -0.15], rng),
            stove: model.scatter([0.56, 0.03], rng),
            lamp_at_s: rng.random_range(0.0..LATEST_WAIT_S - CARRY_S * model.slowness()),
            stage: Stage::Start,
            since: None,
            waited_s: 0.0,
        }
    }
}

impl Rules for Timer {
    fn prop_place(&self, _: usize) -> Place {
        self.mat
    }

    fn judge(&mut self, now: Stamp, stations: &[Station]) -> Ruling {
        let (station, held) = (&stations[0], stations[0].holds());
        let elapsed = now.since(*self.since.get_or_insert(now));
        if self.stage == Stage::OnStove {
            self.waited_s = elapsed;
        }

        self.stage = match self.stage {
            Stage::Start if held => return Some(Err("took the pot before the lamp lit")),
            Stage::Start if elapsed > self.lamp_at_s => Stage::LampLit,
            Stage::LampLit if held => Stage::Picked,
            Stage::Picked if !held && station.prop_is_over(self.stove, RADIUS) => {
                self.since = Some(now);
                Stage::OnStove
            }
            Stage::OnStove if held && ON_TIME_S.contains(&elapsed) => Stage::TakenOff,
            Stage::OnStove if held && elapsed < *ON_TIME_S.start() => {
                return Some(Err("took the pot off too soon"));
            }
            Stage::OnStove if held => return Some(Err("took the pot off too late")),
            Stage::OnStove if elapsed > GIVE_UP_S => return Some(Err("left the pot on the stove")),
            Stage::TakenOff if !held && station.prop_is_over(self.mat, RADIUS) => Stage::Returned,
            Stage::TakenOff if !held => return Some(Err("put the pot beside its mat")),
            Stage::Returned if held => Stage::TakenOff,
            Stage::Returned if station.withdrawn() => return Some(Ok(())),
            stage => stage,
        };
        None
    }

    fn stage(&self) -> &'static str {
        STAGES[self.stage as usize]
    }

    fn draw(&self, _: usize, station: &Station, painter: &mut Painter<'_>) {
        let [x, y, z] = station.prop.into();
        let half = PROP_SIZE / 2.0;
        painter.cylinder([x, y], [z - half, z + half], half + 0.002, BLUE);
        painter.cuboid([x + 0.04, y, z + 0.01], [0.05, 0.012, 0.008], BLUE);

        painter.cylinder(self.mat, [0.0, 0.002], RADIUS, GREEN);
        painter.cuboid(
            [self.stove[0], self.stove[1], 0.0],
            [0.13, 0.13, 0.008],
            DARK,
        );
        painter.cylinder(self.stove, [0.0, 0.005], RADIUS, RED);
        painter.lamp(self.stage >= Stage::LampLit);
    }

    fn direct(&self, _: usize, station: &Station, now: f64, script: &mut Script) {
        if self.stage >= Stage::LampLit && script.begins(0) {
            script.rest_until(now + REACTION_S);
            script.decide(0.0);
            script.pick(self.mat, 1.5);
            script.put(self.stove, script.model.place(WAIT_PLACE));
        }
        if self.stage >= Stage::OnStove && script.begins(1) {
            script.rest_until(now - self.waited_s + REACH_AT_S);
            script.decide(0.0);
            script.pick(station.prop.xy().into(), 1.1);
            script.put(self.mat, self.mat);
        }
    }

    /// Without the lamp's time, which a learner must not count from.
    fn layout(&self) -> serde_json::Value {
        json!({"mat": self.mat, "stove": self.stove})
    }

    /// The time left until the hand must reach, on a coarse scale and on a fine one.
    fn progress(&self) -> Vec<f64> {
        let left = REACH_AT_S - self.waited_s;
        vec![left / 5.0 - 3.0, 2.0 * (left / 3.0).tanh()]
    }

    fn waited_s(&self) -> Option<f64> {
        (self.stage >= Stage::OnStove).then_some(self.waited_s)
    }
}
