//! The runners that drive the control core, and the parts that they share.

pub mod arm;
pub mod live;
pub mod lockstep;
pub mod measure;
pub mod replay;
pub mod served;
pub mod stepper;
mod tally;
