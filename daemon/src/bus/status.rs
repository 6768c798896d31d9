//! Publishes the status, and logs its news, which the tick thread may not.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use zenoh::bytes::Encoding;
use zenoh::qos::Priority;
use zenoh::{Session, Wait};

use super::streams::stream;
use super::{Keys, key};
use crate::control::supervisor::State;
use crate::messages::Status;
use crate::service::{systemd, vitals};
use crate::tap::Tap;

const POLL: Duration = Duration::from_millis(5);
const ALARM_EVERY: Duration = Duration::from_millis(200);

fn log_news(before: &Status, status: &Status) {
    let Status {
        robot,
        state,
        episode,
        ..
    } = status;
    if *state != before.state {
        let reason = status.reason.as_deref();
        let mut line = state.to_string();
        line.extend(
            (*state == State::Running && *episode > 0).then(|| format!(" episode {episode}")),
        );
        line.extend(reason.map(|reason| format!(": {reason}")));

        systemd::show(&line);
        match state {
            State::Fault => tracing::error!(robot, %state, episode, reason, "{line}"),
            _ => tracing::info!(robot, %state, episode, reason, "{line}"),
        }
    }

    if let Some(refusal) = status
        .refused
        .as_ref()
        .filter(|_| status.refused != before.refused)
    {
        tracing::warn!(robot, %state, episode, "refused: {}", refusal.replace(char::is_control, " "));
    }
    if let Some(error) = status
        .recording_error
        .as_ref()
        .filter(|_| status.recording_error != before.recording_error)
    {
        tracing::error!(robot, %state, episode, "{error}");
    }
}

/// The thread that makes the status may be the one that has failed.
fn with_alarm(mut status: Status) -> Status {
    if let Some(alarm) = vitals::alarm() {
        let earlier = status
            .reason
            .filter(|reason| status.state == State::Fault && !reason.contains(alarm));
        let earlier = earlier.map_or(String::new(), |reason| format!(" ({reason})"));
        (status.state, status.reason) = (State::Fault, Some(format!("{alarm}{earlier}")));
    }
    status
}

/// The newest status that has left the tick thread, by the stream or in an answer.
#[derive(Clone)]
pub struct NewestStatus(Arc<Mutex<Status>>);

impl NewestStatus {
    pub fn get(&self) -> Status {
        with_alarm(
            self.0
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .clone(),
        )
    }

    pub(super) fn offer(&self, status: &Status) {
        let mut newest = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if status.revision > newest.revision {
            newest.clone_from(status);
        }
    }
}

pub async fn publish_status(
    session: &Session,
    keys: &Keys,
    mut statuses: Tap<Status>,
    first: Status,
) -> Result<NewestStatus> {
    let handle = NewestStatus(Arc::new(Mutex::new(first.clone())));
    let (newest, mut before, mut published_at) = (handle.clone(), first, Instant::now());
    let quality = (Encoding::APPLICATION_JSON, Priority::InteractiveHigh);

    stream(
        session,
        keys.key(key::STATUS),
        quality,
        POLL,
        move |publisher| {
            vitals::checkpoint("status");
            let mut news: Vec<_> = statuses
                .drain()
                .inspect(|status| newest.offer(status))
                .map(with_alarm)
                .collect();
            if news.is_empty() && vitals::alarm().is_some() && published_at.elapsed() > ALARM_EVERY
            {
                news.push(newest.get());
            }

            for status in news {
                publisher
                    .put(serde_json::json!(status).to_string())
                    .wait()
                    .ok();
                log_news(&before, &status);
                (before, published_at) = (status, Instant::now());
            }
        },
    )
    .await?;
    Ok(handle)
}
