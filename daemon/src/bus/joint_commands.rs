//! Joint commands on their way over Zenoh, from the policy side to the arm side.

use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use tactus_drivers::clock;

use zenoh::sample::{Locality, Sample};
use zenoh::{Session, Wait};

use super::{Keys, key, real_time_publisher, zenoh_error};
use crate::messages::JointCommand;
use crate::messages::ros::{JointTrajectory, Message};
use crate::runners::arm::Inlet;

/// A function that publishes one command. It may wait on a slow peer, so give it its own thread.
pub fn joint_command_publisher(
    session: &Session,
    keys: &Keys,
) -> Result<impl Fn(JointCommand) + use<>> {
    let publisher = real_time_publisher(session, &keys.key(key::JOINT_COMMANDS))?;

    Ok(move |command: JointCommand| {
        let tag = serde_json::json!(command.tag).to_string();
        // A command that is lost is a silence, on which the servo brakes.
        publisher
            .put(command.trajectory.to_cdr())
            .attachment(tag)
            .wait()
            .ok();
    })
}

pub(super) fn decode(sample: &Sample) -> Result<JointCommand> {
    let tag = sample.attachment().context("it has no attachment")?;
    Ok(JointCommand {
        tag: serde_json::from_slice(&tag.to_bytes())?,
        trajectory: JointTrajectory::from_cdr(&sample.payload().to_bytes())?,
    })
}

/// Only this daemon's own commands reach the inlet. Peers can watch the key, but not drive it.
pub async fn receive_joint_commands(session: &Session, keys: &Keys, inlet: Inlet) -> Result<()> {
    let inlet = Mutex::new(inlet);
    (session.declare_subscriber(keys.key(key::JOINT_COMMANDS)))
        .allowed_origin(Locality::SessionLocal)
        .callback(move |sample| {
            let mut inlet = inlet.lock().unwrap_or_else(PoisonError::into_inner);
            if let Err(error) =
                decode(&sample).and_then(|command| inlet.accept(&command, clock::now()))
            {
                tracing::warn!("a joint command was refused: {error}");
            }
        })
        .background()
        .await
        .map_err(zenoh_error)
}
