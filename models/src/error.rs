//! What can go wrong with a bundle, by cause.

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {path}: {cause}")]
    Read { path: String, cause: std::io::Error },

    #[error("policy.toml: {}", crate::with_nearest(&.0.to_string()))]
    Syntax(Box<toml::de::Error>),

    #[error("policy.toml: {field}: {problem}")]
    Manifest { field: String, problem: String },

    #[error("{file}: {problem}; export the bundle again")]
    File { file: String, problem: String },

    #[error(
        "step {step}: {tensor} differs from PyTorch's by {error:.2e}, more than {tolerance:.0e}; \
         if policy.toml was edited, undo that, or export the bundle again"
    )]
    Parity {
        step: usize,
        tensor: String,
        error: f32,
        tolerance: f32,
    },

    #[error(
        "step {step}: the memory `{memory}` merges {ours}, but PyTorch merged {theirs}; if \
         policy.toml was edited, undo that, or export the bundle again"
    )]
    Merge {
        step: usize,
        memory: String,
        ours: String,
        theirs: String,
    },

    #[error(
        "step {step}: the target for {joint} differs from PyTorch's by {error:.2e} {unit}, more \
         than the bundle's precision.bound of {bound} {unit}; use another back end, or export the \
         bundle in a higher precision"
    )]
    Bound {
        step: usize,
        joint: String,
        unit: String,
        error: f64,
        bound: f64,
    },

    #[error("the back end `{backend}` cannot be used: {problem}")]
    Backend {
        backend: crate::Backend,
        problem: String,
    },

    #[error("CUDA: {0}")]
    Cuda(String),

    #[error("{0}")]
    Input(String),

    #[error("ONNX Runtime: {0}")]
    Runtime(String),
}

impl Error {
    pub(crate) fn manifest(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self::Manifest {
            field: field.into(),
            problem: problem.into(),
        }
    }

    pub(crate) fn file(file: &str, problem: impl ToString) -> Self {
        Self::File {
            file: file.into(),
            problem: problem.to_string(),
        }
    }
}

impl<R> From<ort::Error<R>> for Error {
    fn from(error: ort::Error<R>) -> Self {
        Self::Runtime(error.to_string())
    }
}

impl From<toml::de::Error> for Error {
    fn from(error: toml::de::Error) -> Self {
        Self::Syntax(Box::new(error))
    }
}
