//! The runners that drive the control core, and the parts that they share.

pub mod arm;
pub mod comparison;
pub mod explain;
pub mod live;
pub mod lockstep;
pub mod measure;
pub mod recompute;
pub mod replay;
pub mod served;
pub mod stepper;
mod tally;
pub mod what_if;
