//! The precision that a bundle was exported in, and the error that it may have for that.

use serde::{Deserialize, Serialize};

use crate::manifest::require;
use crate::{Backend, Error, Manifest, Result};

/// The largest difference allowed in an action in f32, in normalised units.
pub const ACTION_TOLERANCE: f32 = 1e-4;
/// The largest difference allowed in a feature in f32.
pub const FEATURE_TOLERANCE: f32 = 1e-3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    #[default]
    F32,
    Bf16,
    Fp16,
    Int8,
}

/// The table `[precision]`, which an f32 bundle lacks.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reduction {
    pub kind: Precision,
    /// The files that compute in it. All others stay in f32.
    pub graphs: Vec<String>,
    /// Where the export tested it. Each back end rounds in its own way.
    pub backends: Vec<Backend>,
    /// For each action's joint, in its unit: how far a target may lie from f32's.
    pub bound: Vec<f64>,
    /// The same, as the export measured it over this many episodes and plans.
    pub error: Vec<f64>,
    pub episodes: u32,
    pub plans: u32,
}

impl Reduction {
    pub(crate) fn check(&self, manifest: &Manifest) -> Result<()> {
        let problem = "is f32, which needs no [precision]; remove the table";
        require(self.kind != Precision::F32, "precision.kind", problem)?;

        for file in &self.graphs {
            let problem = format!("`{file}` is not among the bundle's files");
            require(
                manifest.files.contains_key(file),
                "precision.graphs",
                problem,
            )?;
        }

        let joints = manifest.action.names.len();
        for (key, values) in [("bound", &self.bound), ("error", &self.error)] {
            let fits = values.len() == joints && values.iter().all(|x| (0.0..1e3).contains(x));
            let problem = format!("needs a number from 0 to 1000 for each of {joints} joints");
            require(fits, &format!("precision.{key}"), problem)?;
        }
        Ok(())
    }
}

impl Manifest {
    /// A reduced precision runs only where it was tested.
    pub fn check_backend(&self, backend: Backend) -> Result<()> {
        backend.check(self.precision())?;
        match &self.reduction {
            Some(Reduction { kind, backends, .. }) if !backends.contains(&backend) => {
                Err(Error::Input(format!(
                    "its error in {kind} was measured on {}, and may be larger on `{backend}`; \
                     choose that back end, or export it again with `--backend {backend}`",
                    Backend::list(backends)
                )))
            }
            _ => Ok(()),
        }
    }

    pub fn precision(&self) -> Precision {
        (self.reduction.as_ref()).map_or(Precision::F32, |reduction| reduction.kind)
    }

    pub(crate) fn precision_of(&self, graph: &str) -> Precision {
        (self.reduction.iter())
            .find(|reduction| reduction.graphs.iter().any(|file| file == graph))
            .map_or(Precision::F32, |reduction| reduction.kind)
    }

    /// How far another machine's features may lie from ours. Reduced precision is judged by its
    /// actions alone, so there a feature need only be a number.
    pub fn feature_tolerance(&self) -> f32 {
        self.reduction
            .as_ref()
            .map_or(FEATURE_TOLERANCE, |_| f32::MAX)
    }

    /// Similarities this close may rank either way under another library's rounding. In reduced
    /// precision any may.
    pub(crate) fn near_tie(&self) -> f64 {
        self.reduction.as_ref().map_or(1e-5, |_| f64::INFINITY)
    }
}

impl std::fmt::Display for Precision {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(formatter)
    }
}
