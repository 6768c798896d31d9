//! One set-up's times: how they are compared, and how they are shown.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tactus_models::{Backend, Precision};

use crate::runners::measure::Stages;
use crate::timings::Summary;

/// An earlier set-up is a plainer one, and stays the best unless another takes less than this
/// share of its time.
const CLEARLY_FASTER: f64 = 0.9;
const STAGES: [&str; 7] = [
    "instruct", "prepare", "encode", "remember", "tick", "plan", "cycle",
];

/// Threads for the tick and for the planner; with none, the size of each graph decides.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Split(pub Option<[usize; 2]>);

/// What one set-up gave.
#[derive(Serialize, Deserialize)]
pub struct Trial {
    pub name: String,
    pub precision: Precision,
    pub backend: Backend,
    pub threads: Split,
    /// Of loading and verifying.
    pub load_s: f64,
    pub action_error: f32,
    pub steps: u64,
    pub stages: BTreeMap<String, Summary>,
    /// At the bundle's rate.
    pub paced: BTreeMap<String, Summary>,
    /// A tick and a plan at the p90, which the daemon goes by.
    pub latency_ms: f64,
    /// Why the daemon would refuse it.
    pub refusal: Option<String>,
    pub peak_memory_bytes: Option<u64>,
}

impl std::str::FromStr for Split {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "auto" {
            return Ok(Self(None));
        }
        let count = |text: &str| {
            text.trim()
                .parse()
                .ok()
                .filter(|count| (1..=256).contains(count))
        };
        let (tick, planner) = text.split_once(',').unwrap_or((text, text));
        let counts = count(tick).zip(count(planner));
        (counts.map(|counts| Self(Some(counts.into()))))
            .ok_or("give `auto`, or one or two numbers from 1 to 256, such as 3,1")
    }
}

impl std::fmt::Display for Split {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.0 {
            Some([tick, planner]) => formatter.pad(&format!("{tick},{planner}")),
            None => formatter.pad("auto"),
        }
    }
}

pub fn summaries(stages: &Stages) -> BTreeMap<String, Summary> {
    let Stages {
        instruct,
        prepare,
        encode,
        remember,
        tick,
        plan,
        cycle,
    } = stages;
    (STAGES
        .into_iter()
        .zip([instruct, prepare, encode, remember, tick, plan, cycle]))
    .filter(|(_, timings)| timings.count() > 0)
    .map(|(name, timings)| (name.into(), timings.summary()))
    .collect()
}

impl Trial {
    pub fn beats(&self, earlier: &Self) -> bool {
        match (&self.refusal, &earlier.refusal) {
            (None, Some(_)) => true,
            (Some(_), None) => false,
            _ => self.latency_ms < CLEARLY_FASTER * earlier.latency_ms,
        }
    }

    pub fn line(&self) -> String {
        let times = if self.paced.is_empty() {
            &self.stages
        } else {
            &self.paced
        };
        let [tick, plan] = ["tick", "plan"].map(|stage| times[stage]);
        format!(
            "tick {:.2} ms (p99 {:.2}), plan {:.2} ms (p99 {:.2}){}",
            tick.p50_ms,
            tick.p99_ms,
            plan.p50_ms,
            plan.p99_ms,
            self.refusal.as_ref().map_or("", |_| ", too slow")
        )
    }

    pub fn config(&self) -> String {
        let threads = (self.threads.0)
            .map(|[tick, planner]| format!("\ntick_threads = {tick}\nplanner_threads = {planner}"));
        format!(
            "backend = \"{}\"{}",
            self.backend,
            threads.unwrap_or_default()
        )
    }

    pub fn text(&self, period: f64) -> String {
        let mut lines = vec![format!(
            "{} in {}, on {} with threads {}; the period is {:.1} ms",
            self.name,
            self.precision,
            self.backend,
            self.threads,
            period * 1e3
        )];
        for (title, times) in [
            ("back to back, ms", &self.stages),
            ("at its rate, ms", &self.paced),
        ] {
            if !times.is_empty() {
                lines.push(format!(
                    "\n{title:16}{:>11}{:>11}{:>11}",
                    "p50", "p99", "worst"
                ));
            }
            lines.extend(STAGES.iter().filter_map(|name| {
                let Summary {
                    p50_ms,
                    p99_ms,
                    worst_ms,
                } = times.get(*name)?;
                Some(format!(
                    "{name:16}{p50_ms:11.3}{p99_ms:11.3}{worst_ms:11.3}"
                ))
            }));
        }
        lines.extend(
            self.refusal
                .iter()
                .map(|why| format!("\nThe daemon would refuse it: {why}")),
        );
        lines.push(format!("\nIn the rig's [policy]:\n{}", self.config()));
        lines.join("\n")
    }
}
