//! Zenoh: sessions that discover nobody, the robot's keys, and both ends of its interface.

mod arm;
mod camera;
mod client;
mod joint_commands;
mod operators;
mod streams;

pub use arm::open_arm;
pub use camera::ZenohCamera;
pub use client::Client;
pub use joint_commands::{joint_command_publisher, receive_joint_commands};
pub use operators::{Request, serve_operators};
pub use streams::{NewestStatus, publish_joint_states, publish_previews, publish_status};

use anyhow::{Context, Result};
use serde_json::json;
use zenoh::bytes::Encoding;
use zenoh::pubsub::Publisher;
use zenoh::qos::{CongestionControl, Priority};
use zenoh::{Session, Wait};

/// The largest message that a peer may send.
const MAX_MESSAGE_BYTES: usize = 16 << 20;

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

async fn open(mode: &str, listen: &[String], connect: &[String]) -> Result<Session> {
    let config = json!({
        "mode": mode,
        "listen": {"endpoints": listen},
        "connect": {"endpoints": connect},
        "scouting": {"multicast": {"enabled": false}, "gossip": {"enabled": false}, "delay": 0},
        "transport": {
            "unicast": {"open_timeout": 2000},
            "link": {"rx": {"max_message_size": MAX_MESSAGE_BYTES}},
        },
    });
    let config = zenoh::Config::from_json5(&config.to_string()).map_err(zenoh_error)?;
    zenoh::open(config).await.map_err(zenoh_error)
}

pub async fn listen(endpoints: &[String]) -> Result<Session> {
    open("peer", endpoints, &[]).await.with_context(|| {
        format!(
            "cannot listen on {}; if another daemon is there, stop it, or choose another endpoint \
             (zenoh.listen, or --listen for the demo)",
            endpoints.join(", ")
        )
    })
}
