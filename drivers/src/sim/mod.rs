//! The built-in simulator: a kinematic Franka, a table with a task on it, and two cameras.
//!
//! The arm and the scene are apart. The scene follows whatever joint state it is given.

mod camera;
mod canvas;
mod devices;
mod expert;
mod picture;
mod recall;
mod scene;

pub use camera::{SceneHistory, SimCamera};
pub use devices::{Pace, SimArm, SimGripper};
pub use expert::{Expert, ExpertStep};
pub use picture::{View, render};
pub use recall::{Layout, Verdict};
pub use scene::{Scene, Task};

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

/// The pose that every task starts from: the hand points down, above the middle of the table.
const HOME: [f64; 7] = [0.0, -0.3, 0.0, -2.2, 0.0, 1.9, 0.785];

/// The things that vary with an episode's seed. Each draws from a stream of its own.
#[derive(Clone, Copy)]
enum Variation {
    Layout,
    Expert,
    Lag,
}

impl Variation {
    fn rng(self, seed: u64) -> ChaCha8Rng {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        rng.set_stream(self as u64);
        rng
    }
}
