//! What travels over Zenoh and into recordings.

mod command;
mod joint_command;
pub mod link;
pub mod ros;
mod status;
mod trial;

pub use command::{BundleSource, Command, Heartbeat, HomeOptions, Seen, StartOptions};
pub use joint_command::{CommandTag, JointCommand};
pub use status::{Answer, Figures, Outcome, ServoState, Status};
pub use trial::{LabelOptions, TrialTag, TrialsOptions, Verdict, check_plan_name};
