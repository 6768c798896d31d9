//! Reads a recording tick by tick, in constant memory, up to its end or to where it is damaged.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use tactus_drivers::clock::Stamp;

use super::records::{MAX_RECORD_BYTES, Record, Records};
use super::{CONSOLIDATION_EVENT, FORMAT, HEADER_RECORD, Header, OUTCOME_RECORD, topic};
use super::{Picture, TickRecord};
use crate::control::episode::Chunk;
use crate::messages::Outcome;
use crate::messages::ros::{self, JointState, JointTrajectory, Message};

pub struct Reader {
    pub header: Header,
    /// Known once the last tick has been read, if the episode was closed properly.
    pub outcome: Option<Outcome>,
    pub(super) records: Records,
    pub(super) topics: HashMap<u16, String>,
}

fn header(records: &mut Records) -> Result<Header> {
    while let Some(record) = records.next()? {
        if let Record::Metadata { name, json } = record
            && name == HEADER_RECORD
        {
            let header = json_of(&name, json)?;
            ensure!(
                header["format"] == FORMAT,
                "this Tactus reads format {FORMAT}, not {}; upgrade Tactus",
                header["format"]
            );
            return checked(serde_json::from_value(header)?);
        }
    }
    bail!("it has no `{HEADER_RECORD}` record")
}

fn checked(header: Header) -> Result<Header> {
    ensure!(header.rate_hz > 0.0, "its rate is {} Hz", header.rate_hz);
    for camera in &header.cameras {
        let [width, height] = camera.size.map(u64::from);
        ensure!(
            width * height <= MAX_RECORD_BYTES as u64 / 3,
            "its `{}` images of {width}x{height} are too large for a recording",
            camera.name
        );
    }
    Ok(header)
}

fn json_of(name: &str, json: Option<String>) -> Result<serde_json::Value> {
    let text = json.with_context(|| format!("`{name}` is empty"))?;
    Ok(text.parse()?)
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        let mut records = Records::open(path, 0)?;
        let header = header(&mut records).with_context(|| {
            format!("cannot read {} as one episode's .mcap file", path.display())
        })?;
        Ok(Self {
            header,
            outcome: None,
            records,
            topics: HashMap::new(),
        })
    }

    /// From a record of a file whose header and channels are known.
    pub(super) fn at(
        path: &Path,
        offset: u64,
        header: &Header,
        topics: HashMap<u16, String>,
    ) -> Result<Self> {
        Ok(Self {
            header: header.clone(),
            outcome: None,
            records: Records::open(path, offset)?,
            topics,
        })
    }

    /// The next whole tick; `None` at the end of the file.
    pub fn next_tick(&mut self) -> Result<Option<TickRecord>> {
        let mut tick = TickRecord::default();
        let mut images = HashMap::new();

        while let Some(record) = self.records.next()? {
            match record {
                Record::Channel { id, topic } => {
                    self.topics.insert(id, topic);
                }
                Record::Metadata { name, json } if name == OUTCOME_RECORD => {
                    self.outcome = Some(serde_json::from_value(json_of(&name, json)?)?);
                }
                Record::Message { channel, data } => {
                    let topic = self.topics.get(&channel).map_or("", String::as_str);
                    if let Some(camera) = topic.strip_prefix(topic::CAMERA) {
                        images.insert(camera.to_owned(), ros::Image::from_cdr(&data)?);
                    } else if topic == topic::TICK {
                        return self
                            .close(tick, images, ros::Tick::from_cdr(&data)?)
                            .map(Some);
                    } else {
                        self.add(&mut tick, topic, &data)?;
                    }
                }
                Record::Metadata { .. } => {}
            }
        }
        Ok(None)
    }

    fn add(&self, tick: &mut TickRecord, topic: &str, data: &[u8]) -> Result<()> {
        let (joints, response) = (&mut tick.observation.joints, &mut tick.response);
        match topic {
            topic::JOINT_STATES => joints.measured = JointState::from_cdr(data)?.position,
            topic::JOINT_SETPOINTS => joints.commanded = JointState::from_cdr(data)?.position,
            topic::ACTION => response.proposed = Some(JointState::from_cdr(data)?.position),
            topic::JOINT_COMMANDS => {
                response.sent = JointTrajectory::from_cdr(data)?.into_actions()
            }
            topic::MEMORY => response.memory = Some(ros::Memory::from_cdr(data)?.values),
            // Values that were not finite are null here, and the tick is whole all the same.
            topic::ACTIVITY => {
                response.activity = serde_json::from_str(&ros::Text::from_cdr(data)?.data).ok()
            }
            topic::EVENTS => {
                let event: serde_json::Value = ros::Text::from_cdr(data)?.data.parse()?;
                if event["event"] == CONSOLIDATION_EVENT {
                    response.consolidations.push(serde_json::from_value(event)?);
                } else {
                    response.events.push(event);
                }
            }
            topic::PLAN => {
                let plan = ros::Plan::from_cdr(data)?;
                tick.times.plan = f64::from(plan.plan_ms) / 1e3;
                let actions = plan.actions.chunks(plan.joint_names.len().max(1));
                response.arrived = Some(Chunk {
                    episode: self.header.episode,
                    tick: plan.planned_at_tick,
                    actions: actions.map(<[f64]>::to_vec).collect(),
                });
            }
            _ => {}
        }
        Ok(())
    }

    fn close(
        &self,
        mut tick: TickRecord,
        mut images: HashMap<String, ros::Image>,
        closing: ros::Tick,
    ) -> Result<TickRecord> {
        let number = closing.tick;
        let joints = &tick.observation.joints;
        for joints in [joints.measured.len(), joints.commanded.len()] {
            ensure!(
                joints == self.header.joints.len(),
                "tick {number} has {joints} joint states"
            );
        }

        let (width, response) = (self.header.action_names.len(), &tick.response);
        let planned = response.arrived.iter().flat_map(|chunk| &chunk.actions);
        let mut actions = response
            .proposed
            .iter()
            .chain(&response.sent)
            .chain(planned);
        ensure!(
            actions.all(|action| action.len() == width),
            "tick {number} has an action that is not for {width} joints"
        );

        let (frames, cameras) = (closing.reused_frames.len(), self.header.cameras.len());
        ensure!(
            frames == cameras,
            "tick {number} has {frames} frames for {cameras} cameras"
        );

        for (camera, reused) in self.header.cameras.iter().zip(closing.reused_frames) {
            let image = (images.remove(&camera.name))
                .filter(|image| image.data.len() == camera.prepared_len())
                .with_context(|| format!("tick {number} has no whole `{}` image", camera.name))?;
            tick.observation.pictures.push(Picture {
                captured: Stamp(image.header.stamp.nanos()),
                reused,
                rgb: image.data,
                with_depth: None,
            });
        }

        tick.tick = number;
        tick.observation.instant = Stamp(closing.header.stamp.nanos());
        tick.observation.joints.limited = closing.limited;
        tick.response.plan_late_by = closing.plan_late_by;
        tick.response.features = closing.features;
        tick.command_dropped = closing.command_dropped;
        tick.times.lateness = f64::from(closing.lateness_ms) / 1e3;
        tick.times.tick = f64::from(closing.tick_ms) / 1e3;
        Ok(tick)
    }
}
