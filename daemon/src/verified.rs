//! Remembers which bundles have passed their whole reference episode on this machine. At paper
//! size that takes half a minute, and on a CPU it gives the same result every time.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use sha2::{Digest, Sha256};
use tactus_models::{Bundle, Extent, Policy, Result, Runtime, Threads};

use crate::recording::Platform;

/// A file whose name stands for all that decides the arithmetic. A GPU's libraries are not known.
fn receipt(runtime: &Runtime, bundle: &Bundle, threads: Threads) -> Option<PathBuf> {
    let binary = std::fs::metadata("/proc/self/exe").ok()?;
    let set_up = (
        (&bundle.hash, Platform::current(runtime)),
        (binary.ino(), binary.ctime(), binary.ctime_nsec()),
        (threads, std::thread::available_parallelism().ok()?),
    );
    let name = hex::encode(Sha256::digest(format!("{set_up:?}")));
    let folder = dirs::cache_dir().filter(|_| !runtime.backend().is_gpu())?;
    Some(folder.join("tactus/verified").join(name))
}

/// Replays the whole reference episode, and remembers that it passed.
pub fn verify(runtime: &Runtime, bundle: &Bundle, threads: Threads) -> Result<Policy> {
    let policy = Policy::load(runtime, bundle, threads, Extent::Whole)?;
    if let Some(receipt) = receipt(runtime, bundle, threads) {
        // Without it, the next load only takes longer.
        std::fs::create_dir_all(receipt.with_file_name(""))
            .and_then(|()| std::fs::write(receipt, ""))
            .ok();
    }
    Ok(policy)
}

/// Every file is checked against its hash in any case.
pub fn load(runtime: &Runtime, bundle: &Bundle, threads: Threads) -> Result<Policy> {
    match receipt(runtime, bundle, threads).is_some_and(|receipt| receipt.exists()) {
        true => Policy::load(runtime, bundle, threads, Extent::FirstPlan),
        false => verify(runtime, bundle, threads),
    }
}
