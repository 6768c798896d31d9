//! The figures that LeRobot normalises a feature with.

use serde_json::{Value, json};

const FIGURES: [&str; 9] = [
    "mean", "std", "min", "q01", "q10", "q50", "q90", "q99", "max",
];
const SHARES: [f64; 7] = [0.0, 0.01, 0.1, 0.5, 0.9, 0.99, 1.0];

/// How often each level of red, green and blue was seen.
#[derive(Clone)]
pub(super) struct Colours([[u64; 256]; 3]);

/// Of rising values, each with how often it occurs.
fn figures(counted: &[(f64, u64)]) -> Vec<f64> {
    let total = counted.iter().map(|(_, count)| *count as f64).sum::<f64>();
    let mean_of = |of: &dyn Fn(f64) -> f64| {
        counted
            .iter()
            .map(|(value, count)| of(*value) * *count as f64)
            .sum::<f64>()
            / total
    };
    let mean = mean_of(&|value| value);
    let deviation = mean_of(&|value| (value - mean).powi(2)).sqrt();

    let quantile = |share: f64| {
        let mut seen = 0;
        let reached = counted.iter().find(|(_, count)| {
            seen += count;
            *count > 0 && seen as f64 >= share * total
        });
        reached.map_or(mean, |(value, _)| *value)
    };
    [mean, deviation]
        .into_iter()
        .chain(SHARES.map(quantile))
        .collect()
}

fn describe(channels: &[Vec<f64>], frames: usize, shaped: fn(f64) -> Value) -> Value {
    let mut described = json!({"count": [frames]});
    for (place, name) in FIGURES.iter().enumerate() {
        described[name] = channels
            .iter()
            .map(|figures| shaped(figures[place]))
            .collect();
    }
    described
}

pub(super) fn of_rows(values: &[f32], width: usize) -> Value {
    let channels = (0..width).map(|channel| {
        let mut counted: Vec<_> = values[channel..]
            .iter()
            .step_by(width)
            .map(|value| (f64::from(*value), 1))
            .collect();
        counted.sort_by(|a, b| a.0.total_cmp(&b.0));
        figures(&counted)
    });
    describe(
        &channels.collect::<Vec<_>>(),
        values.len() / width,
        Value::from,
    )
}

impl Default for Colours {
    fn default() -> Self {
        Self([[0; 256]; 3])
    }
}

impl Colours {
    pub fn add(&mut self, rgb: &[u8]) {
        for pixel in rgb.as_chunks::<3>().0 {
            for (levels, level) in self.0.iter_mut().zip(pixel) {
                levels[usize::from(*level)] += 1;
            }
        }
    }

    pub fn describe(&self, frames: usize) -> Value {
        let channels = self.0.map(|levels| {
            let counted = (0..)
                .zip(levels)
                .map(|(level, count)| (f64::from(level) / 255.0, count));
            figures(&counted.collect::<Vec<_>>())
        });
        describe(&channels, frames, |figure| json!([[figure]]))
    }
}
