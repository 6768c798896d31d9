//! How much room the recordings take and have. A slow thread measures, and any may ask.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::session::episode_number;

/// No episode starts with less than this free.
const RESERVE_BYTES: u64 = 200_000_000;

pub struct Space {
    folder: PathBuf,
    pub budget: u64,
    /// Where the budget is set.
    setting: &'static str,
    used: AtomicU64,
    free: AtomicU64,
}

/// The episodes in a folder, and `depth` folders below it.
fn episode_bytes(folder: &Path, depth: u32) -> u64 {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let sizes = entries.map(|entry| match episode_number(&entry) {
        Some(_) => entry.metadata().map_or(0, |file| file.len()),
        None if depth > 0 => episode_bytes(&entry.path(), depth - 1),
        None => 0,
    });
    sizes.sum()
}

impl Space {
    /// `folder` holds sessions, or is one.
    pub fn new(folder: &Path, (setting, budget_gb): (&'static str, f64)) -> Self {
        let space = Self {
            folder: folder.into(),
            budget: (budget_gb * 1e9) as u64,
            setting,
            used: episode_bytes(folder, 1).into(),
            free: u64::MAX.into(),
        };
        space.measure_disk();
        space
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    pub fn free(&self) -> u64 {
        self.free.load(Relaxed)
    }

    pub fn add(&self, bytes: u64) {
        self.used.fetch_add(bytes, Relaxed);
    }

    fn measure_disk(&self) {
        if let Ok(disk) = rustix::fs::statvfs(&self.folder) {
            self.free
                .store(disk.f_bavail.saturating_mul(disk.f_frsize), Relaxed);
        }
    }

    /// The files are counted again if asked, or if it matters whether some were moved away.
    pub fn refresh(&self, count: bool) {
        self.measure_disk();
        if count || self.used() >= self.budget {
            self.used.store(episode_bytes(&self.folder, 1), Relaxed);
        }
    }

    /// Says why no episode may start, if none may.
    pub fn check(&self) -> Result<(), String> {
        let (folder, gb) = (self.folder.display(), |bytes: u64| {
            (bytes / 1_000_000) as f64 / 1e3
        });
        if self.used() >= self.budget {
            return Err(format!(
                "the recordings in {folder} take {} GB, and {} is {}; move some \
                 away, or raise it",
                gb(self.used()),
                self.setting,
                self.budget as f64 / 1e9
            ));
        }
        if self.free() < RESERVE_BYTES {
            return Err(format!(
                "the disk of {folder} has {} GB free, and an episode needs {}; make room",
                gb(self.free()),
                gb(RESERVE_BYTES)
            ));
        }
        Ok(())
    }
}
