//! `sequence`: tap red, green, red and blue with the hammer, then put it back on its mat.
//!
//! A tap leaves no mark, and the hand stops at the same place before each.

use serde_json::json;

use super::{Rules, Ruling};
use crate::clock::Stamp;
use crate::sim::Variation;
use crate::sim::picture::{BLUE, DARK, GREEN, Painter, RED, SHELL, YELLOW};
use crate::sim::script::{GRASP_HEIGHT, Script};
use crate::sim::station::{Model, PROP_SIZE, Place, Station};

const ORDER: [usize; 4] = [0, 1, 0, 2];
const TARGET_RADIUS: f64 = 0.04;
const MAT_RADIUS: f64 = 0.05;
/// The hammer taps below the first height, and must rise above the second to tap again.
const TAPS_BELOW: f64 = 0.055;
const CLEAR_ABOVE: f64 = 0.075;
const HOVER: Place = [0.44, 0.0];

#[derive(Clone, Debug)]
pub(in crate::sim) struct Sequence {
    mat: Place,
    targets: [Place; 3],
    taps: usize,
    picked: bool,
    lifted: bool,
    put_down: bool,
}

impl Sequence {
    pub fn new(seed: u64, model: Model) -> Self {
        let rng = &mut Variation::Layout.rng(seed);
        Self {
            mat: model.scatter([0.41, -0.17], rng),
            targets: [0.0, -0.14, 0.14].map(|y| model.scatter([0.56, y], rng)),
            taps: 0,
            picked: false,
            lifted: false,
            put_down: false,
        }
    }
}

impl Rules for Sequence {
    fn prop_place(&self, _: usize) -> Place {
        self.mat
    }

    fn judge(&mut self, _: Stamp, stations: &[Station]) -> Ruling {
        let station = &stations[0];
        self.picked |= station.holds();
        self.lifted |= station.prop.z > CLEAR_ABOVE;
        self.put_down = false;

        if station.holds() {
            let over = |target: &Place| station.prop_is_over(*target, TARGET_RADIUS);
            let strikes = self.lifted && station.prop.z < TAPS_BELOW;
            let tapped = self.targets.iter().position(over).filter(|_| strikes)?;
            return match ORDER.get(self.taps) {
                None => Some(Err("tapped again after the last target")),
                Some(&due) if due != tapped => Some(Err("tapped the wrong target")),
                Some(_) => {
                    (self.taps, self.lifted) = (self.taps + 1, false);
                    None
                }
            };
        }

        match self.picked {
            false => None,
            true if !station.prop_is_over(self.mat, MAT_RADIUS) => Some(Err("dropped the hammer")),
            true if self.taps < ORDER.len() => Some(Err("put the hammer down too soon")),
            true => {
                self.put_down = true;
                station.withdrawn().then_some(Ok(()))
            }
        }
    }

    fn stage(&self) -> &'static str {
        match (self.picked, self.put_down) {
            (false, _) => "start",
            (_, true) => "put_down",
            _ => ["picked", "tapped_1", "tapped_2", "tapped_3", "tapped_4"][self.taps],
        }
    }

    fn draw(&self, _: usize, station: &Station, painter: &mut Painter<'_>) {
        let [x, y, z] = station.prop.into();
        painter.cuboid([x, y, z], [PROP_SIZE; 3], YELLOW);
        painter.cuboid([x - 0.06, y, z], [0.08, 0.016, 0.016], DARK);

        painter.cylinder(self.mat, [0.0, 0.002], MAT_RADIUS, SHELL);
        for (target, colour) in self.targets.into_iter().zip([RED, GREEN, BLUE]) {
            painter.cylinder(target, [0.0, 0.01], TARGET_RADIUS, colour);
        }
    }

    fn direct(&self, _: usize, _: &Station, _: f64, script: &mut Script) {
        if !script.begins(0) {
            return;
        }
        let hover = script.model.place(HOVER);
        script.pick(self.mat, 1.6);
        script.hover(hover);

        for target in ORDER {
            script.decide(0.0);
            script.lower(self.targets[target], 0.032);
            script.hover(hover);
        }
        script.decide(0.0);
        script.lower(self.mat, GRASP_HEIGHT + 0.005);
        script.let_go(self.mat);
    }

    fn layout(&self) -> serde_json::Value {
        json!({"mat": self.mat, "targets": self.targets})
    }

    /// Which number of taps is done.
    fn progress(&self) -> Vec<f64> {
        (0..=ORDER.len())
            .map(|each| 2.5 * f64::from(each == self.taps))
            .collect()
    }
}
