//! What `count` and `sequence` share: a tool is taken from its mat, used for some rounds, and put
//! back.

use rand_chacha::ChaCha8Rng;

use super::Ruling;
use crate::sim::script::{GRASP_HEIGHT, Script};
use crate::sim::station::{Model, Place, Station};

pub(super) const MAT_RADIUS: f64 = 0.05;

#[derive(Clone, Debug)]
pub(super) struct Tool {
    pub mat: Place,
    picked: bool,
    put_down: bool,
}

impl Tool {
    pub fn new(model: Model, rng: &mut ChaCha8Rng) -> Self {
        Self {
            mat: model.scatter([0.41, -0.17], rng),
            picked: false,
            put_down: false,
        }
    }

    /// Rules only once the tool has been let go. `done` says that no round is left.
    pub fn judge(
        &mut self,
        station: &Station,
        done: bool,
        [dropped, too_soon]: [&'static str; 2],
    ) -> Ruling {
        self.picked |= station.holds();
        self.put_down = false;

        if station.holds() || !self.picked {
            None
        } else if !station.prop_is_over(self.mat, MAT_RADIUS) {
            Some(Err(dropped))
        } else if !done {
            Some(Err(too_soon))
        } else {
            self.put_down = true;
            station.withdrawn().then_some(Ok(()))
        }
    }

    /// `in_use` is the stage between picking and putting down.
    pub fn stage(&self, in_use: &'static str) -> &'static str {
        match (self.picked, self.put_down) {
            (false, _) => "start",
            (_, true) => "put_down",
            _ => in_use,
        }
    }

    /// The whole script. The hand stops over `hover` before each round, and after the last.
    pub fn direct(
        &self,
        script: &mut Script,
        hover: Place,
        rounds: usize,
        round: impl Fn(&mut Script, usize),
    ) {
        if !script.begins(0) {
            return;
        }
        let hover = script.model.place(hover);
        script.pick(self.mat, 1.6);
        script.hover(hover);

        for number in 0..rounds {
            script.decide(0.0);
            round(script, number);
            script.hover(hover);
        }
        script.decide(0.0);
        script.lower(self.mat, GRASP_HEIGHT + 0.005);
        script.let_go(self.mat);
    }
}
