//! What the daemon publishes for watchers: joint states and camera previews.
//!
//! Each stream polls a queue that a real-time thread fills, so no peer can hold that thread up.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jpeg_encoder::{ColorType, Encoder};
use tactus_drivers::camera::Frame;
use tokio::time::MissedTickBehavior;
use zenoh::bytes::Encoding;
use zenoh::pubsub::Publisher;
use zenoh::qos::{CongestionControl, Priority};
use zenoh::{Session, Wait};

use super::{Keys, key, zenoh_error};
use crate::control::joints::ArmReport;
use crate::messages::ros::{CompressedImage, Header, JointState, Message};
use crate::tap::Tap;

const JOINT_STATES_PERIOD: Duration = Duration::from_millis(10);
const PREVIEW_PERIOD: Duration = Duration::from_millis(100);
const PREVIEW_QUALITY: u8 = 85;

/// Calls `poll` every `period`, for as long as the process runs.
pub(super) async fn stream(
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
