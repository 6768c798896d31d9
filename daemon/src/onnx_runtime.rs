//! Where ONNX Runtime's library is, and how it gets there.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};
use tactus_models::Runtime;

const VERSION: &str = "1.32.0";
const OVERRIDE: &str = "ORT_DYLIB_PATH";

/// SHA-256 of the makers' CPython 3.11 wheel for each processor. The library in it needs no Python.
const WHEELS: [(&str, &str); 2] = [
    (
        "x86_64",
        "5a34fc4dfeb5a7b4a74c95dcba1e773d722abda720b474edf1b0c419dc6d163d",
    ),
    (
        "aarch64",
        "2303372a85299b6757b0e11e1cbf13e410ddf7e10c37f4b37e99d1c90e7daf7c",
    ),
];

/// The user's data folder for Tactus.
pub fn data_dir() -> Result<PathBuf> {
    let base = dirs::data_dir().context("there is no home folder; set XDG_DATA_HOME")?;
    Ok(base.join("tactus"))
}

fn library_name() -> String {
    format!("libonnxruntime.so.{VERSION}")
}

fn installed_library() -> Result<PathBuf> {
    Ok(data_dir()?
        .join(format!("onnxruntime-cpu-{VERSION}"))
        .join(library_name()))
}

/// Loads the library. This never downloads.
pub fn load() -> Result<Runtime> {
    let library = match std::env::var_os(OVERRIDE) {
        Some(path) => PathBuf::from(path),
        None => installed_library()?,
    };
    Runtime::load(&library).with_context(|| {
        format!(
            "cannot load {}; run `tactus runtime install cpu`, or set {OVERRIDE} to a library",
            library.display()
        )
    })
}

/// Loads the library, after fetching it if the user has none.
pub fn install_and_load() -> Result<Runtime> {
    if std::env::var_os(OVERRIDE).is_none() {
        install()?;
    }
    load()
}

/// Fetches the library unless it is there, and returns its path.
pub fn install() -> Result<PathBuf> {
    let library = installed_library()?;
    if library.exists() {
        return Ok(library);
    }

    let folder = library.parent().unwrap_or(&library);
    let scratch = std::fs::create_dir_all(folder)
        .and_then(|()| tempfile::tempdir_in(folder))
        .with_context(|| format!("cannot write to {}", folder.display()))?;
    let mut wheel = zip::ZipArchive::new(File::open(download(scratch.path())?)?)?;

    // The library comes last and by renaming, so an interrupted install leaves none behind.
    for (inside, name) in [
        ("onnxruntime", "LICENSE"),
        ("onnxruntime", "ThirdPartyNotices.txt"),
        ("onnxruntime/capi", &library_name()),
    ] {
        let unpacked = scratch.path().join(name);
        let mut file = File::create(&unpacked)?;
        std::io::copy(&mut wheel.by_name(&format!("{inside}/{name}"))?, &mut file)?;
        file.sync_all()?;
        std::fs::rename(unpacked, folder.join(name))?;
    }
    Ok(library)
}

/// pip does the fetching, because it knows the user's index, proxy and certificates.
fn download(folder: &Path) -> Result<PathBuf> {
    let arch = std::env::consts::ARCH;
    let Some((_, hash)) = WHEELS.iter().find(|(known, _)| *known == arch) else {
        bail!("ONNX Runtime has no wheel for {arch}; build it and set {OVERRIDE}");
    };

    tracing::info!("fetching ONNX Runtime {VERSION} with pip");
    let platform = format!("manylinux_2_28_{arch}");
    let advice = format!("it needs Python 3 with pip and a package index; or set {OVERRIDE}");
    let output = Command::new("python3")
        .args([
            "-m",
            "pip",
            "download",
            "--disable-pip-version-check",
            "--no-deps",
        ])
        .args([
            "--only-binary=:all:",
            "--python-version=3.11",
            "--platform",
            &platform,
        ])
        .arg(format!("onnxruntime=={VERSION}"))
        .arg("--dest")
        .arg(folder)
        .output()
        .with_context(|| format!("cannot fetch ONNX Runtime: {advice}"))?;
    ensure!(
        output.status.success(),
        "cannot fetch ONNX Runtime: {advice}\n{}",
        String::from_utf8_lossy(&output.stderr).trim()
    );

    let wheel = folder.join(format!("onnxruntime-{VERSION}-cp311-cp311-{platform}.whl"));
    let bytes =
        std::fs::read(&wheel).context("pip fetched some other wheel than the pinned one")?;
    ensure!(
        hex::encode(Sha256::digest(bytes)) == *hash,
        "the ONNX Runtime wheel that pip fetched does not have the pinned SHA-256; check your index"
    );
    Ok(wheel)
}
