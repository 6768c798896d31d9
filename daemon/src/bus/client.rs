//! The operator's end of the interface, as the command line uses it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use zenoh::Session;
use zenoh::qos::Priority;
use zenoh::query::{ConsolidationMode, QueryTarget};

use super::{Credentials, Keys, key, session, zenoh_error};
use crate::control::supervisor::State;
use crate::messages::{Answer, Command, Heartbeat, Seen, Status, TrialsOptions};
use crate::recording::Synopsis;
use crate::rig::is_tls;

/// How much longer than the daemon a client waits for an answer.
const GRACE: Duration = Duration::from_secs(1);
const STOP_PATIENCE: Duration = Duration::from_secs(10);
/// In a fault the arms are braking already, if they can.
const REST_PATIENCE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(20);
const LOOKS: u32 = 4;

/// Something listens at the endpoint, but it is not that robot, or the role does not allow the key.
#[derive(Debug, thiserror::Error)]
#[error("no answer on {key}; {advice}")]
pub struct NoAnswer {
    key: String,
    advice: &'static str,
}

#[derive(Debug, thiserror::Error)]
#[error("{name} was refused: {reason}")]
pub struct Refused {
    name: &'static str,
    reason: String,
}

#[derive(Clone)]
pub struct Client {
    pub(super) session: Session,
    endpoint: String,
    pub(super) keys: Keys,
}

/// The first reply that is a `T`. Waiting for more would let any slow peer hold a stop up.
async fn query<T: DeserializeOwned>(
    session: &Session,
    key: &str,
    payload: &str,
) -> Result<Option<T>> {
    let name = key.rsplit('/').next().unwrap_or_default();
    let began = Instant::now();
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
    ensure!(
        began.elapsed() < Command::patience(name),
        "the daemon has not answered {key} in time"
    );
    Ok(None)
}

impl Client {
    /// A client in the daemon's own process.
    pub fn new(session: Session, robot: &str) -> Self {
        Self {
            session,
            endpoint: String::new(),
            keys: Keys::new(robot),
        }
    }

    /// With no `robot`, it can only ask for the status, and stop.
    pub async fn connect(
        endpoint: &str,
        credentials: Option<&Credentials>,
        robot: Option<&str>,
    ) -> Result<Self> {
        let advice = match is_tls(endpoint) {
            true => "check that it runs, and that your credentials were made for its rig",
            false => "start `tactus run`, or give its endpoint with --connect",
        };
        let session = (session::connect(endpoint, credentials).await)
            .with_context(|| format!("no daemon answers at {endpoint}; {advice}"))?;
        Ok(Self {
            session,
            endpoint: endpoint.into(),
            keys: Keys::new(robot.unwrap_or("*")),
        })
    }

    pub fn for_robot(self, robot: &str) -> Self {
        Self {
            keys: Keys::new(robot),
            ..self
        }
    }

    async fn ask<T: DeserializeOwned>(&self, name: &str, payload: &str) -> Result<T> {
        let key = self.keys.key(name);
        let advice = match is_tls(&self.endpoint) {
            true => "check the link, and that the rig's [access] gives your name the role for it",
            false => "check --robot, and that the daemon runs and is ready",
        };
        match query(&self.session, &key, payload).await? {
            Some(answer) => Ok(answer),
            None => bail!(NoAnswer { key, advice }),
        }
    }

    pub async fn status(&self) -> Result<Status> {
        self.ask(key::STATUS, "").await
    }

    /// For a motion that a person asked for at that instant. An answer that is slow to come back
    /// makes an earlier stop look like a later one, so that finding is checked again.
    pub async fn seen_at(&self, asked: Instant) -> Result<Seen> {
        let mut looks = 0;
        loop {
            let status = self.status().await?;
            let seen = Seen::of(&status, asked.elapsed());
            looks += 1;
            if seen.stops == status.stops || looks == LOOKS {
                return Ok(seen);
            }
        }
    }

    /// Whether the daemon's files are this machine's.
    pub fn is_local(&self) -> bool {
        !is_tls(&self.endpoint)
    }

    pub async fn beat_once(&self, heartbeat: Heartbeat) {
        let put = self
            .session
            .put(self.keys.key(key::HEARTBEAT), heartbeat.id.to_string());
        put.priority(Priority::RealTime).await.ok();
    }

    /// Keeps the promise for as long as it is polled.
    pub async fn beat(&self, heartbeat: Heartbeat) -> ! {
        loop {
            self.beat_once(heartbeat).await;
            tokio::time::sleep(Duration::from_secs_f64(heartbeat.timeout_s / 10.0)).await;
        }
    }

    /// The status just after the command. A refusal is an error.
    pub async fn send(&self, command: Command) -> Result<Status> {
        Ok(self.request(command).await?.status)
    }

    async fn request(&self, command: Command) -> Result<Answer> {
        let name = command.name();
        let answer: Answer = self.ask(&format!("cmd/{name}"), &command.payload()).await?;
        ensure!(
            answer.accepted,
            Refused {
                name,
                reason: answer.reason.unwrap_or_default()
            }
        );
        Ok(answer)
    }

    pub async fn episodes_of(&self, plan: &str) -> Result<Vec<Synopsis>> {
        let answer = self
            .request(Command::Trials(TrialsOptions { plan: plan.into() }))
            .await?;
        Ok(answer.episodes.unwrap_or_default())
    }

    /// Follows the status from `since` on until the robot is idle or in fault.
    pub async fn settle(&self, since: Status, mut watch: impl FnMut(&Status)) -> Result<Status> {
        let mut status = since;
        while !matches!(status.state, State::Idle | State::Fault) {
            watch(&status);
            tokio::time::sleep(POLL).await;

            let next = self.status().await?;
            ensure!(next.boot == status.boot, "the daemon has restarted");
            if next.revision >= status.revision {
                status = next;
            }
        }
        Ok(status)
    }

    /// Repeats the stop until the status confirms that the arms are at rest.
    pub async fn stop(&self) -> Result<Status> {
        let began = Instant::now();
        loop {
            let status = self.send(Command::Stop).await?;
            let reason = status.reason.as_deref().unwrap_or_default();
            match status.state {
                State::Idle | State::Fault if !status.may_be_moving => return Ok(status),
                State::Idle | State::Fault => ensure!(
                    began.elapsed() < REST_PATIENCE,
                    "the arms have not reported rest ({reason})"
                ),
                state => ensure!(
                    began.elapsed() < STOP_PATIENCE,
                    "the robot is still {state}; use the emergency stop"
                ),
            }
            tokio::time::sleep(POLL).await;
        }
    }
}
