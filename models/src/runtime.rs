//! ONNX Runtime, loaded from a shared library, with its telemetry off and one back end chosen.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ort::environment::Environment;
use ort::session::Session;
use ort::session::builder::{GraphOptimizationLevel, SessionBuilder};

use crate::backend::Demands;
use crate::bundle::{Model, Stored};
use crate::transfer::{Cuda, Transfer};
use crate::{Backend, Bundle, Error, Precision, Result, assignment, heap};

/// Graphs smaller than this lose more to waking threads than they gain.
const LARGE_FROM_BYTES: u64 = 4 << 20;
/// Words of ONNX Runtime's error, which has no code of its own.
const NOT_CAPTURABLE: &str = "graph capture feature";
const MAX_AUTOMATIC_THREADS: usize = 8;

#[derive(Clone)]
pub struct Runtime {
    environment: Environment,
    backend: Backend,
    /// Where compiled engines are kept.
    engines: PathBuf,
    /// With none, graphs read and write the host's memory.
    pub(crate) transfer: Option<Arc<dyn Transfer>>,
}

impl Runtime {
    /// Variables that must be set before the library loads, which only `main` can do soundly. The
    /// library's own switch for telemetry comes too late, and it has none for TensorRT's TF32.
    pub const ENVIRONMENT: [(&str, &str); 2] = [
        ("ORT_DISABLE_TELEMETRY", "1"),
        ("NVIDIA_TF32_OVERRIDE", "0"),
    ];

    /// Loads the library. A process can have only one.
    pub fn load(library: &Path, backend: Backend, engines: PathBuf) -> Result<Self> {
        for (name, value) in Self::ENVIRONMENT {
            if std::env::var(name).as_deref() != Ok(value) {
                return Err(Error::Runtime(format!("set {name}={value} first")));
            }
        }

        let builder = ort::init_from(library).map_err(|error| Error::Runtime(error.to_string()))?;
        let environment = builder.with_telemetry(false).build()?;
        environment.set_log_level(ort::logging::LogLevel::Warning);
        let runtime = Self {
            environment,
            backend,
            engines,
            transfer: None,
        };

        match backend.is_gpu() {
            true => Ok(runtime.staged_through(Arc::new(Cuda::load()?))),
            false => Ok(runtime),
        }
    }

    /// Has graphs keep their tensors in the back end's own memory, which `transfer` reaches.
    pub fn staged_through(self, transfer: Arc<dyn Transfer>) -> Self {
        Self {
            transfer: Some(transfer),
            ..self
        }
    }

    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// The library's own account of its version and build.
    pub fn build(&self) -> &'static str {
        ort::info()
    }

    /// With `threads` unset, small graphs get one thread and large ones the machine's cores.
    ///
    /// Worker threads inherit the caller's scheduling class, so never call this from a real-time
    /// thread.
    pub(crate) fn session(
        &self,
        bundle: &Bundle,
        file: &str,
        threads: Option<usize>,
    ) -> Result<Session> {
        let manifest = &bundle.manifest;
        let fixed_shapes = !manifest.reads_cache(file);
        let backend = if fixed_shapes {
            self.backend
        } else {
            self.backend.for_caches()
        };
        let model = bundle.model(file)?;
        let large = model.bytes >= LARGE_FROM_BYTES;
        let threads = threads.unwrap_or_else(|| match std::thread::available_parallelism() {
            Ok(cores) if large && !backend.is_gpu() => cores.get().min(MAX_AUTOMATIC_THREADS),
            _ => 1,
        });

        // TensorRT's own key leaves the weights out, so it would take another bundle's engine.
        let engine = self.engines.join(&bundle.hash).join(file);
        let mut demands = Demands {
            threads,
            precision: manifest.precision_of(file),
            fixed_shapes,
            captured: fixed_shapes && backend.is_gpu(),
            engine: &engine,
        };
        if backend == Backend::Tensorrt {
            std::fs::create_dir_all(&engine).map_err(|error| {
                Error::Input(format!("cannot write to {}: {error}", engine.display()))
            })?;
        }

        let unusable = |error| Error::Backend {
            backend,
            problem: reason(&error),
        };
        let session = loop {
            let builder = self.builder(backend, &demands, large).map_err(unusable)?;
            match heap::sparingly(|| commit(builder, &model)) {
                Err(error) if demands.captured && error.to_string().contains(NOT_CAPTURABLE) => {
                    tracing::warn!(
                        "{file} runs without a CUDA graph: {backend} lacks one of its operators"
                    );
                    demands.captured = false;
                }
                result => break result,
            }
        };
        let session = session.map_err(|error| match backend {
            Backend::Cpu => Error::file(file, error),
            _ => Error::Backend {
                backend,
                problem: format!(
                    "{file}: {}; export the bundle again, or use `cpu`",
                    reason(&error)
                ),
            },
        })?;
        model.check_unchanged()?;

        let provider = backend.provider();
        if let Some((operator, other)) = assignment::product_elsewhere(&session, provider)? {
            let problem = format!("{file} would run {operator} on {other}; use another back end");
            return Err(Error::Backend { backend, problem });
        }
        Ok(session)
    }

    fn builder(
        &self,
        backend: Backend,
        demands: &Demands<'_>,
        large: bool,
    ) -> ort::Result<SessionBuilder> {
        // Workers spin between the operators of a run, but not between runs: that would take a
        // core from the other graphs.
        let mut builder = Session::builder(&self.environment)?
            .with_config_entry("session.force_spinning_stop", "1")?
            .with_config_entry(assignment::SWITCH, "1")?
            // A planned layout saves a small graph time, but a large one would hold its
            // activations twice, and one that reads a cache a layout for every length.
            .with_memory_pattern(demands.fixed_shapes && (!large || backend.is_gpu()))?
            .with_execution_providers(backend.providers(demands))?;

        builder = match backend {
            // It has its own threads and rewrites, and knows only the standard operators well.
            Backend::Openvino => builder
                .with_intra_threads(1)?
                .with_optimization_level(GraphOptimizationLevel::Disable)?,
            _ => builder.with_intra_threads(demands.threads)?,
        };
        if demands.precision == Precision::Int8 && signed_bytes_saturate() {
            // It makes the weights unsigned, which with VNNI would take over twice as long.
            builder = builder.with_precise_qmm()?;
        }
        Ok(builder)
    }
}

/// In ONNX Runtime's products on x86-64, unless its widest instructions have VNNI.
fn signed_bytes_saturate() -> bool {
    #[cfg(target_arch = "x86_64")]
    return match is_x86_feature_detected!("avx512bw") {
        true => !is_x86_feature_detected!("avx512vnni"),
        false => !is_x86_feature_detected!("avxvnni"),
    };
    #[cfg(not(target_arch = "x86_64"))]
    false
}

fn commit(mut builder: SessionBuilder, model: &Model<'_>) -> ort::Result<Session> {
    // Given any file, ONNX Runtime takes external data from those alone. Given none, it would
    // read whatever file the graph names, unchecked.
    for (file, bytes) in model.weights.iter().cloned().chain([(".", Arc::from([0]))]) {
        builder = builder.with_external_initializer_file_in_memory(file, bytes)?;
    }
    match &model.graph {
        Stored::File(path, _) => builder.commit_from_file(path),
        Stored::BuiltIn(bytes) => builder.commit_from_memory(bytes),
    }
}

/// A provider's error ends with its reason, after lines of C++.
fn reason(error: &ort::Error) -> String {
    let text = error.to_string();
    text.trim().lines().last().unwrap_or_default().into()
}
