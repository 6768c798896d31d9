//! Policy bundles and everything that runs them: image preparation, ONNX graphs, memory, samplers.
//!
//! This crate knows no clocks, sockets or robots.

mod bundle;
mod error;
mod graph;
mod image;
mod manifest;
mod memory;
mod noise;
mod observer;
mod planner;
mod policy;
mod runtime;
mod sampler;
mod verify;

pub use bundle::Bundle;
pub use error::{Error, Result};
pub use image::Preparer;
pub use manifest::{CameraSpec, Channels, Manifest, Timing};
pub use noise::noise;
pub use observer::Observer;
pub use planner::Planner;
pub use policy::{Policy, Threads};
pub use runtime::Runtime;
pub use verify::{ACTION_TOLERANCE, FEATURE_TOLERANCE, Parity, largest_difference};
