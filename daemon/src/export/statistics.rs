//! The figures that LeRobot normalises a feature with.

use serde_json::{Value, json};

use super::parquet::{Column, Values};

const FIGURES: [&str; 9] = [
    "mean", "std", "min", "q01", "q10", "q50", "q90", "q99", "max",
];
const SHARES: [f64; 7] = [0.0, 0.01, 0.1, 0.5, 0.9, 0.99, 1.0];

/// Of one feature, over an episode or a dataset.
pub(super) struct Statistics {
    /// For each channel, the `FIGURES`.
    channels: Vec<Vec<f64>>,
    frames: usize,
    /// LeRobot gives a picture's figures the shape [3, 1, 1].
    of_pictures: bool,
}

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

impl Statistics {
    fn figure(&self, place: usize) -> impl Iterator<Item = f64> {
        self.channels.iter().map(move |figures| figures[place])
    }

    pub fn json(&self) -> Value {
        let shaped = |figure| {
            if self.of_pictures {
                json!([[figure]])
            } else {
                json!(figure)
            }
        };
        let mut described = json!({"count": [self.frames]});
        for (place, name) in FIGURES.iter().enumerate() {
            described[name] = self.figure(place).map(shaped).collect();
        }
        described
    }

    /// With a row for each of the `episodes`, of which there must be one. LeRobot adds the rows up
    /// when it splits or merges datasets.
    pub fn columns(feature: &str, episodes: &[&Self]) -> Vec<Column> {
        let shape = [episodes[0].channels.len(), 1, 1];
        let shape = if episodes[0].of_pictures {
            &shape[..]
        } else {
            &shape[..1]
        };
        let name = |figure| format!("stats/{feature}/{figure}");

        let figures = FIGURES.iter().enumerate().map(|(place, figure)| {
            let values = episodes.iter().flat_map(|episode| episode.figure(place));
            Values::Double(values.collect())
                .named(&name(*figure))
                .in_lists_of(shape)
        });
        let counts = Values::Int(
            episodes
                .iter()
                .map(|episode| episode.frames as i64)
                .collect(),
        );
        figures
            .chain([counts.named(&name("count")).in_lists_of(&[1])])
            .collect()
    }
}

pub(super) fn of_rows(values: &[f32], width: usize) -> Statistics {
    let channels = (0..width).map(|channel| {
        let mut counted: Vec<_> = values[channel..]
            .iter()
            .step_by(width)
            .map(|value| (f64::from(*value), 1))
            .collect();
        counted.sort_by(|a, b| a.0.total_cmp(&b.0));
        figures(&counted)
    });
    Statistics {
        channels: channels.collect(),
        frames: values.len() / width,
        of_pictures: false,
    }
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

    pub fn include(&mut self, other: &Self) {
        for (ours, theirs) in self
            .0
            .as_flattened_mut()
            .iter_mut()
            .zip(other.0.as_flattened())
        {
            *ours += theirs;
        }
    }

    pub fn describe(&self, frames: usize) -> Statistics {
        let channels = self.0.map(|levels| {
            let counted = (0..)
                .zip(levels)
                .map(|(level, count)| (f64::from(level) / 255.0, count));
            figures(&counted.collect::<Vec<_>>())
        });
        Statistics {
            channels: channels.into(),
            frames,
            of_pictures: true,
        }
    }
}
