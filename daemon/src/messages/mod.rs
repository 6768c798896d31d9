//! What travels over Zenoh and into recordings.

mod joint_command;
mod operator;
pub mod ros;

pub use joint_command::{CommandTag, JointCommand};
pub use operator::{Answer, Command, Outcome, ServoState, Status};
