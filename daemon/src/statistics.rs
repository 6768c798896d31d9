//! How sure a score is.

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
}
