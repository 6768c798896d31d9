//! The daemon's end of the operator interface: commands by put or by query, and status queries.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use crossbeam::channel::Sender;
use tactus_drivers::clock::{self, Stamp};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use zenoh::bytes::{Encoding, ZBytes};
use zenoh::query::Query;
use zenoh::sample::SampleKind;
use zenoh::{Session, Wait};

use super::throttle::Throttle;
use super::{Heartbeats, Keys, NewestStatus, key, zenoh_error};
use crate::messages::{Answer, Command};
use crate::runners::arm::Gate;
use crate::service::vitals;

/// The commands a second that reach the tick thread, and how many may come at once.
const RATE_HZ: f64 = 25.0;
const BURST: f64 = 25.0;

/// The instant up to which earlier commands have used the rate.
#[derive(Default)]
struct Allowance(Mutex<Stamp>);

impl Allowance {
    fn spend(&self, now: Stamp) -> bool {
        let mut spent = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let next = spent.max(now.plus(-BURST / RATE_HZ)).plus(1.0 / RATE_HZ);
        if next <= now {
            *spent = next;
        }
        next <= now
    }
}

/// A command on its way to the tick thread.
pub struct Request {
    pub command: Result<Command, String>,
    /// The gate's count of stops when the command came in.
    pub stops: u64,
    /// Once this has no reader, the command's sender has been told that it failed.
    pub answer: mpsc::Sender<Answer>,
    /// The file that the clerk has found for a trial.
    pub recording: Option<PathBuf>,
}

/// Where commands go.
pub struct Inboxes {
    pub tick: Sender<Request>,
    /// For those that need the disk first.
    pub clerk: Sender<Request>,
}

struct Desk {
    command_prefix: String,
    gate: Arc<Gate>,
    inboxes: Inboxes,
    status: NewestStatus,
    runtime: Handle,
    stops: Allowance,
    others: Allowance,
    throttle: Throttle,
}

fn reply(query: &Query, key: &str, value: &impl serde::Serialize) {
    let json = serde_json::to_string(value).expect("an answer is plain data");
    query
        .reply(key, json)
        .encoding(Encoding::APPLICATION_JSON)
        .wait()
        .ok();
}

impl Desk {
    /// For a command that the tick thread has not seen. A stop has taken effect all the same.
    fn unseen(&self, stop: bool, reason: &str) -> Answer {
        Answer::new(stop.then_some(()).ok_or(reason.into()), self.status.get())
    }

    /// Runs on the Zenoh thread that serves the sender's link, so a flood slows only that link.
    fn receive(self: &Arc<Self>, key: &str, payload: Option<&ZBytes>, query: Option<Query>) {
        // A command needs its exact key: a tool that browses `**` must not start or stop an arm.
        // Only a stop may be for any robot, as in `tactus/*/cmd/stop`.
        let exact = key
            .strip_prefix(&self.command_prefix)
            .filter(|name| !name.contains('*'));
        let Some(name) = exact.or(key.ends_with("/stop").then_some("stop")) else {
            return;
        };
        let stop = name == Command::Stop.name();
        if stop {
            self.gate.stop();
        }

        let key = format!("{}{name}", self.command_prefix);
        let allowance = if stop { &self.stops } else { &self.others };
        if !allowance.spend(clock::now()) {
            self.throttle.pause_if_flooded();
            if let Some(query) = query {
                let reason = format!("more than {RATE_HZ} commands a second are coming in");
                reply(&query, &key, &self.unseen(stop, &reason));
            }
            return;
        }

        let (answer, mut answered) = mpsc::channel(1);
        let request = Request {
            command: Command::parse(name, &payload.map(ZBytes::to_bytes).unwrap_or_default()),
            stops: self.gate.stops(),
            answer,
            recording: None,
        };
        let inbox = match &request.command {
            Ok(command) if command.plan().is_some() => &self.inboxes.clerk,
            Ok(Command::Label(_)) => &self.inboxes.clerk,
            _ => &self.inboxes.tick,
        };
        inbox.try_send(request).ok();

        let (desk, patience) = (self.clone(), Command::patience(name));
        self.runtime.spawn(async move {
            let answer = tokio::time::timeout(patience, answered.recv()).await;
            drop(answered);
            let busy = vitals::alarm().unwrap_or("the control loop is busy; try again");
            let answer = answer
                .ok()
                .flatten()
                .unwrap_or_else(|| desk.unseen(stop, busy));
            // A status query that follows the answer must not see an earlier state.
            desk.status.offer(&answer.status);
            if let Some(query) = query {
                // It waits for a peer that does not read.
                tokio::task::spawn_blocking(move || reply(&query, &key, &answer));
            }
        });
    }
}

pub async fn serve_operators(
    session: &Session,
    keys: &Keys,
    (gate, heartbeats): (Arc<Gate>, Arc<Heartbeats>),
    inboxes: Inboxes,
    status: NewestStatus,
) -> Result<()> {
    let desk = Arc::new(Desk {
        command_prefix: keys.key("cmd/"),
        gate,
        inboxes,
        status: status.clone(),
        runtime: Handle::current(),
        stops: Allowance::default(),
        others: Allowance::default(),
        throttle: Throttle::default(),
    });

    (session.declare_subscriber(keys.key(key::HEARTBEAT)))
        .callback(move |sample| heartbeats.hear(&sample.payload().to_bytes(), clock::now()))
        .background()
        .await
        .map_err(zenoh_error)?;

    let (for_puts, for_status) = (desk.clone(), desk.clone());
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

    let key = keys.key(key::STATUS);
    (session.declare_queryable(key.clone()))
        .callback(move |query| {
            for_status.throttle.pause_if_flooded();
            let mut status = status.get();
            status.since_stop_s = for_status.gate.seconds_since_stop();
            reply(&query, &key, &status);
        })
        .background()
        .await
        .map_err(zenoh_error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flood_gets_one_burst_and_then_the_rate() {
        let (allowance, start) = (Allowance::default(), Stamp(0).plus(1e6));
        let passed = (0..=4000).filter(|ms| allowance.spend(start.plus(f64::from(*ms) / 1e3)));
        assert_eq!(passed.count() as f64, BURST + 4.0 * RATE_HZ);
    }
}
