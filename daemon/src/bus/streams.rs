//! What the daemon publishes for watchers: status, joint states and camera previews.
//!
//! Each stream polls a queue that a real-time thread fills, so no peer can hold that thread up.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use jpeg_encoder::{ColorType, Encoder};
use tactus_drivers::camera::Frame;
use tokio::time::MissedTickBehavior;
use zenoh::bytes::Encoding;
use zenoh::pubsub::Publisher;
use zenoh::qos::{CongestionControl, Priority};
use zenoh::{Session, Wait};

use super::{Keys, zenoh_error};
use crate::control::joints::ArmReport;
use crate::control::supervisor::State;
use crate::messages::Status;
use crate::messages::ros::{CompressedImage, Header, JointState, Message};
use crate::tap::Tap;

const STATUS_POLL: Duration = Duration::from_millis(5);
const JOINT_STATES_PERIOD: Duration = Duration::from_millis(10);
const PREVIEW_PERIOD: Duration = Duration::from_millis(100);
const PREVIEW_QUALITY: u8 = 85;

/// Calls `poll` every `period`, for as long as the process runs.
async fn stream(
    session: &Session,
    key: String,
    (encoding, priority): (Encoding, Priority),
    period: Duration,
    mut poll: impl FnMut(&Publisher<'_>) + Send + 'static,
) -> Result<()> {
    let publisher = (session
        .declare_publisher(key)
        .encoding(encoding)
        .priority(priority))
    .congestion_control(CongestionControl::Drop)
    .await
    .map_err(zenoh_error)?;

    tokio::spawn(async move {
        let mut interval = tokio::time::interval(period);
        interval.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            interval.tick().await;
            poll(&publisher);
        }
    });
    Ok(())
}

fn watched(publisher: &Publisher<'_>) -> bool {
    publisher
        .matching_status()
        .wait()
        .is_ok_and(|status| status.matching())
}

/// The tick thread may not log, so its news is logged here.
fn log_news(before: &Status, status: &Status) {
    if status.state != before.state {
        let reason = status.reason.as_deref();
        match status.state {
            State::Fault => tracing::error!(episode = status.episode, reason, "fault"),
            state => tracing::info!(episode = status.episode, reason, "{state}"),
        }
    }
    if let Some(refusal) = status
        .refused
        .as_ref()
        .filter(|_| status.refused != before.refused)
    {
        tracing::warn!("refused a command: {refusal}");
    }
    if status.recording_error != before.recording_error {
        tracing::error!("{}", status.recording_error.as_deref().unwrap_or_default());
    }
}

/// The newest status that has left the tick thread, by the stream or in an answer.
#[derive(Clone)]
pub struct NewestStatus(Arc<Mutex<Status>>);

impl NewestStatus {
    pub(super) fn get(&self) -> Status {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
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
    let (newest, mut before) = (handle.clone(), first);
    let quality = (Encoding::APPLICATION_JSON, Priority::InteractiveHigh);

    stream(
        session,
        keys.key("status"),
        quality,
        STATUS_POLL,
        move |publisher| {
            for status in statuses.drain() {
                newest.offer(&status);
                publisher
                    .put(serde_json::json!(status).to_string())
                    .wait()
                    .ok();
                log_news(&before, &status);
                before = status;
            }
        },
    )
    .await?;
    Ok(handle)
}

pub async fn publish_joint_states(
    session: &Session,
    keys: &Keys,
    names: Vec<String>,
    mut arms: Vec<Tap<ArmReport>>,
) -> Result<()> {
    let quality = (Encoding::APPLICATION_CDR, Priority::Data);
    let mut newest = vec![None; arms.len()];

    stream(
        session,
        keys.key("joint_states"),
        quality,
        JOINT_STATES_PERIOD,
        move |publisher| {
            for (arm, latest) in arms.iter_mut().zip(&mut newest) {
                *latest = arm
                    .drain()
                    .last()
                    .or(latest.take())
                    .filter(|report| !report.stale);
            }

            if watched(publisher) && newest.iter().all(Option::is_some) {
                let reports: Vec<_> = newest.iter_mut().filter_map(Option::take).collect();
                let positions = reports.iter().flat_map(ArmReport::positions);
                let measured: Vec<_> = positions.map(|(measured, _)| measured).collect();
                publisher
                    .put(JointState::new(reports[0].at, &names, &measured).to_cdr())
                    .wait()
                    .ok();
            }
        },
    )
    .await
}

fn preview(name: &str, frame: &Frame) -> Result<CompressedImage> {
    let (mut data, [width, height]) = (Vec::new(), frame.size);
    let encoder = Encoder::new(&mut data, PREVIEW_QUALITY);
    encoder.encode(
        &frame.rgb,
        width.try_into()?,
        height.try_into()?,
        ColorType::Rgb,
    )?;

    Ok(CompressedImage {
        header: Header::new(frame.captured, name),
        format: "jpeg".into(),
        data,
    })
}

pub async fn publish_previews(
    session: &Session,
    keys: &Keys,
    cameras: Vec<(String, Tap<Arc<Frame>>)>,
) -> Result<()> {
    for (name, mut frames) in cameras {
        let key = keys.key(&format!("camera/{name}"));
        let quality = (Encoding::APPLICATION_CDR, Priority::Background);

        stream(session, key, quality, PREVIEW_PERIOD, move |publisher| {
            if let Some(frame) = frames.drain().last().filter(|_| watched(publisher))
                && let Ok(image) = preview(&name, &frame)
            {
                publisher.put(image.to_cdr()).wait().ok();
            }
        })
        .await?;
    }
    Ok(())
}
