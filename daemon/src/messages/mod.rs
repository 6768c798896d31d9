//! What travels over Zenoh and into recordings.

mod command;
mod joint_command;
pub mod ros;
mod status;

pub use command::{BundleSource, Command, StartOptions};
pub use joint_command::{CommandTag, JointCommand};
pub use status::{Answer, Outcome, ServoState, Status};
