//! What the daemon publishes for watchers: joint states, ticks and pictures.
//!
//! Each stream polls a queue that a real-time thread fills, so no peer can hold that thread up.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tactus_drivers::camera::Frame;
use tactus_models::{CameraSpec, Preparer};
use tokio::time::MissedTickBehavior;
use zenoh::bytes::Encoding;
use zenoh::pubsub::Publisher;
use zenoh::qos::{CongestionControl, Priority};
use zenoh::{Session, Wait};

use super::{Keys, NewestStatus, key, zenoh_error};
use crate::control::joints::ArmReport;
use crate::messages::ros::{CompressedImage, Header, JointState, Message};
use crate::pictures::{jpeg, png};
use crate::recording::Audience;
use crate::tap::Tap;

const JOINT_STATES_PERIOD: Duration = Duration::from_millis(10);
const PREVIEW_PERIOD: Duration = Duration::from_millis(100);
const TICKS_PERIOD: Duration = Duration::from_millis(30);

async fn publisher(
    session: &Session,
    key: String,
    (encoding, priority): (Encoding, Priority),
) -> Result<Publisher<'static>> {
    (session
        .declare_publisher(key)
        .encoding(encoding)
        .priority(priority))
    .congestion_control(CongestionControl::Drop)
    .await
    .map_err(zenoh_error)
}

/// Calls `poll` every `period`, for as long as the process runs.
pub(super) async fn stream(
    session: &Session,
    key: String,
    quality: (Encoding, Priority),
    period: Duration,
    mut poll: impl FnMut(&Publisher<'_>) + Send + 'static,
) -> Result<()> {
    let publisher = publisher(session, key, quality).await?;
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
        keys.key(key::JOINT_STATES),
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

pub async fn publish_ticks(session: &Session, keys: &Keys, audience: Audience) -> Result<()> {
    let quality = (Encoding::APPLICATION_JSON, Priority::DataLow);
    stream(
        session,
        keys.key(key::TICKS),
        quality,
        TICKS_PERIOD,
        move |publisher| {
            for tick in audience.collect(watched(publisher)) {
                publisher.put(tick).wait().ok();
            }
        },
    )
    .await
}

/// A frame as the model gets it, without loss.
fn prepared(spec: &CameraSpec, frame: &Frame) -> Result<Vec<u8>> {
    png(
        spec.size,
        &Preparer::new(spec)?.prepare(frame.size, &frame.rgb)?,
    )
}

pub async fn publish_previews(
    session: &Session,
    keys: &Keys,
    cameras: Vec<(String, Tap<Arc<Frame>>)>,
    status: &NewestStatus,
) -> Result<()> {
    for (name, mut frames) in cameras {
        let (quality, status) = (
            (Encoding::APPLICATION_CDR, Priority::Background),
            status.clone(),
        );
        let input = publisher(session, keys.key(&format!("input/{name}")), quality.clone()).await?;

        let key = keys.key(&format!("camera/{name}"));
        stream(session, key, quality, PREVIEW_PERIOD, move |captured| {
            let Some(frame) = frames.drain().last() else {
                return;
            };
            let put = |publisher: &Publisher<'_>, format: &str, data: Result<Vec<u8>>| {
                let image = CompressedImage {
                    header: Header::new(frame.captured, &name),
                    format: format.into(),
                    data: data.ok()?,
                };
                publisher.put(image.to_cdr()).wait().ok()
            };
            if watched(captured) {
                put(captured, "jpeg", jpeg(frame.size, &frame.rgb));
            }
            if watched(&input)
                && let Some(spec) = status.get().cameras.iter().find(|spec| spec.name == name)
            {
                put(&input, "png", prepared(spec, &frame));
            }
        })
        .await?;
    }
    Ok(())
}
