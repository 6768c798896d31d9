//! The built-in simulator: kinematic arms, a table with a task on it, and cameras.
//!
//! The arms and the scene are apart. The scene follows whatever joint states it is given.

mod camera;
mod canvas;
mod devices;
mod expert;
mod picture;
mod scene;
mod script;
mod station;
mod tasks;

pub use camera::{SceneHistory, SimCamera};
pub use devices::{Pace, SimArm, SimGripper};
pub use expert::{Expert, ExpertStep};
pub use picture::{STATION_GAP, View, render};
pub use scene::{Scene, Verdict};
pub use station::{Body, Model};
pub use tasks::Task;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

/// The things that vary with an episode's seed. Each draws from a stream of its own.
#[derive(Clone, Copy)]
pub enum Variation {
    Layout,
    Expert,
    Lag,
    Instruction,
    Drops,
}

impl Variation {
    pub fn rng(self, seed: u64) -> ChaCha8Rng {
        self.rng_of_arm(seed, 0)
    }

    fn rng_of_arm(self, seed: u64, arm: usize) -> ChaCha8Rng {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        rng.set_stream(self as u64 + ((arm as u64) << 32));
        rng
    }
}
