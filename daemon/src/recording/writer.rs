//! Writes one episode as MCAP. The file is flushed every second, so it stays readable if the
//! process is killed.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::BufWriter;
use std::path::Path;

use anyhow::{Context, Result};
use mcap::records::{MessageHeader, Metadata};
use serde::Serialize;
use serde_json::json;
use tactus_drivers::clock::{self, Stamp};

use super::digest::Digest;
use super::{BOOKMARK, CONSOLIDATION_EVENT, HEADER_RECORD, JSON_KEY, OUTCOME_RECORD, STILLS};
use super::{Header, TickRecord, topic};
use crate::messages::Outcome;
use crate::messages::ros::{self, JointState, JointTrajectory, Message};

const FLUSH_EVERY_S: f64 = 1.0;

pub struct Writer {
    file: File,
    out: Output,
    header: Header,
    joint_names: Vec<String>,
    digest: Digest,
    next_tick: u32,
    /// By the episode's time, and by the clock: in lock-step either may be the faster.
    flushed_at: [Stamp; 2],
}

/// The MCAP stream, and the tick and instant that its messages are filed under.
struct Output {
    mcap: mcap::Writer<BufWriter<File>>,
    channels: HashMap<String, u16>,
    tick: u32,
    instant: Stamp,
}

impl Output {
    fn message<M: Message>(&mut self, topic: &str, message: &M) -> Result<()> {
        if !self.channels.contains_key(topic) {
            let schema = self
                .mcap
                .add_schema(M::NAME, "ros2msg", M::schema().as_bytes())?;
            let channel = self
                .mcap
                .add_channel(schema, topic, "cdr", &BTreeMap::new())?;
            self.channels.insert(topic.into(), channel);
        }

        let header = MessageHeader {
            channel_id: self.channels[topic],
            sequence: self.tick,
            log_time: self.instant.0 as u64,
            publish_time: self.instant.0 as u64,
        };
        Ok(self
            .mcap
            .write_to_known_channel(&header, &message.to_cdr())?)
    }

    fn event(&mut self, event: &serde_json::Value) -> Result<()> {
        let data = event.to_string();
        self.message(topic::EVENTS, &ros::Text { data })
    }

    fn attach(&mut self, name: &str, media_type: &str, data: &[u8]) -> Result<()> {
        Ok(self.mcap.attach(&mcap::Attachment {
            log_time: self.instant.0 as u64,
            create_time: self.instant.0 as u64,
            name: name.into(),
            media_type: media_type.into(),
            data: data.into(),
        })?)
    }

    /// Whoever starts to read here has not seen the channels.
    fn bookmark(&mut self, bookmark: &serde_json::Value) -> Result<()> {
        let channels: BTreeMap<_, _> = self
            .channels
            .iter()
            .map(|(topic, id)| (id, topic))
            .collect();
        let json = json!({"channels": channels, "bookmark": bookmark}).to_string();
        self.attach(
            &BOOKMARK.join(&self.tick.to_string()),
            "application/json",
            json.as_bytes(),
        )
    }

    fn metadata(&mut self, name: &str, value: &impl Serialize) -> Result<()> {
        self.mcap.write_metadata(&Metadata {
            name: name.into(),
            metadata: [(JSON_KEY.into(), serde_json::to_string(value)?)].into(),
        })?;
        Ok(self.mcap.flush()?)
    }
}

impl Writer {
    pub fn create(path: &Path, header: Header) -> Result<Self> {
        let file =
            File::create_new(path).with_context(|| format!("cannot create {}", path.display()))?;

        super::session::sync_name(path)?;

        // Without seeking, a chunk reaches the file only when it is whole.
        let mcap = mcap::WriteOptions::new()
            .profile("ros2")
            .library(concat!("tactus ", env!("CARGO_PKG_VERSION")))
            .compression(Some(mcap::Compression::Zstd))
            .compression_level(1)
            .compression_threads(0)
            .disable_seeking(true)
            .create(BufWriter::new(file.try_clone()?))?;

        let mut out = Output {
            mcap,
            channels: HashMap::new(),
            tick: 0,
            instant: Stamp::default(),
        };
        out.metadata(HEADER_RECORD, &header)?;

        Ok(Self {
            file,
            out,
            joint_names: header.joint_names(),
            digest: Digest::new(&header),
            header,
            next_tick: 0,
            flushed_at: [Stamp::default(), clock::now()],
        })
    }

