//! The daemon's end of the operator interface: commands by put or by query, and status queries.

use std::sync::Arc;

use anyhow::Result;
use crossbeam::channel::Sender;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use zenoh::bytes::{Encoding, ZBytes};
use zenoh::query::Query;
use zenoh::sample::SampleKind;
use zenoh::{Session, Wait};

use super::streams::NewestStatus;
use super::{Keys, zenoh_error};
use crate::messages::{Answer, Command};
use crate::runners::arm::Gate;

/// A command on its way to the tick thread.
pub struct Request {
    pub command: Result<Command, String>,
    /// The gate's count of stops when the command came in.
    pub stops: u64,
    /// Once this has no reader, the command's sender has been told that it failed.
    pub answer: mpsc::Sender<Answer>,
}

struct Desk {
    command_prefix: String,
    gate: Arc<Gate>,
    requests: Sender<Request>,
    status: NewestStatus,
    runtime: Handle,
}

fn reply(query: &Query, key: &str, value: &impl serde::Serialize) {
    let json = serde_json::json!(value).to_string();
    query
        .reply(key, json)
        .encoding(Encoding::APPLICATION_JSON)
        .wait()
        .ok();
}

impl Desk {
    /// Runs on Zenoh's thread, and does not wait.
    fn receive(&self, key: &str, payload: Option<&ZBytes>, query: Option<Query>) {
        // A command needs its exact key: a tool that browses `**` must not start or stop an arm.
        // Only a stop may be for any robot, as in `tactus/*/cmd/stop`.
        let exact = key
            .strip_prefix(&self.command_prefix)
            .filter(|name| !name.contains('*'));
        let Some(name) = exact.or(key.ends_with("/stop").then_some("stop")) else {
            return;
        };
        let command = Command::parse(name, &payload.map(ZBytes::to_bytes).unwrap_or_default());
        let stop = command == Ok(Command::Stop);
        if stop {
            self.gate.stop();
        }

        let (answer, mut answered) = mpsc::channel(1);
        let request = Request {
            command,
            stops: self.gate.stops(),
            answer,
        };
        self.requests.try_send(request).ok();

        let (key, status) = (
            format!("{}{name}", self.command_prefix),
            self.status.clone(),
        );
        let patience = Command::patience(name);
        self.runtime.spawn(async move {
            let answer = tokio::time::timeout(patience, answered.recv()).await;
            let answer = answer.ok().flatten().unwrap_or_else(|| Answer {
                accepted: stop,
                reason: (!stop).then(|| "the control loop is busy; try again".into()),
                status: status.get(),
            });
            // A status query that follows the answer must not see an earlier state.
            status.offer(&answer.status);
            if let Some(query) = query {
                reply(&query, &key, &answer);
            }
        });
    }
}

pub async fn serve_operators(
    session: &Session,
    keys: &Keys,
    gate: Arc<Gate>,
    requests: Sender<Request>,
    status: NewestStatus,
) -> Result<()> {
    let desk = Arc::new(Desk {
        command_prefix: keys.key("cmd/"),
        gate,
        requests,
        status: status.clone(),
        runtime: Handle::current(),
    });

    let for_puts = desk.clone();
    (session.declare_subscriber(keys.key("cmd/*")))
        .callback(move |sample| {
            if sample.kind() == SampleKind::Put {
                for_puts.receive(sample.key_expr(), Some(sample.payload()), None);
            }
        })
        .background()
        .await
        .map_err(zenoh_error)?;

    (session.declare_queryable(keys.key("cmd/*")))
        .callback(move |query| desk.receive(query.key_expr(), query.payload(), Some(query.clone())))
        .background()
        .await
        .map_err(zenoh_error)?;

    let (key, runtime) = (keys.key("status"), Handle::current());
    (session.declare_queryable(key.clone()))
        .callback(move |query| {
            let (key, status) = (key.clone(), status.get());
            runtime.spawn(async move { reply(&query, &key, &status) });
        })
        .background()
        .await
        .map_err(zenoh_error)
}
