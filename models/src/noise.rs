//! A plan's starting noise. The stream is pinned, because recordings replay from the seed alone.

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

/// Standard normal values for the plan made at `tick`: ChaCha8, keyed by the seed's little-endian
/// bytes, on stream `tick`, through the Box-Muller transform.
pub fn noise(seed: u64, tick: u32, len: usize) -> Vec<f32> {
    let mut key = [0; 32];
    key[..8].copy_from_slice(&seed.to_le_bytes());
    let mut rng = ChaCha8Rng::from_seed(key);
    rng.set_stream(tick.into());

    let mut uniform = || (f64::from(rng.next_u32()) + 0.5) / 2f64.powi(32);
    (0..len)
        .map(|_| {
            let radius = (-2.0 * uniform().ln()).sqrt();
            (radius * (std::f64::consts::TAU * uniform()).cos()) as f32
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The published ChaCha8 keystream for an all-zero key begins 3e00ef2f 895f40d6.
    #[test]
    fn stream_is_pinned_to_the_published_chacha8_keystream() {
        let [u, v] = [0x2fef_003e_u32, 0xd640_5f89].map(|w| (f64::from(w) + 0.5) / 4_294_967_296.0);
        let expected = (-2.0 * u.ln()).sqrt() * (std::f64::consts::TAU * v).cos();

        assert_eq!(noise(0, 0, 1), [expected as f32]);
    }

    #[test]
    fn noise_is_standard_normal_and_differs_by_seed_and_tick() {
        let values = noise(7, 3, 100_000);
        let moment = |power| values.iter().map(|x| x.powi(power)).sum::<f32>() / 1e5;

        assert!(moment(1).abs() < 0.01 && (moment(2) - 1.0).abs() < 0.02);
        assert_ne!(noise(7, 3, 4), noise(7, 4, 4));
        assert_ne!(noise(7, 3, 4), noise(8, 3, 4));
    }
}
