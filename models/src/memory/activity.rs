//! What memory is doing, in a few numbers that cost a tick next to nothing.

use serde::{Deserialize, Serialize};

use super::Coverage;

/// A carry's change is estimated from about this many of its values.
pub(crate) const SAMPLED: usize = 512;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    /// By carry: how far it moved in the last step, against its size. A state that is all new has 1.
    pub changes: Vec<(String, f32)>,
    /// The rows that the caches hold, and have room for.
    pub cache: Option<[u32; 2]>,
    pub banks: Vec<Coverage>,
}

/// With nothing `before`, the carry was zeros.
pub(super) fn change(before: &[f32], now: &[f32]) -> f32 {
    let squares = |values: &[f32]| values.iter().map(|value| value * value).sum::<f32>();
    let before_or_zero = before.iter().chain(std::iter::repeat(&0.0));
    let moved: f32 = (now.iter().zip(before_or_zero))
        .map(|(now, before)| (now - before).powi(2))
        .sum();
    // This also turns 0 / 0 into 0.
    (moved / squares(before).max(squares(now))).sqrt().max(0.0)
}
