//! The operator's end of the interface, as the command line uses it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use zenoh::Session;
use zenoh::qos::Priority;
use zenoh::query::{ConsolidationMode, QueryTarget};

use super::{Keys, open, zenoh_error};
use crate::control::supervisor::State;
use crate::messages::{Answer, Command, Status};
use crate::rig::is_name;

/// How much longer than the daemon a client waits for an answer.
const GRACE: Duration = Duration::from_secs(1);
const STOP_PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(20);

pub struct Client {
    session: Session,
    keys: Keys,
}

/// The first reply that is a `T`. Waiting for more would let any slow peer hold a stop up.
async fn query<T: DeserializeOwned>(
    session: &Session,
    key: &str,
    payload: &str,
) -> Result<Option<T>> {
    let name = key.rsplit('/').next().unwrap_or_default();
    let replies = (session
        .get(key)
        .payload(payload)
        .priority(Priority::RealTime)
        .express(true))
    .target(QueryTarget::All)
    .consolidation(ConsolidationMode::None)
    .timeout(Command::patience(name) + GRACE)
    .await
    .map_err(zenoh_error)?;

    while let Ok(reply) = replies.recv_async().await {
        if let Ok(sample) = reply.result()
            && let Ok(answer) = serde_json::from_slice(&sample.payload().to_bytes())
        {
            return Ok(Some(answer));
        }
    }
    Ok(None)
}

impl Client {
    pub fn new(session: Session, robot: &str) -> Self {
        Self {
            session,
            keys: Keys::new(robot),
        }
    }

    /// With no `robot`, takes the one that answers at the endpoint.
    pub async fn connect(endpoint: &str, robot: Option<&str>) -> Result<Self> {
        let advice = "start `tactus run`, or give its endpoint with --connect";
        let session = (open("client", &[], &[endpoint.into()]).await)
            .with_context(|| format!("no daemon answers at {endpoint}; {advice}"))?;

        if let Some(robot) = robot {
            ensure!(is_name(robot), "--robot: `{robot}` is not a robot's name");
            return Ok(Self::new(session, robot));
        }

        let status: Status = (query(&session, &Keys::new("*").key("status"), "").await?)
            .with_context(|| format!("no robot is ready at {endpoint}; {advice}"))?;
        Ok(Self::new(session, &status.robot))
    }

    async fn ask<T: DeserializeOwned>(&self, name: &str, payload: &str) -> Result<T> {
        let key = self.keys.key(name);
        (query(&self.session, &key, payload).await?)
            .with_context(|| format!("no answer on {key}; check --robot, and that the daemon runs"))
    }

    pub async fn status(&self) -> Result<Status> {
        self.ask("status", "").await
    }

    /// The status just after the command. A refusal is an error.
    pub async fn send(&self, command: Command) -> Result<Status> {
        let name = command.name();
        let answer: Answer = self.ask(&format!("cmd/{name}"), &command.payload()).await?;
        ensure!(
            answer.accepted,
            "{name} was refused: {}",
            answer.reason.unwrap_or_default()
        );
        Ok(answer.status)
    }

    /// Follows the status from `since` on until the robot is idle or in fault.
    pub async fn settle(&self, since: Status, mut watch: impl FnMut(&Status)) -> Result<Status> {
        let mut status = since;
        while !matches!(status.state, State::Idle | State::Fault) {
            watch(&status);
            tokio::time::sleep(POLL).await;

            let next = self.status().await?;
            ensure!(next.boot == status.boot, "the daemon has restarted");
            if next.revision > status.revision {
                status = next;
            }
        }
        Ok(status)
    }

    /// Repeats the stop until the status confirms it.
    pub async fn stop(&self) -> Result<Status> {
        let began = Instant::now();
        loop {
            let status = self.send(Command::Stop).await?;
            if matches!(status.state, State::Idle | State::Fault) {
                return Ok(status);
            }
            ensure!(
                began.elapsed() < STOP_PATIENCE,
                "the robot is still {}; use the emergency stop",
                status.state
            );
            tokio::time::sleep(POLL).await;
        }
    }
}
