//! The two ends of a rig whose arms are on another host.

pub mod holder;
pub mod host;

use serde_json::{Value, json};

use crate::rig::Rig;

/// The parts of a rig that both hosts act on.
fn terms(rig: &Rig) -> Value {
    let config = &rig.config;
    json!({"arms": config.arms, "safety": {"speed_scale": config.safety.speed_scale}})
}

/// The first key at which two hosts' terms differ.
fn difference(ours: &Value, theirs: &Value) -> Option<String> {
    match (ours.as_object(), theirs.as_object()) {
        (Some(here), Some(there)) => (here.keys().chain(there.keys())).find_map(|key| {
            difference(&ours[key], &theirs[key]).map(|rest| format!(".{key}{rest}"))
        }),
        _ => (ours != theirs).then(|| format!(" is {ours} here and {theirs} there")),
    }
}
