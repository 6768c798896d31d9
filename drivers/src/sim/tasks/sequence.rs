//! `sequence`: tap red, green, red and blue with the hammer, then put it back on its mat.
//!
//! A tap leaves no mark, and the hand stops at the same place before each.

use serde_json::json;

use super::tool::{MAT_RADIUS, Tool};
use super::{Rules, Ruling};
use crate::clock::Stamp;
use crate::sim::Variation;
use crate::sim::picture::{BLUE, DARK, GREEN, Painter, RED, SHELL, YELLOW};
use crate::sim::script::Script;
use crate::sim::station::{Model, PROP_SIZE, Place, Station};

const ORDER: [usize; 4] = [0, 1, 0, 2];
const TARGET_RADIUS: f64 = 0.04;
/// The hammer taps below the first height, and must rise above the second to tap again.
const TAPS_BELOW: f64 = 0.055;
const CLEAR_ABOVE: f64 = 0.075;
const HOVER: Place = [0.44, 0.0];

#[derive(Clone, Debug)]
pub(in crate::sim) struct Sequence {
    tool: Tool,
    targets: [Place; 3],
    taps: usize,
    lifted: bool,
}

impl Sequence {
    pub fn new(seed: u64, model: Model) -> Self {
        let rng = &mut Variation::Layout.rng(seed);
        Self {
            tool: Tool::new(model, rng),
            targets: [0.0, -0.14, 0.14].map(|y| model.scatter([0.56, y], rng)),
            taps: 0,
            lifted: false,
        }
    }
}

impl Rules for Sequence {
    fn prop_place(&self, _: usize) -> Place {
        self.tool.mat
    }

    fn judge(&mut self, _: Stamp, stations: &[Station]) -> Ruling {
        let station = &stations[0];
        self.lifted |= station.prop.z > CLEAR_ABOVE;

        let over = |target: &Place| station.prop_is_over(*target, TARGET_RADIUS);
        let strikes = station.holds() && self.lifted && station.prop.z < TAPS_BELOW;
        if let Some(tapped) = self.targets.iter().position(over).filter(|_| strikes) {
            match ORDER.get(self.taps) {
                None => return Some(Err("tapped again after the last target")),
                Some(&due) if due != tapped => return Some(Err("tapped the wrong target")),
                Some(_) => (self.taps, self.lifted) = (self.taps + 1, false),
            }
        }

        let failures = ["dropped the hammer", "put the hammer down too soon"];
        self.tool.judge(station, self.taps == ORDER.len(), failures)
    }

    fn stage(&self) -> &'static str {
        (self.tool).stage(["picked", "tapped_1", "tapped_2", "tapped_3", "tapped_4"][self.taps])
    }

    fn draw(&self, _: usize, station: &Station, painter: &mut Painter<'_>) {
        let [x, y, z] = station.prop.into();
        painter.cuboid([x, y, z], [PROP_SIZE; 3], YELLOW);
        painter.cuboid([x - 0.06, y, z], [0.08, 0.016, 0.016], DARK);

        painter.cylinder(self.tool.mat, [0.0, 0.002], MAT_RADIUS, SHELL);
        for (target, colour) in self.targets.into_iter().zip([RED, GREEN, BLUE]) {
            painter.cylinder(target, [0.0, 0.01], TARGET_RADIUS, colour);
        }
    }

    fn direct(&self, _: usize, _: &Station, _: f64, script: &mut Script) {
        self.tool.direct(script, HOVER, ORDER.len(), |script, tap| {
            script.lower(self.targets[ORDER[tap]], 0.032);
        });
    }

    fn layout(&self) -> serde_json::Value {
        json!({"mat": self.tool.mat, "targets": self.targets})
    }

    /// Which number of taps is done.
    fn progress(&self) -> Vec<f64> {
        (0..=ORDER.len())
            .map(|each| 2.5 * f64::from(each == self.taps))
            .collect()
    }
}
