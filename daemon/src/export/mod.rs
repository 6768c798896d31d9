//! Recordings in other programs' formats.

pub mod arrays;
pub mod lerobot;
mod parquet;
mod statistics;
pub mod video;

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};

static CANCELLED: AtomicBool = AtomicBool::new(false);

/// Videos fail on their next frame, so that what is half written is removed.
pub fn cancel() {
    CANCELLED.store(true, Ordering::Relaxed);
}

/// Hidden, and with the permissions that any new file or folder would get.
fn scratch(mode: u32) -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder
        .prefix(".tactus-")
        .permissions(Permissions::from_mode(mode));
    builder
}

/// Has `write` fill a file beside `path`, which takes that name only once it is whole.
pub fn write_whole<T>(path: &Path, write: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    let attempt = || -> Result<T> {
        let file = scratch(0o666).tempfile_in(std::path::absolute(path)?.with_file_name(""))?;
        let written = write(file.path())?;
        file.persist(path)?;
        Ok(written)
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}
