//! What differs between a recomputed tick and the recorded one, by more than rounding explains.

use tactus_models::{FEATURE_TOLERANCE, Manifest, Runtime, largest_difference};

use crate::control::Action;
use crate::recording::{Platform, Response};

/// The differences that rounding explains.
pub struct Tolerance {
    features: f64,
    /// For each joint of an action.
    actions: Vec<f64>,
}

impl Tolerance {
    pub fn new(manifest: &Manifest, exact: bool) -> Self {
        let alike = |tolerance: f32| vec![tolerance.into(); manifest.action.names.len()];
        Self {
            features: if exact {
                0.0
            } else {
                manifest.feature_tolerance().into()
            },
            actions: match &manifest.reduction {
                _ if exact => alike(0.0),
                None => alike(FEATURE_TOLERANCE),
                // Each of the two runs may lie its bound away from f32.
                Some(reduction) => reduction.bound.iter().map(|bound| 2.0 * bound).collect(),
            },
        }
    }

    /// For a recording from that platform. A GPU's libraries choose their algorithms as they load.
    pub fn between(recorded: &Platform, runtime: &Runtime, manifest: &Manifest) -> Self {
        Self::new(
            manifest,
            *recorded == Platform::current(runtime) && !runtime.backend().is_gpu(),
        )
    }

    /// For any joint.
    pub fn widest(&self) -> f64 {
        self.actions.iter().copied().fold(0.0, f64::max)
    }

    /// The difference in the first joint that is beyond its tolerance.
    fn exceeded(&self, ours: &[Action], recorded: &[Action]) -> Option<f64> {
        self.actions
            .iter()
            .enumerate()
            .find_map(|(joint, tolerance)| {
                let [ours, recorded] = [ours, recorded].map(|actions| -> Vec<_> {
                    actions
                        .iter()
                        .filter_map(|action| action.get(joint).copied())
                        .collect()
                });
                Some(largest_difference(&ours, &recorded)).filter(|gap| gap > tolerance)
            })
    }
}

pub fn compare(ours: &Response, recorded: &Response, tolerance: &Tolerance) -> Option<String> {
    let chunk = |response: &Response| {
        (response.arrived.as_ref()).map_or(Vec::new(), |chunk| chunk.actions.clone())
    };
    let memory = |response: &Response| response.memory.clone().unwrap_or_default();
    let banks = |response: &Response| -> Vec<_> {
        (response.consolidations.iter().cloned())
            .map(|event| [event.long, event.short, event.summarised, event.dropped])
            .collect()
    };
    if banks(ours) != banks(recorded) {
        return Some("the consolidations cover other ticks".into());
    }

    let values = |ours: &[f32], recorded: &[f32]| {
        Some(largest_difference(ours, recorded)).filter(|gap| *gap > tolerance.features)
    };
    [
        ("the features", values(&ours.features, &recorded.features)),
        (
            "the memory's values",
            values(&memory(ours), &memory(recorded)),
        ),
        (
            "the actions of the plan that arrived",
            tolerance.exceeded(&chunk(ours), &chunk(recorded)),
        ),
        (
            "the joint commands",
            tolerance.exceeded(&ours.sent, &recorded.sent),
        ),
    ]
    .into_iter()
    .find_map(|(what, difference)| Some(format!("{what} differ by {:.2e}", difference?)))
}
