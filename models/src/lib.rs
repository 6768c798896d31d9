//! Policy bundles and everything that runs them: image preparation, ONNX graphs, memory, samplers.
//!
//! This crate knows no clocks, sockets or robots.

mod assignment;
mod backend;
mod bundle;
mod channels;
mod error;
mod graph;
mod heap;
mod image;
mod language;
mod manifest;
mod memory;
mod noise;
mod observer;
mod planner;
mod policy;
mod precision;
mod reference;
mod runtime;
mod sampler;
mod spelling;
mod tensor;
mod transfer;
mod verify;
mod wiring;

pub use backend::Backend;
pub use bundle::Bundle;
pub use channels::{ActionKind, Channels};
pub use error::{Error, Result};
pub use image::Preparer;
pub use manifest::{CameraSpec, Manifest, Timing};
pub use memory::{Activity, Consolidation, Coverage, Merge};
pub use noise::noise;
pub use observer::{Encoded, Ledger, Observer};
pub use planner::{PlanInput, Planner};
pub use policy::{Policy, Threads};
pub use precision::{ACTION_TOLERANCE, FEATURE_TOLERANCE, Precision, Reduction};
pub use runtime::Runtime;
pub use spelling::with_nearest;
pub use tensor::Tensor;
pub use transfer::Transfer;
pub use verify::{Extent, Parity, largest_difference};
