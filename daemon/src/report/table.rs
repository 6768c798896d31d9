//! A report as CSV, with a row for each episode.

use anyhow::Result;
use serde::{Serialize, Serializer};

use super::Report;

/// A cell that no spreadsheet takes for a formula.
#[derive(Default)]
struct Text(String);

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let risky = self.0.starts_with(['\t', '\r', '\n'])
            || self.0.trim_start().starts_with(['=', '+', '-', '@']);
        serializer.collect_str(&format_args!("{}{}", if risky { "'" } else { "" }, self.0))
    }
}

fn text(text: Option<impl ToString>) -> Text {
    Text(text.map(|text| text.to_string()).unwrap_or_default())
}

#[derive(Default, Serialize)]
struct Row {
    recording: Text,
    plan: Text,
    trial: Option<u32>,
    round: Option<u32>,
    start: Text,
    policy: Text,
    bundle_hash: Text,
    task: Text,
    instruction: Text,
    seed: Option<u64>,
    result: String,
    fault: Option<bool>,
    stage: Text,
    note: Text,
    reason: Text,
    labels: Option<usize>,
    duration_s: Option<f64>,
    sparc: Option<f64>,
    tick_p99_ms: Option<f64>,
    plan_p99_ms: Option<f64>,
    lateness_p99_ms: Option<f64>,
}

pub fn csv(report: &Report) -> Result<Vec<u8>> {
    let mut table = csv::Writer::from_writer(Vec::new());
    for episode in &report.episodes {
        let trial = episode.trial.as_ref();
        table.serialize(Row {
            recording: text(Some(episode.recording.display())),
            plan: text(trial.map(|trial| &trial.plan)),
            trial: trial.map(|trial| trial.number),
            round: trial.map(|trial| trial.round),
            start: text(trial.and_then(|trial| trial.start.as_ref())),
            policy: text(Some(&episode.policy)),
            bundle_hash: text(episode.bundle_hash.as_ref()),
            task: text(episode.task.as_ref()),
            instruction: text(episode.instruction.as_ref()),
            seed: Some(episode.seed),
            result: episode.result.to_string(),
            fault: Some(episode.fault),
            stage: text(episode.stage.as_ref()),
            note: text(episode.note.as_ref()),
            reason: text(Some(&episode.reason)),
            labels: Some(episode.labels.len()),
            duration_s: Some(episode.duration_s),
            sparc: episode.sparc,
            tick_p99_ms: Some(episode.tick.p99_ms),
            plan_p99_ms: Some(episode.plan.p99_ms),
            lateness_p99_ms: Some(episode.lateness.p99_ms),
        })?;
    }
    for file in &report.unreadable {
        table.serialize(Row {
            recording: text(Some(file.recording.display())),
            result: "unreadable".into(),
            reason: text(Some(&file.error)),
            ..Row::default()
        })?;
    }
    Ok(table.into_inner()?)
}
