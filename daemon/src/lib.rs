//! Tactus: a real-time runtime for memory-augmented robot policies.
//!
//! `control` decides, `runners` give it time and devices, and the rest carries its messages.

pub mod bus;
pub mod cli;
pub mod config;
pub mod console;
pub mod control;
pub mod export;
pub mod messages;
pub mod onnx_runtime;
pub mod pictures;
pub mod plot;
pub mod recording;
pub mod report;
pub mod rig;
pub mod runners;
pub mod serve;
pub mod service;
pub mod sockets;
pub mod statistics;
pub mod tap;
pub mod timings;
pub mod trials;
pub mod verified;
pub mod words;
