//! `count`: scoop from the bin into the jar as often as the instruction says, then put the scoop
//! back on its mat.
//!
//! The bin never empties and the jar is opaque, so every round looks like the first.

use rand::seq::IndexedRandom;
use serde_json::json;

use super::tool::{MAT_RADIUS, Tool};
use super::{Rules, Ruling};
use crate::clock::Stamp;
use crate::sim::Variation;
use crate::sim::picture::{BLUE, DARK, GREEN, Painter, RED, YELLOW};
use crate::sim::script::{CARRY_HEIGHT, Goal, Script};
use crate::sim::station::{Model, PROP_SIZE, Place, Station};

const RADIUS: f64 = 0.05;
/// Below these heights the scoop fills over the bin, and empties over the jar.
const FILLS_BELOW: f64 = 0.055;
const EMPTIES_BELOW: f64 = 0.075;
const HOVER: Place = [0.44, 0.02];

const INSTRUCTIONS: [[&str; 4]; 3] = [
    [
        "scoop two times",
        "scoop 2 times",
        "take two scoops",
        "scoop twice",
    ],
    [
        "scoop three times",
        "scoop 3 times",
        "take three scoops",
        "take 3 scoops",
    ],
    [
        "scoop four times",
        "scoop 4 times",
        "take four scoops",
        "take 4 scoops",
    ],
];

pub(super) fn instruction(seed: u64) -> &'static str {
    let chosen = (INSTRUCTIONS.as_flattened()).choose(&mut Variation::Instruction.rng(seed));
    chosen.expect("there are some")
}

/// The count in an instruction, if it names just one.
pub(super) fn asked_for(instruction: &str) -> Option<usize> {
    let text = instruction.to_lowercase();
    let mut counts = (text.split(|letter: char| !letter.is_alphanumeric())).filter_map(|word| {
        Some(match word {
            "2" | "two" | "twice" => 2,
            "3" | "three" | "thrice" => 3,
            "4" | "four" => 4,
            _ => return None,
        })
    });
    counts.next().filter(|_| counts.next().is_none())
}

#[derive(Clone, Debug)]
pub(in crate::sim) struct Count {
    tool: Tool,
    bin: Place,
    jar: Place,
    asked: usize,
    poured: usize,
    full: bool,
}

impl Count {
    pub fn new(seed: u64, model: Model, asked: usize) -> Self {
        let rng = &mut Variation::Layout.rng(seed);
        Self {
            tool: Tool::new(model, rng),
            bin: model.scatter([0.56, -0.05], rng),
            jar: model.scatter([0.55, 0.14], rng),
            asked,
            poured: 0,
            full: false,
        }
    }
}

impl Rules for Count {
    fn prop_place(&self, _: usize) -> Place {
        self.tool.mat
    }

    fn judge(&mut self, _: Stamp, stations: &[Station]) -> Ruling {
        let station = &stations[0];
        let dips = |place, height| station.prop_is_over(place, RADIUS) && station.prop.z < height;

        if station.holds() {
            self.full |= dips(self.bin, FILLS_BELOW);
            if self.full && dips(self.jar, EMPTIES_BELOW) {
                (self.full, self.poured) = (false, self.poured + 1);
            }
            if self.full && self.poured == self.asked {
                return Some(Err("scooped too often"));
            }
        }

        let failures = ["dropped the scoop", "put the scoop down too soon"];
        self.tool
            .judge(station, self.poured == self.asked, failures)
    }

    fn stage(&self) -> &'static str {
        (self.tool).stage(["picked", "poured_1", "poured_2", "poured_3", "poured_4"][self.poured])
    }

    fn draw(&self, _: usize, station: &Station, painter: &mut Painter<'_>) {
        let [x, y, z] = station.prop.into();
        painter.cuboid([x, y, z], [PROP_SIZE; 3], RED);
        painter.cylinder([x + 0.04, y], [z - 0.018, z], 0.026, RED);
        if self.full {
            painter.cylinder([x + 0.04, y], [z, z + 0.008], 0.022, YELLOW);
        }

        painter.cylinder(self.tool.mat, [0.0, 0.002], MAT_RADIUS, GREEN);
        painter.cylinder(self.bin, [0.0, 0.015], 0.065, DARK);
        painter.cylinder(self.bin, [0.0, 0.017], 0.057, YELLOW);
        painter.cylinder(self.jar, [0.0, 0.03], 0.06, BLUE);
        painter.cylinder(self.jar, [0.0, 0.031], 0.048, DARK);
    }

    fn direct(&self, _: usize, _: &Station, _: f64, script: &mut Script) {
        self.tool.direct(script, HOVER, self.asked, |script, _| {
            script.lower(self.bin, 0.032);
            script.gesture(&[
                (0.0, 0.55, Goal::Height(CARRY_HEIGHT)),
                (0.15, 0.8, Goal::Over(self.jar)),
                (0.6, 0.5, Goal::Height(0.045)),
            ]);
        });
    }

    fn layout(&self) -> serde_json::Value {
        json!({"count": self.asked, "mat": self.tool.mat, "bin": self.bin, "jar": self.jar})
    }

    /// Which number of rounds is left.
    fn progress(&self) -> Vec<f64> {
        let left = self.asked - self.poured;
        (0..5).map(|each| 2.5 * f64::from(each == left)).collect()
    }
}