    pub fn write(&mut self, record: TickRecord) -> Result<()> {
        let TickRecord {
            tick,
            observation,
            response,
            times,
            command_dropped,
        } = record;
        self.digest.add(&self.header, &observation);
        let (instant, joints) = (observation.instant, observation.joints);
        let stamped = ros::Header::new(instant, "");

        (self.out.tick, self.out.instant) = (tick, instant);
        self.declare_gap(tick)?;
        self.next_tick = tick + 1;
        let (out, actions) = (&mut self.out, &self.header.action_names);
        if let Some(bookmark) = &response.bookmark {
            out.bookmark(bookmark)?;
        }

        let skeleton = &self.digest.skeleton;
        if !skeleton.is_empty() {
            if tick == 0 {
                out.message(
                    topic::DESCRIPTION,
                    &ros::Text {
                        data: skeleton.urdf(),
                    },
                )?;
            }
            out.message(
                topic::TRANSFORMS,
                &skeleton.transforms(instant, &joints.measured),
            )?;
        }

        let reused_frames = observation
            .pictures
            .iter()
            .map(|picture| picture.reused)
            .collect();
        for (camera, picture) in self.header.cameras.iter().zip(observation.pictures) {
            let header = ros::Header::new(picture.captured, &camera.name);
            let image = ros::Image::packed(header.clone(), camera.size, "rgb8", picture.rgb);
            out.message(&format!("{}{}", topic::CAMERA, camera.name), &image)?;

            if let Some(depth) = picture
                .with_depth
                .as_ref()
                .and_then(|frame| frame.depth.as_ref())
            {
                let bytes = depth
                    .millimetres
                    .iter()
                    .flat_map(|mm| mm.to_le_bytes())
                    .collect();
                let image = ros::Image::packed(header, depth.size, "16UC1", bytes);
                out.message(&format!("{}{}", topic::DEPTH, camera.name), &image)?;
            }
        }

        for (topic, position) in [
            (topic::JOINT_STATES, &joints.measured),
            (topic::JOINT_SETPOINTS, &joints.commanded),
        ] {
            out.message(
                topic,
                &JointState::new(instant, &self.joint_names, position),
            )?;
        }

        if let Some(chunk) = response.arrived {
            let plan = ros::Plan {
                header: stamped.clone(),
                planned_at_tick: chunk.tick,
                plan_ms: (times.plan * 1e3) as f32,
                joint_names: actions.clone(),
                actions: chunk.actions.concat(),
            };
            out.message(topic::PLAN, &plan)?;
        }
        if let Some(action) = &response.proposed {
            out.message(topic::ACTION, &JointState::new(instant, actions, action))?;
        }
        if !response.sent.is_empty() {
            let sent = JointTrajectory::new(instant, self.header.period(), actions, &response.sent);
            out.message(topic::JOINT_COMMANDS, &sent)?;
        }
        if let Some(values) = response.memory {
            let header = stamped.clone();
            out.message(topic::MEMORY, &ros::Memory { header, values })?;
        }
        if let Some(activity) = &response.activity {
            let data = serde_json::to_string(activity)?;
            out.message(topic::ACTIVITY, &ros::Text { data })?;
        }
        for consolidation in response.consolidations {
            let mut event = json!(consolidation);
            event["event"] = CONSOLIDATION_EVENT.into();
            out.event(&event)?;
        }
        response
            .events
            .iter()
            .try_for_each(|event| out.event(event))?;

        let closing = ros::Tick {
            header: stamped,
            tick,
            plan_late_by: response.plan_late_by,
            limited: joints.limited,
            command_dropped,
            reused_frames,
            lateness_ms: (times.lateness * 1e3) as f32,
            tick_ms: (times.tick * 1e3) as f32,
            features: response.features,
        };
        out.message(topic::TICK, &closing)?;

        let now = [instant, clock::now()];
        let due = (now.iter().zip(self.flushed_at)).any(|(now, at)| now.since(at) >= FLUSH_EVERY_S);
        // A snapshot gets a chunk of its own, so that a seek unpacks little else.
        if due || response.bookmark.is_some() {
            self.flushed_at = now;
            out.mcap.flush()?;
        }
        Ok(())
    }

    /// The bytes that have reached the file.
    pub fn size(&self) -> Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    pub fn finish(mut self, outcome: &Outcome) -> Result<()> {
        self.declare_gap(outcome.ticks)?;
        let end = json!({"event": "end", "reason": outcome.reason, "fault": outcome.fault});
        self.out.event(&end)?;
        if let Some(stills) = self.digest.stills() {
            self.out.attach(STILLS, "image/jpeg", &stills)?;
        }
        let outcome = Outcome {
            sparc: self.digest.sparc(),
            ..outcome.clone()
        };
        self.out.metadata(OUTCOME_RECORD, &outcome)?;
        self.out.mcap.finish()?;
        Ok(self.file.sync_all()?)
    }

    fn declare_gap(&mut self, resumes_at: u32) -> Result<()> {
        if resumes_at > self.next_tick {
            let gap = json!({"event": "gap", "first": self.next_tick, "last": resumes_at - 1});
            self.out.event(&gap)?;
        }
        Ok(())
    }
}
