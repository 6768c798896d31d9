//! ONNX Runtime, loaded from a shared library, with its telemetry off.

use std::path::Path;
use std::sync::Arc;

use ort::environment::Environment;
use ort::session::Session;

use crate::{Error, Result};

#[derive(Clone)]
pub struct Runtime {
    environment: Environment,
}

impl Runtime {
    /// The variable that must be `1` before the library loads. The library's own switch comes
    /// too late, and only `main` can set a variable soundly.
    pub const TELEMETRY_SWITCH: &str = "ORT_DISABLE_TELEMETRY";

    /// Loads the library. Call it once in a process.
    pub fn load(library: &Path) -> Result<Self> {
        if std::env::var(Self::TELEMETRY_SWITCH).as_deref() != Ok("1") {
            return Err(Error::Runtime(format!(
                "set {}=1 first",
                Self::TELEMETRY_SWITCH
            )));
        }

        let builder = ort::init_from(library).map_err(|error| Error::Runtime(error.to_string()))?;
        let environment = builder.with_telemetry(false).build()?;
        environment.set_log_level(ort::logging::LogLevel::Warning);
        Ok(Self { environment })
    }

    /// The back end that runs the graphs.
    pub fn backend(&self) -> &'static str {
        "cpu"
    }

    /// The library's own account of its version and build.
    pub fn build(&self) -> &'static str {
        ort::info()
    }

    /// Worker threads inherit the caller's scheduling class, so never call this from a real-time
    /// thread.
    pub(crate) fn session(
        &self,
        model: &[u8],
        weights: Vec<(&str, Arc<[u8]>)>,
        threads: usize,
    ) -> Result<Session> {
        // Workers spin between the operators of a run, but not between runs: that would take a
        // core from the other graphs.
        let mut builder = Session::builder(&self.environment)?
            .with_intra_threads(threads)?
            .with_config_entry("session.force_spinning_stop", "1")?;

        // Given any file, ONNX Runtime takes external data from those alone. Given none, it would
        // read whatever file the graph names, unchecked.
        for (file, bytes) in weights.into_iter().chain([(".", Arc::from([0]))]) {
            builder = builder.with_external_initializer_file_in_memory(file, bytes)?;
        }
        Ok(builder.commit_from_memory(model)?)
    }
}
