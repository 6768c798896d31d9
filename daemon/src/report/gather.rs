//! Finds a report's episodes, each once.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;

use anyhow::Result;

use super::{Report, Unreadable};
use crate::recording::{Synopsis, episodes_in, labels};

/// No two runs measure the same times, so these tell a copy. `None` if nothing was timed.
fn fingerprint(episode: &Synopsis) -> Option<(u64, u32, Vec<u64>)> {
    let times = [episode.tick, episode.plan, episode.lateness]
        .into_iter()
        .flat_map(|times| [times.p50_ms, times.p99_ms, times.worst_ms]);
    let figures = times.chain(episode.sparc).map(f64::to_bits);
    (episode.tick.worst_ms > 0.0).then(|| (episode.seed, episode.ticks, figures.collect()))
}

/// Of several copies, the one with the most labels stays.
fn without_copies(found: Vec<Synopsis>, remarks: &mut Vec<String>) -> Vec<Synopsis> {
    let (mut episodes, mut places) = (Vec::<Synopsis>::new(), HashMap::new());
    for mut episode in found {
        let next = episodes.len();
        let place =
            fingerprint(&episode).map_or(next, |print| *places.entry(print).or_insert(next));
        let Some(kept) = episodes.get_mut(place) else {
            episodes.push(episode);
            continue;
        };
        if episode.labels.len() > kept.labels.len() {
            std::mem::swap(kept, &mut episode);
        }
        remarks.push(format!(
            "{} is a copy of {}, and is left out",
            episode.recording.display(),
            kept.recording.display()
        ));
    }
    episodes
}

impl Report {
    pub fn read(folders: &[PathBuf]) -> Result<Self> {
        let (mut files, mut seen) = (Vec::new(), HashSet::new());
        for folder in folders {
            let is_new = |file: &PathBuf| seen.insert(file.canonicalize().unwrap_or(file.clone()));
            files.extend(episodes_in(folder)?.into_iter().filter(is_new));
        }
        let parents: BTreeSet<_> = files.iter().filter_map(|file| file.parent()).collect();
        let mut remarks: Vec<_> = (parents.into_iter().flat_map(labels::orphans))
            .map(|path| {
                format!(
                    "{} has no recording; if that was renamed, rename this too",
                    path.display()
                )
            })
            .collect();

        let (mut found, mut unreadable) = (Vec::new(), Vec::new());
        for recording in files {
            match Synopsis::read(&recording) {
                Ok(episode) => found.push(episode),
                Err(error) => unreadable.push(Unreadable {
                    recording,
                    error: format!("{error:#}"),
                }),
            }
        }
        let mut report = Self::new(without_copies(found, &mut remarks), unreadable);
        report.remarks.append(&mut remarks);
        Ok(report)
    }
}
