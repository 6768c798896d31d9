//! Latency histograms, and their summaries.

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

/// Longer times count as this long.
const LONGEST_NS: u64 = 1_000_000_000_000;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub worst_ms: f64,
}

impl std::fmt::Display for Summary {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            formatter,
            "p50 {:.2} ms, p99 {:.2} ms, worst {:.2} ms",
            self.p50_ms, self.p99_ms, self.worst_ms
        )
    }
}

/// Titles and texts, for the times that were measured.
pub fn rows(
    tick: Summary,
    plan: Summary,
    lateness: Summary,
) -> impl Iterator<Item = (&'static str, String)> {
    [("tick", tick), ("plan", plan), ("lateness", lateness)]
        .into_iter()
        .filter(|(_, times)| times.worst_ms > 0.0)
        .map(|(name, times)| (name, times.to_string()))
}

pub struct Timings(Histogram<u32>);

impl Default for Timings {
    fn default() -> Self {
        Self(Histogram::new_with_max(LONGEST_NS, 3).expect("the bounds are valid"))
    }
}

impl Timings {
    pub fn record(&mut self, seconds: f64) {
        self.0.saturating_record((seconds * 1e9) as u64);
    }

    pub fn count(&self) -> u64 {
        self.0.len()
    }

    /// The time in seconds that this share of the samples stayed within.
    pub fn quantile(&self, share: f64) -> f64 {
        self.0.value_at_quantile(share) as f64 / 1e9
    }

    pub fn summary(&self) -> Summary {
        let ms = |share| self.0.value_at_quantile(share) as f64 / 1e6;
        Summary {
            p50_ms: ms(0.5),
            p99_ms: ms(0.99),
            worst_ms: ms(1.0),
        }
    }
}
