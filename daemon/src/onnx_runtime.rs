//! Where each back end's build of ONNX Runtime is, and how it gets there.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};
use tactus_models::{Backend, Runtime};

const OVERRIDE: &str = "ORT_DYLIB_PATH";

/// One of the makers' wheels for CPython 3.11. The libraries in it need no Python.
struct Wheel {
    /// As `tactus runtime install` takes it.
    name: &'static str,
    package: &'static str,
    version: &'static str,
    /// SHA-256 for each processor.
    hashes: &'static [(&'static str, &'static str)],
    /// Those that ONNX Runtime's own library loads.
    libraries: &'static [&'static str],
}

const CPU: Wheel = Wheel {
    name: "cpu",
    package: "onnxruntime",
    version: "1.32.0",
    hashes: &[
        (
            "x86_64",
            "5a34fc4dfeb5a7b4a74c95dcba1e773d722abda720b474edf1b0c419dc6d163d",
        ),
        (
            "aarch64",
            "2303372a85299b6757b0e11e1cbf13e410ddf7e10c37f4b37e99d1c90e7daf7c",
        ),
    ],
    libraries: &[],
};

const OPENVINO: Wheel = Wheel {
    name: "openvino",
    package: "onnxruntime_openvino",
    version: "1.24.1",
    hashes: &[(
        "x86_64",
        "3007c803634cc69c6d52af1dea7ce729d9bb62b9a11070fd2f959119199007a8",
    )],
    libraries: &[
        "libonnxruntime_providers_shared.so",
        "libonnxruntime_providers_openvino.so",
        "libopenvino.so.2541",
        "libopenvino_onnx_frontend.so.2541",
        "libopenvino_intel_cpu_plugin.so",
        "libtbb.so.12",
    ],
};

const CUDA: Wheel = Wheel {
    name: "cuda",
    package: "onnxruntime_gpu",
    version: "1.32.0",
    hashes: &[(
        "x86_64",
        "04d62a0c3df806ece84aa0021b5a5fa7f0ec4a677e96703fb6d7b64c49f12580",
    )],
    libraries: &[
        "libonnxruntime_providers_shared.so",
        "libonnxruntime_providers_cuda.so",
        "libonnxruntime_providers_tensorrt.so",
    ],
};

/// The user's data folder for Tactus.
pub fn data_dir() -> Result<PathBuf> {
    let base = dirs::data_dir().context("there is no home folder; set XDG_DATA_HOME")?;
    Ok(base.join("tactus"))
}

impl Wheel {
    fn of(backend: Backend) -> &'static Self {
        match backend {
            Backend::Cpu => &CPU,
            Backend::Openvino => &OPENVINO,
            Backend::Cuda | Backend::Tensorrt => &CUDA,
        }
    }

    fn library_name(&self) -> String {
        format!("libonnxruntime.so.{}", self.version)
    }

    /// The one that a package has put beside the binary, or else the user's.
    fn installed_library(&self) -> Result<PathBuf> {
        let file = format!(
            "onnxruntime-{}-{}/{}",
            self.name,
            self.version,
            self.library_name()
        );
        let packaged = std::env::current_exe()
            .map(|binary| binary.with_file_name("../lib/tactus").join(&file));
        packaged
            .and_then(|library| library.canonicalize())
            .or_else(|_| Ok(data_dir()?.join(file)))
    }
}

fn library(backend: Backend) -> Result<PathBuf> {
    std::env::var_os(OVERRIDE).map_or_else(
        || Wheel::of(backend).installed_library(),
        |path| Ok(path.into()),
    )
}

/// The back ends that have a library. One that the user names is taken to be for the CPU.
pub fn installed() -> Vec<Backend> {
    if std::env::var_os(OVERRIDE).is_some() {
        return vec![Backend::Cpu];
    }
    (Backend::ALL.into_iter())
        .filter(|backend| library(*backend).is_ok_and(|library| library.exists()))
        .collect()
}

/// Loads the back end's library. This never downloads.
pub fn load(backend: Backend) -> Result<Runtime> {
    let library = library(backend)?;
    let engines = dirs::cache_dir().unwrap_or_default().join("tactus/engines");

    Runtime::load(&library, backend, engines).map_err(|error| {
        let context = match error {
            tactus_models::Error::Cuda(_) => format!("the back end `{backend}` cannot be used"),
            _ => format!(
                "cannot load {}; run `tactus runtime install {}`, or set {OVERRIDE} to a library",
                library.display(),
                Wheel::of(backend).name
            ),
        };
        anyhow::Error::new(error).context(context)
    })
}

/// Loads the library, after fetching it if the user has none.
pub fn install_and_load(backend: Backend) -> Result<Runtime> {
    if std::env::var_os(OVERRIDE).is_none() {
        install(backend)?;
    }
    load(backend)
}

/// Fetches the library unless it is there, and returns its path.
pub fn install(backend: Backend) -> Result<PathBuf> {
    let wheel = Wheel::of(backend);
    let library = wheel.installed_library()?;
    if library.exists() {
        return Ok(library);
    }

    let folder = library.parent().unwrap_or(&library);
    let scratch = std::fs::create_dir_all(folder)
        .and_then(|()| tempfile::tempdir_in(folder))
        .with_context(|| format!("cannot write to {}", folder.display()))?;
    let mut archive = zip::ZipArchive::new(File::open(download(wheel, scratch.path())?)?)?;

    // The library comes last and by renaming, so an interrupted install leaves none behind.
    let own = wheel.library_name();
    let notices = ["LICENSE", "ThirdPartyNotices.txt"].map(|name| ("onnxruntime", name));
    let libraries = wheel.libraries.iter().copied().chain([own.as_str()]);
    for (inside, name) in notices
        .into_iter()
        .chain(libraries.map(|name| ("onnxruntime/capi", name)))
    {
        let unpacked = scratch.path().join(name);
        let mut file = File::create(&unpacked)?;
        std::io::copy(
            &mut archive.by_name(&format!("{inside}/{name}"))?,
            &mut file,
        )?;
        file.sync_all()?;
        std::fs::rename(unpacked, folder.join(name))?;
    }
    Ok(library)
}

/// pip does the fetching, because it knows the user's index, proxy and certificates.
fn download(wheel: &Wheel, folder: &Path) -> Result<PathBuf> {
    let Wheel {
        package, version, ..
    } = wheel;
    let arch = std::env::consts::ARCH;
    let Some((_, hash)) = wheel.hashes.iter().find(|(known, _)| *known == arch) else {
        bail!("{package} has no wheel for {arch}; build it and set {OVERRIDE}");
    };

    tracing::info!("fetching {package} {version} with pip");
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
        .arg(format!("{package}=={version}"))
        .arg("--dest")
        .arg(folder)
        .output()
        .with_context(|| format!("cannot fetch ONNX Runtime: {advice}"))?;
    ensure!(
        output.status.success(),
        "cannot fetch ONNX Runtime: {advice}\n{}",
        String::from_utf8_lossy(&output.stderr).trim()
    );

    let wheel = folder.join(format!("{package}-{version}-cp311-cp311-{platform}.whl"));
    let bytes =
        std::fs::read(&wheel).context("pip fetched some other wheel than the pinned one")?;
    ensure!(
        hex::encode(Sha256::digest(bytes)) == *hash,
        "the ONNX Runtime wheel that pip fetched does not have the pinned SHA-256; check your index"
    );
    Ok(wheel)
}
