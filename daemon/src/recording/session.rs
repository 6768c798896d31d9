//! A session's folder. Episodes are numbered on from those already in it, never written over.

use std::fs::{DirEntry, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tactus_models::Bundle;

use super::labels;

#[derive(Clone, Debug)]
pub struct Session {
    folder: PathBuf,
    /// The folder that the disk budget is for: the one above a dated session, or else its own.
    shelf: PathBuf,
    earlier: u64,
}

/// Of a recording or its labels. Labels that outlive a recording must not pass to a new one.
pub(super) fn episode_number(entry: &DirEntry) -> Option<u32> {
    let name = entry.file_name().into_string().ok()?;
    let (number, kind) = name.strip_prefix("episode-")?.split_once('.')?;
    number
        .parse()
        .ok()
        .filter(|_| ["mcap", labels::EXTENSION].contains(&kind))
}

/// Where a path leads from a folder of recordings, unless that is outside it, also through a link.
pub fn within(shelf: &Path, path: &Path) -> Result<PathBuf> {
    let found = shelf.canonicalize().ok().and_then(|shelf| {
        shelf
            .join(path)
            .canonicalize()
            .ok()
            .filter(|found| found.starts_with(&shelf))
    });
    found.with_context(|| {
        format!(
            "there is no {} among the recordings in {}",
            path.display(),
            shelf.display()
        )
    })
}

fn find_episodes(folder: &Path, depth: u32, found: &mut Vec<PathBuf>) -> Result<()> {
    let context = || format!("cannot read {}", folder.display());
    for entry in folder.read_dir().with_context(context)? {
        let path = entry.with_context(context)?.path();
        // macOS leaves a hidden twin beside each file that it copies.
        if path
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
        {
            continue;
        } else if path
            .extension()
            .is_some_and(|extension| extension == "mcap")
        {
            found.push(path);
        } else if depth > 0 && path.is_dir() && !path.ends_with("lost+found") {
            find_episodes(&path, depth - 1, found)?;
        }
    }
    Ok(())
}

/// The recordings in a folder itself, in order.
pub fn own_episodes(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    find_episodes(folder, 0, &mut found)?;
    found.sort();
    Ok(found)
}

/// The recordings in a folder and in the folders just below it, in order. A file stands for itself.
pub fn episodes_in(path: &Path) -> Result<Vec<PathBuf>> {
    if path.is_file() {
        return Ok(vec![path.into()]);
    }
    let mut found = Vec::new();
    find_episodes(path, 1, &mut found)?;
    found.sort();
    ensure!(
        !found.is_empty(),
        "{} holds no .mcap file, nor do the folders just below it",
        path.display()
    );
    Ok(found)
}

/// Has a new file's or folder's name outlast a loss of power.
pub(super) fn sync_name(path: &Path) -> std::io::Result<()> {
    File::open(std::path::absolute(path)?.with_file_name(""))?.sync_all()
}

fn bundle_name(hash: &str) -> PathBuf {
    format!("bundle-{hash:.12}").into()
}

impl Session {
    /// A new folder under `parent`, named by the local time.
    pub fn dated(parent: &Path) -> Result<Self> {
        let name = jiff::ZonedDateTime::now().strftime("%Y-%m-%d_%H-%M-%S");
        Ok(Self {
            shelf: std::path::absolute(parent)?,
            ..Self::open(&parent.join(format!("{name}_{}", std::process::id())))?
        })
    }

    /// For a command's `--record`. With none, it is a new folder among the user's recordings.
    pub fn given_or_dated(folder: Option<&Path>) -> Result<Self> {
        let dated = || Self::dated(&crate::config::RecordingConfig::default().folder()?);
        folder.map_or_else(dated, Self::open)
    }

    pub fn open(folder: &Path) -> Result<Self> {
        let context = || format!("cannot record to {}", folder.display());
        ensure!(
            folder.to_str().is_some(),
            "{}: the path is not UTF-8",
            context()
        );
        std::fs::create_dir_all(folder).with_context(context)?;
        tempfile::tempfile_in(folder).with_context(context)?;
        // The folder above may be closed to us.
        sync_name(folder).ok();

        let earlier = folder
            .read_dir()
            .with_context(context)?
            .flatten()
            .filter_map(|entry| episode_number(&entry))
            .max();

        Ok(Self {
            folder: std::path::absolute(folder)?,
            shelf: std::path::absolute(folder)?,
            earlier: earlier.unwrap_or(0).into(),
        })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn shelf(&self) -> &Path {
        &self.shelf
    }

    /// The file for this process's nth episode, from 1.
    pub fn episode_path(&self, episode: u64) -> PathBuf {
        self.folder
            .join(format!("episode-{:06}.mcap", self.earlier + episode))
    }

    /// Where replay will find the bundle. A built-in one is copied into the session, because a
    /// later Tactus may ship other weights under its name.
    pub fn keep_bundle(&self, bundle: &Bundle) -> Result<PathBuf> {
        match bundle.folder() {
            Some(folder) => Ok(folder.canonicalize()?),
            None => self.copy_bundle(bundle),
        }
    }

    /// Has this session keep the bundle with this hash too, if the other has a copy.
    pub fn share_bundle(&self, other: &Self, hash: &str) -> Result<()> {
        let kept = Bundle::open(&other.folder.join(bundle_name(hash)));
        kept.iter()
            .try_for_each(|bundle| self.copy_bundle(bundle).map(drop))
    }

    fn copy_bundle(&self, bundle: &Bundle) -> Result<PathBuf> {
        let name = bundle_name(&bundle.hash);
        let copy = self.folder.join(&name);
        if !Bundle::open(&copy).is_ok_and(|kept| kept.hash == bundle.hash) {
            let context = || format!("cannot write to {}", copy.display());
            std::fs::create_dir_all(&copy).with_context(context)?;
            for (file, bytes) in bundle.files() {
                let (path, bytes) = (copy.join(file), bytes?);
                (std::fs::write(&path, bytes))
                    .and_then(|()| File::open(&path)?.sync_all())
                    .and_then(|()| sync_name(&path))
                    .with_context(context)?;
            }
        }
        Ok(name)
    }
}
