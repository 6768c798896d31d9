//! A session's folder. Episodes are numbered on from those already in it, never written over.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tactus_models::Bundle;

#[derive(Clone, Debug)]
pub struct Session {
    folder: PathBuf,
    earlier: u64,
}

impl Session {
    /// A new folder under `parent`, named by the local time.
    pub fn dated(parent: &Path) -> Result<Self> {
        let name = jiff::Zoned::now().strftime("%Y-%m-%d_%H-%M-%S");
        Self::open(&parent.join(format!("{name}_{}", std::process::id())))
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

        let number = |entry: std::fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            name.strip_prefix("episode-")?
                .strip_suffix(".mcap")?
                .parse::<u32>()
                .ok()
        };
        let earlier = folder
            .read_dir()
            .with_context(context)?
            .flatten()
            .filter_map(number)
            .max();

        Ok(Self {
            folder: std::path::absolute(folder)?,
            earlier: earlier.unwrap_or(0).into(),
        })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The file for this process's nth episode, from 1.
    pub fn episode_path(&self, episode: u64) -> PathBuf {
        self.folder
            .join(format!("episode-{:06}.mcap", self.earlier + episode))
    }

    /// Where replay will find the bundle. A built-in one is copied into the session, because a
    /// later Tactus may ship other weights under its name.
    pub fn keep_bundle(&self, bundle: &Bundle) -> Result<PathBuf> {
        if let Some(folder) = bundle.folder() {
            return Ok(folder.canonicalize()?);
        }

        let name = PathBuf::from(format!("bundle-{}", &bundle.hash[..12]));
        let copy = self.folder.join(&name);
        if !Bundle::open(&copy).is_ok_and(|kept| kept.hash == bundle.hash) {
            let context = || format!("cannot write to {}", copy.display());
            std::fs::create_dir_all(&copy).with_context(context)?;
            for (file, bytes) in bundle.files() {
                std::fs::write(copy.join(file), bytes?).with_context(context)?;
            }
        }
        Ok(name)
    }
}
