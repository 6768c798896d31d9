//! Zenoh: sessions that discover nobody, the robot's keys, and both ends of its interface.

mod access;
mod arm;
mod camera;
mod client;
mod credentials;
mod heartbeat;
mod joint_commands;
pub mod link;
mod operators;
mod session;
mod status;
mod streams;
mod throttle;
mod watch;

pub use arm::open_arm;
pub use camera::ZenohCamera;
pub use client::{Client, NoAnswer, Refused};
pub use credentials::{Credentials, Tls};
pub use heartbeat::Heartbeats;
pub use joint_commands::{joint_command_publisher, receive_joint_commands};
pub use operators::{Inboxes, Request, serve_operators};
pub use session::{ENVIRONMENT, dial_arm_host, listen};
pub use status::{NewestStatus, publish_status};
pub use streams::{publish_joint_states, publish_previews, publish_ticks};
pub use watch::{Sight, Watch};

use anyhow::Result;
use zenoh::bytes::Encoding;
use zenoh::pubsub::Publisher;
use zenoh::qos::{CongestionControl, Priority};
use zenoh::{Session, Wait};

mod key {
    pub const STATUS: &str = "status";
    pub const HEARTBEAT: &str = "heartbeat";
    pub const JOINT_STATES: &str = "joint_states";
    pub const JOINT_COMMANDS: &str = "joint_commands";
    pub const TICKS: &str = "ticks";
    pub const HOLD: &str = "arm/hold";
    pub const BULLETIN: &str = "arm/bulletin";
}

/// The keys of one robot.
#[derive(Clone, Debug)]
pub struct Keys {
    prefix: String,
}

impl Keys {
    pub fn new(robot: &str) -> Self {
        Self {
            prefix: format!("tactus/{robot}"),
        }
    }

    fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.prefix)
    }
}

/// Zenoh's errors end in the place in its source that raised them, which helps no user.
fn zenoh_error(error: zenoh::Error) -> anyhow::Error {
    let text = error.to_string();
    anyhow::Error::msg(text.split(" at /").next().unwrap_or_default().to_owned())
}

/// A publisher of CDR commands, for which a stuck peer cannot hold up the others.
///
/// It is not express. Each express message takes one of a link's two batches, so a third would be
/// dropped unseen whenever Zenoh's thread is slow to send, and a robot would see its setpoint jump.
fn real_time_publisher(session: &Session, key: &str) -> Result<Publisher<'static>> {
    (session.declare_publisher(key.to_owned()))
        .encoding(Encoding::APPLICATION_CDR)
        .priority(Priority::RealTime)
        .congestion_control(CongestionControl::Drop)
        .wait()
        .map_err(zenoh_error)
}
