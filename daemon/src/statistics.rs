//! How sure a score is, and how smooth a movement.

use rustfft::algorithm::Radix4;
use rustfft::num_complex::Complex;
use rustfft::{Fft, FftDirection};

/// The standard normal's 97.5th percentile.
const Z: f64 = 1.959_963_984_540_054;

/// Wilson's 95 % interval for the rate of success, as shares. With no trials, it is 0 to 1.
pub fn wilson95(successes: usize, trials: usize) -> [f64; 2] {
    let (successes, trials) = (successes as f64, trials as f64);
    let spread = successes * (trials - successes) / trials.max(1.0);
    let reach = Z * (spread + Z * Z / 4.0).sqrt();
    [-reach, reach]
        .map(|side| ((successes + Z * Z / 2.0 + side) / (trials + Z * Z)).clamp(0.0, 1.0))
}

/// McNemar's exact test, two-sided: how often chance splits the pairs that differ this unevenly.
pub fn paired_p(only_first: usize, only_second: usize) -> f64 {
    let differing = (only_first + only_second) as f64;
    let mut ln_chance = -differing * std::f64::consts::LN_2;
    let tail = (0..=only_first.min(only_second)).map(|count| {
        let chance = ln_chance.exp();
        ln_chance += ((differing - count as f64) / (count as f64 + 1.0)).ln();
        chance
    });
    (2.0 * tail.sum::<f64>()).min(1.0)
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let last = values.len().checked_sub(1)?;
    Some(values[last / 2].midpoint(values[last.div_ceil(2)]))
}

/// The spectral arc length of Balasubramanian et al. (2015), with their settings. It is negative,
/// and nearer to 0 for a smoother movement. `None` if nothing moved.
pub fn sparc(speeds: &[f64], rate_hz: f64) -> Option<f64> {
    const PADDING: usize = 16;
    const MOST_PADDED: usize = 1 << 20;
    const CUT_OFF_HZ: f64 = 10.0;
    const THRESHOLD: f64 = 0.05;

    let shortest = speeds.len().next_power_of_two();
    let length = (shortest * PADDING).min(MOST_PADDED).max(shortest);
    let mut spectrum: Vec<_> = speeds.iter().map(Complex::from).collect();
    spectrum.resize(length, Complex::default());
    Radix4::<f64>::new(length, FftDirection::Forward).process(&mut spectrum);

    // Beyond half the rate lies only the spectrum's mirror image. No speed is negative, so the
    // peak is at 0 Hz.
    let highest = ((CUT_OFF_HZ / rate_hz).min(0.5) * length as f64) as usize;
    let peak = spectrum[0].norm();
    let heights: Vec<_> = spectrum[..=highest]
        .iter()
        .map(|bin| bin.norm() / peak)
        .collect();
    let bins = heights.iter().rposition(|height| *height >= THRESHOLD)?;

    let pieces = heights[..=bins].windows(2);
    let arc: f64 = pieces
        .map(|pair| (pair[1] - pair[0]).hypot(1.0 / bins as f64))
        .sum();
    (speeds.len() > 1 && bins > 0 && arc.is_finite()).then_some(-arc)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_are_those_that_recats_authors_publish() {
        let percent = |k, n| wilson95(k, n).map(|share| (share * 1e3).round() / 10.0);
        assert_eq!(percent(40, 60), [54.1, 77.3]);
        assert_eq!(percent(5, 60), [3.6, 18.1]);
        assert_eq!(percent(0, 0), [0.0, 100.0]);
    }

    #[test]
    fn sparc_of_a_bell_is_the_value_that_its_authors_publish() {
        let bell = (-100..100).map(|step| (-5.0 * (f64::from(step) / 100.0).powi(2)).exp());
        let smoothness = sparc(&bell.collect::<Vec<_>>(), 100.0).unwrap();

        assert_eq!(format!("{smoothness:.5}"), "-1.41403");
        for still in [&[][..], &[1.0], &[0.0; 9], &[1.0, f64::NAN]] {
            assert_eq!(sparc(still, 15.0), None);
        }
    }
}
