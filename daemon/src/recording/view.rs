//! A tick as the console draws it, whether it has just run or comes from a file.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam::queue::ArrayQueue;
use serde::Serialize;
use serde_json::json;
use tactus_models::Activity;

use super::{Header, TickRecord};
use crate::pictures::{jpeg, jpeg_address, thumbnail};

const UNPUBLISHED_TICKS: usize = 256;

/// Joints are in the header's order, and rounded to a millionth.
#[derive(Serialize)]
pub struct TickView {
    tick: u32,
    /// Due at the next tick. Null for a joint that has no action.
    proposed: Vec<Option<f64>>,
    sent: Vec<f64>,
    measured: Vec<f64>,
    flags: Vec<&'static str>,
    lateness_ms: f64,
    tick_ms: f64,
    /// Of the plan that arrived.
    plan_ms: Option<f64>,
    /// Null unless memory took a step.
    memory: Option<Activity>,
    events: Vec<String>,
}

fn rounded(value: f64) -> f64 {
    (value * 1e6).round() / 1e6
}

impl TickView {
    pub fn new(header: &Header, record: &TickRecord) -> Self {
        let (response, joints) = (&record.response, &record.observation.joints);
        let mut proposed = vec![None; header.joints.len()];
        if header
            .policy
            .as_ref()
            .is_none_or(|policy| !policy.raw_actions)
        {
            for (action, place) in response
                .proposed
                .iter()
                .flatten()
                .zip(header.action_places())
            {
                place.inspect(|place| proposed[*place] = Some(rounded(*action)));
            }
        }

        let merges = response
            .consolidations
            .iter()
            .filter_map(|event| event.merged)
            .map(|merge| {
                let [[first, _], [_, last]] = merge.ticks;
                format!("merged ticks {first}-{last}")
            });
        let others =
            (response.events.iter()).filter_map(|event| Some(event["event"].as_str()?.into()));
        Self {
            tick: record.tick,
            proposed,
            sent: joints.commanded.iter().copied().map(rounded).collect(),
            measured: joints.measured.iter().copied().map(rounded).collect(),
            flags: record.flags(header.period()),
            lateness_ms: rounded(record.times.lateness * 1e3),
            tick_ms: rounded(record.times.tick * 1e3),
            plan_ms: response
                .arrived
                .as_ref()
                .map(|_| rounded(record.times.plan * 1e3)),
            memory: response.activity.clone(),
            events: merges.chain(others).collect(),
        }
    }
}

/// Takes live ticks from the recorder's thread to whoever publishes them.
#[derive(Clone)]
pub struct Audience(Arc<(AtomicBool, ArrayQueue<String>)>);

impl Default for Audience {
    fn default() -> Self {
        Self(Arc::new((false.into(), ArrayQueue::new(UNPUBLISHED_TICKS))))
    }
}

impl Audience {
    /// Says whether anybody listens, and gives the ticks since the last call as JSON.
    pub fn collect(&self, listens: bool) -> impl Iterator<Item = String> {
        let (wanted, queue) = &*self.0;
        wanted.store(listens, Ordering::Relaxed);
        std::iter::from_fn(|| queue.pop())
    }

    pub(super) fn offer(&self, header: &Header, record: &TickRecord) {
        let (wanted, queue) = &*self.0;
        if !wanted.load(Ordering::Relaxed) {
            return;
        }
        let mut view = json!(TickView::new(header, record));
        view["episode"] = header.episode.into();
        view["joints"] = header
            .joints
            .iter()
            .map(|joint| json!({"name": joint.name, "unit": joint.unit}))
            .collect();
        view["rate_hz"] = header.rate_hz.into();
        view["stages"] = header.stages().into();

        let has_token = record
            .response
            .activity
            .as_ref()
            .is_some_and(|memory| !memory.banks.is_empty());
        let first = header
            .cameras
            .first()
            .zip(record.observation.pictures.first());
        let small = first
            .filter(|_| has_token)
            .and_then(|(camera, picture)| thumbnail(camera.size, &picture.rgb));
        view["thumbnail"] = small
            .and_then(|small| Some(jpeg_address(&jpeg(small.dimensions().into(), &small).ok()?)))
            .into();
        queue.push(view.to_string()).ok();
    }
}
