//! One episode in brief, from its header, its outcome and its labels.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize, Serializer};

use super::digest::Digest;
use super::index::Index;
use super::labels::{self, Label};
use super::{OUTCOME_RECORD, Playback, STILLS};
use crate::messages::{Outcome, TrialTag, Verdict};
use crate::timings::Summary;

/// How an episode counts.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    Success,
    /// The policy's.
    Failure,
    /// The runtime ended it before it had succeeded.
    Fault,
    Void,
    Unlabelled,
}

impl Standing {
    pub fn is_counted(self) -> bool {
        matches!(self, Self::Success | Self::Failure | Self::Fault)
    }
}

impl std::fmt::Display for Standing {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Synopsis {
    #[serde(serialize_with = "path_as_text")]
    pub recording: PathBuf,
    pub trial: Option<TrialTag>,
    pub policy: String,
    pub bundle_hash: Option<String>,
    pub task: Option<String>,
    pub instruction: Option<String>,
    pub seed: u64,
    pub result: Standing,
    /// The runtime ended it, whatever the result.
    pub fault: bool,
    pub reason: String,
    pub stage: Option<String>,
    pub stages: Vec<String>,
    pub note: Option<String>,
    /// Oldest first.
    pub labels: Vec<Label>,
    pub ticks: u32,
    pub duration_s: f64,
    pub sparc: Option<f64>,
    pub lateness: Summary,
    pub tick: Summary,
    pub plan: Summary,
    /// A JPEG.
    #[serde(skip)]
    pub stills: Option<Vec<u8>>,
}

pub fn path_as_text<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

/// The outcome and the stills. Only a file that lacks them is read through.
fn ending(playback: &mut Playback) -> Result<(Outcome, Option<Vec<u8>>)> {
    let index = Index::read(&playback.path)?;
    let outcome = (index.find(OUTCOME_RECORD))
        .and_then(|offset| serde_json::from_str(&index.json(offset)?).ok());
    let stills = index
        .find(STILLS)
        .and_then(|offset| index.attachment(offset).ok());
    if let (Some(outcome), Some(_)) = (outcome.clone(), &stills) {
        return Ok((outcome, stills));
    }

    let header = playback.header().clone();
    let mut digest = Digest::new(&header);
    playback
        .by_ref()
        .for_each(|tick| digest.add(&header, &tick.observation));
    let outcome = outcome.or(playback.outcome().cloned()).unwrap_or_else(|| Outcome {
        ticks: playback.ticks(),
        fault: true,
        reason: "it has no outcome: the daemon was killed or is still recording, or the file is damaged".into(),
        ..Outcome::default()
    });
    Ok((
        Outcome {
            sparc: digest.sparc(),
            ..outcome
        },
        digest.stills(),
    ))
}

impl Synopsis {
    /// The newest label outweighs the simulator's verdict.
    pub fn read(path: &Path) -> Result<Self> {
        let mut playback = Playback::open(path)?;
        let (outcome, stills) = ending(&mut playback)?;
        let (header, labels) = (playback.header(), labels::read(path)?);

        let label = labels.last();
        let judged = match outcome.success {
            _ if header.dry_run => Some(Verdict::Void),
            success => success.map(|success| {
                if success {
                    Verdict::Success
                } else {
                    Verdict::Failure
                }
            }),
        };
        let result = match label.map(|label| label.label).or(judged) {
            Some(Verdict::Success) => Standing::Success,
            Some(Verdict::Void) => Standing::Void,
            _ if outcome.fault => Standing::Fault,
            Some(Verdict::Failure) => Standing::Failure,
            None => Standing::Unlabelled,
        };
        let stage = match label {
            Some(label) if label.stage.is_some() || header.trial.is_some() => label.stage.clone(),
            Some(label) if judged.is_some_and(|judged| judged != label.label) => None,
            _ => outcome.stage,
        };

        let (trial, policy) = (header.trial.as_ref(), header.policy.as_ref());
        Ok(Self {
            recording: path.into(),
            policy: match (trial, policy) {
                (Some(trial), _) => trial.policy.clone(),
                (None, Some(policy)) if policy.memory => policy.name.clone(),
                (None, Some(policy)) => format!("{}, memory off", policy.name),
                (None, None) => "expert".into(),
            },
            bundle_hash: policy.map(|policy| policy.hash.clone()),
            task: (trial.and_then(|trial| trial.task.clone()))
                .or(header.task.map(|task| task.to_string())),
            trial: header.trial.clone(),
            instruction: header.instruction.clone(),
            seed: header.seed,
            result,
            fault: outcome.fault,
            reason: outcome.reason,
            stage,
            stages: header.stages(),
            note: label.and_then(|label| label.note.clone()),
            ticks: outcome.ticks,
            duration_s: f64::from(outcome.ticks) * header.period(),
            sparc: outcome.sparc,
            lateness: outcome.lateness,
            tick: outcome.tick,
            plan: outcome.plan,
            labels,
            stills,
        })
    }

    /// The trial's number, if it is one, and the file.
    pub fn title(&self) -> String {
        let file = self.recording.display();
        (self.trial.as_ref()).map_or(file.to_string(), |trial| {
            format!("trial {} ({file})", trial.number)
        })
    }
}
