//! A locked file that is empty only after an orderly exit. It tells the next run how this one
//! ended, and keeps a second daemon for the same robot away.

use std::fs::{File, TryLockError};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result, bail};

use crate::rig::Side;

const UNKNOWN: &str = "it was killed, it crashed, or the power failed";

struct Note {
    file: File,
    previous: Option<String>,
}

static NOTE: OnceLock<Note> = OnceLock::new();

pub fn claim(folder: &Path, robot: &str, side: Side) -> Result<()> {
    let path = folder.join(match side {
        Side::Policy => format!(".{robot}.running"),
        Side::Arm => format!(".{robot}.arm.running"),
    });
    let file = std::fs::create_dir_all(folder)
        .and_then(|()| {
            File::options()
                .write(true)
                .create(true)
                .truncate(false)
                .open(&path)
        })
        .with_context(|| format!("cannot write {}", path.display()))?;
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        bail!("the robot `{robot}` is in use by another Tactus; stop that one first");
    }

    let cause = String::from_utf8_lossy(&std::fs::read(&path)?).into_owned();
    let previous = (!cause.is_empty()).then(|| format!("the last run ended abruptly: {cause}"));
    previous
        .iter()
        .for_each(|previous| tracing::warn!("{previous}"));
    NOTE.get_or_init(|| Note { file, previous });
    Ok(())
}

/// How the last run ended, unless that was in order.
pub fn previous() -> Option<String> {
    NOTE.get()?.previous.clone()
}

/// A full disk loses the note, and nothing else.
fn write(text: &str) {
    if let Some(Note { file, .. }) = NOTE.get() {
        (file.write_all_at(text.as_bytes(), 0))
            .and_then(|()| file.set_len(text.len() as u64))
            .and_then(|()| file.sync_data())
            .ok();
    }
}

/// What the next run is to say, if this one ends now.
pub fn expect(cause: Option<&str>) {
    write(cause.unwrap_or(UNKNOWN));
}

pub fn end_in_order() {
    write("");
}
