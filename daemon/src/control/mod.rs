//! The control core: plain functions of state and events, shared by every runner.
//!
//! It reads no clock and does no I/O, and nothing in it says which runner is driving.

#![deny(clippy::disallowed_methods, clippy::disallowed_macros)]

pub mod beat;
pub mod budget;
pub mod episode;
pub mod frames;
pub mod homing;
pub mod joints;
pub mod offset;
pub mod shortfall;
pub mod supervisor;

/// The fewest ticks of trajectory in a joint command. The servo can ride out two missed ticks.
pub const LOOKAHEAD: u32 = 3;

/// At high rates a command holds more ticks, so that it outlasts the cameras' latency.
const LOOKAHEAD_S: f64 = 0.2;

/// Ticks of trajectory in one joint command of a policy at this rate.
pub fn lookahead(rate_hz: f64) -> usize {
    ((LOOKAHEAD_S * rate_hz).round() as usize)
        .clamp(LOOKAHEAD as usize, tactus_drivers::motion::MAX_WAYPOINTS)
}

/// One position for each of some named joints.
pub type Action = Vec<f64>;

/// Why an episode or a homing move is over.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{}", self.reason())]
pub enum End {
    /// It ran its course, or somebody stopped it.
    Finished(String),
    /// The runtime could not go on. This latches until `recover`.
    Fault(String),
}

impl End {
    pub fn reason(&self) -> &str {
        let (Self::Finished(reason) | Self::Fault(reason)) = self;
        reason
    }
}
