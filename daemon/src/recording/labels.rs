//! An episode's labels: a file beside its recording, to which lines are only ever added.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Access, access};
use serde::{Deserialize, Serialize};

use super::Reader;
use super::session::sync_name;
use crate::messages::{LabelOptions, Verdict};

pub(super) const EXTENSION: &str = "labels.jsonl";
const MAX_NOTE_BYTES: usize = 2000;
const MAX_STAGE_BYTES: usize = 64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Label {
    pub label: Verdict,
    pub stage: Option<String>,
    pub note: Option<String>,
    /// When it was saved.
    pub at: Option<String>,
}

pub fn path_for(recording: &Path) -> PathBuf {
    recording.with_extension(EXTENSION)
}

/// The service's folders are open to its daemon alone, so labels for them go through that.
pub fn may_add(recording: &Path) -> bool {
    access(recording.with_file_name("."), Access::WRITE_OK).is_ok()
}

/// The files of labels in a folder whose recordings are not there.
pub fn orphans(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let files = folder.read_dir().into_iter().flatten().flatten();
    files.map(|entry| entry.path()).filter(|path| {
        let recording = path.with_extension("").with_extension("mcap");
        path_for(&recording) == *path && !recording.exists()
    })
}

/// A line that just stops was being written when the power failed, and was never confirmed.
fn parse(bytes: &[u8]) -> Result<Vec<Label>> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let lines = bytes.split(|byte| *byte == b'\n').zip(1..);
    lines
        .filter_map(|(line, number)| {
            let written = line.split(|byte| *byte == 0).next()?;
            match serde_json::from_slice(written) {
                Err(error) if error.is_eof() => None,
                label => Some(label.with_context(|| format!("line {number} is not a label"))),
            }
        })
        .collect()
}

/// Oldest first. The last one counts.
pub fn read(recording: &Path) -> Result<Vec<Label>> {
    let path = path_for(recording);
    let bytes = match std::fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        bytes => bytes.map_err(anyhow::Error::from),
    };
    (bytes.and_then(|bytes| parse(&bytes)))
        .with_context(|| format!("cannot read {}", path.display()))
}

fn check(recording: &Path, options: &LabelOptions) -> Result<()> {
    let stages = Reader::open(recording)?.header.stages();
    if let Some(stage) = options.stage.as_ref().filter(|stage| !stage.is_empty()) {
        ensure!(
            stage.len() <= MAX_STAGE_BYTES,
            "a stage may have at most {MAX_STAGE_BYTES} bytes"
        );
        ensure!(
            stages.is_empty() || stages.contains(stage),
            "this episode has no stage `{stage}`; there is {}",
            stages.join(", ")
        );
    }
    let note = options.note.as_ref().map_or(0, String::len);
    ensure!(
        note <= MAX_NOTE_BYTES,
        "a note may have at most {MAX_NOTE_BYTES} bytes, not {note}"
    );
    Ok(())
}

/// Returns once the label is on the disk. A note that is left out stays as it was, and so does the
/// stage unless the verdict changes.
pub fn add(recording: &Path, options: &LabelOptions) -> Result<Label> {
    check(recording, options)?;
    let path = path_for(recording);
    let append = || -> Result<Label> {
        let mut file = File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(&path)?;
        file.lock()?;
        let mut earlier = Vec::new();
        file.read_to_end(&mut earlier)?;

        let last = parse(&earlier)?.pop();
        let stage = last
            .clone()
            .filter(|last| last.label == options.label)
            .and_then(|last| last.stage);
        let given_or =
            |given: &Option<String>, kept| given.clone().or(kept).filter(|text| !text.is_empty());
        let label = Label {
            label: options.label,
            stage: given_or(&options.stage, stage),
            note: given_or(&options.note, last.and_then(|last| last.note)),
            at: Some(
                jiff::ZonedDateTime::now()
                    .strftime("%Y-%m-%dT%H:%M:%S%:z")
                    .to_string(),
            ),
        };

        let lead = if earlier.last().is_some_and(|byte| *byte != b'\n') {
            "\n"
        } else {
            ""
        };
        file.write_all(format!("{lead}{}\n", serde_json::to_string(&label)?).as_bytes())?;
        file.sync_all()?;
        sync_name(&path)?;
        Ok(label)
    };
    append().with_context(|| format!("cannot add to {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_cut_at_any_byte_loses_no_other_label() {
        let line = r#"{"label":"failure","stage":null,"note":"l\u00e2ché \"tôt\""}"#.as_bytes();
        for length in 0..line.len() {
            for filler in [&b""[..], b"\0\0\0"] {
                let file = [line, b"\r\n", &line[..length], filler, b"\n", line].concat();
                assert_eq!(parse(&file).unwrap().len(), 2, "cut at {length}");
            }
        }
        assert!(parse(br#"{"label": "sucess"}"#).is_err());
    }
}
