//! The tasks. Each has moments that look alike and call for different actions.

mod count;
mod recall;
mod sequence;
mod timer;
mod tool;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use self::count::Count;
use self::recall::Recall;
use self::sequence::Sequence;
use self::timer::Timer;
use super::picture::Painter;
use super::script::Script;
use super::station::{Body, Place, Station};
use crate::clock::Stamp;

/// `None` while a task is undecided; then success, or what went wrong.
pub type Ruling = Option<Result<(), &'static str>>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Task {
    #[default]
    Recall,
    Count,
    Timer,
    Sequence,
    Transfer,
}

/// One episode of a task. `arm` is a place among the stations.
pub(super) trait Rules {
    /// Where the arm's prop is at the start.
    fn prop_place(&self, arm: usize) -> Place;

    /// Follows the world, until it has ruled.
    fn judge(&mut self, now: Stamp, stations: &[Station]) -> Ruling;

    fn stage(&self) -> &'static str;

    /// Draws the prop, and what else stands at the station.
    fn draw(&self, arm: usize, station: &Station, painter: &mut Painter<'_>);

    /// Called on each tick, to add to the expert's script what has become known.
    fn direct(&self, arm: usize, station: &Station, now: f64, script: &mut Script);

    fn layout(&self) -> serde_json::Value;

    fn progress(&self) -> Vec<f64> {
        Vec::new()
    }

    fn waited_s(&self) -> Option<f64> {
        None
    }
}

/// No box, since a live scene is copied on every cycle of the servo.
#[derive(Clone, Debug)]
pub(super) enum Game {
    Recall(Recall),
    Count(Count),
    Timer(Timer),
    Sequence(Sequence),
}

impl Game {
    pub fn rules(&self) -> &dyn Rules {
        match self {
            Self::Recall(rules) => rules,
            Self::Count(rules) => rules,
            Self::Timer(rules) => rules,
            Self::Sequence(rules) => rules,
        }
    }

    pub fn rules_mut(&mut self) -> &mut dyn Rules {
        match self {
            Self::Recall(rules) => rules,
            Self::Count(rules) => rules,
            Self::Timer(rules) => rules,
            Self::Sequence(rules) => rules,
        }
    }
}

impl Task {
    pub fn arms(self) -> usize {
        if self == Self::Transfer { 2 } else { 1 }
    }

    /// A time in which the expert is sure to finish.
    pub fn time_limit_s(self) -> f64 {
        if self == Self::Timer { 70.0 } else { 30.0 }
    }

    /// In order. Where the tool can be put down at any time, they have no order and none is given.
    pub fn stages(self) -> &'static [&'static str] {
        match self {
            Self::Recall | Self::Transfer => &recall::STAGES[1..],
            Self::Timer => &timer::STAGES[1..],
            Self::Count | Self::Sequence => &[],
        }
    }

    /// What a policy that reads language is told, unless the operator says otherwise.
    pub fn instruction(self, seed: u64) -> &'static str {
        match self {
            Self::Recall => "move the block to the tray, then put it back on its pad",
            Self::Count => count::instruction(seed),
            Self::Timer => "when the lamp lights, heat the pot for thirty seconds",
            Self::Sequence => "tap red, green, red and blue, then put the hammer down",
            Self::Transfer => "move the blocks to the trays, then put them back on their pads",
        }
    }

    /// Says why the task could not be judged under this instruction.
    pub fn check_instruction(self, instruction: &str) -> Result<(), &'static str> {
        match self {
            Self::Count if count::asked_for(instruction).is_none() => {
                Err("for the task `count`, name one count from 2 to 4, as in \"scoop three times\"")
            }
            _ => Ok(()),
        }
    }

    pub(super) fn set_up(self, seed: u64, instruction: &str, bodies: &[Body]) -> Game {
        let model = bodies[0].model;
        match self {
            Self::Recall | Self::Transfer => Game::Recall(Recall::new(seed, bodies)),
            Self::Count => {
                let asked = count::asked_for(instruction).expect("the instruction was checked");
                Game::Count(Count::new(seed, model, asked))
            }
            Self::Timer => Game::Timer(Timer::new(seed, model)),
            Self::Sequence => Game::Sequence(Sequence::new(seed, model)),
        }
    }
}

impl FromStr for Task {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(name))
    }
}

impl fmt::Display for Task {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}
