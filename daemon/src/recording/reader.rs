//! Reads a recording tick by tick, in constant memory, up to its end or to where it is damaged.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use mcap::records::{Metadata, Record};
use mcap::sans_io::{LinearReadEvent, LinearReader, LinearReaderOptions};
use tactus_drivers::clock::Stamp;

use super::{CONSOLIDATION_EVENT, FORMAT, HEADER_RECORD, Header, JSON_KEY, OUTCOME_RECORD, topic};
use super::{Observation, Picture, Response};
use crate::control::episode::Chunk;
use crate::messages::Outcome;
use crate::messages::ros::{self, JointState, JointTrajectory, Message};

const MAX_RECORD_BYTES: usize = 1 << 30;

#[derive(Clone, Debug, Default)]
pub struct RecordedTick {
    pub tick: u32,
    pub observation: Observation,
    pub response: Response,
}

struct Records {
    file: BufReader<File>,
    parser: LinearReader,
}

pub struct Reader {
    pub header: Header,
    /// Known once the last tick has been read, if the episode was closed properly.
    pub outcome: Option<Outcome>,
    records: Records,
    topics: HashMap<u16, String>,
}

impl Records {
    fn next(&mut self) -> Result<Option<Record<'static>>> {
        while let Some(event) = self.parser.next_event() {
            match event? {
                LinearReadEvent::ReadRequest(wanted) => {
                    let read = self.file.read(self.parser.insert(wanted))?;
                    self.parser.notify_read(read);
                }
                LinearReadEvent::Record { opcode, data } => {
                    return Ok(Some(mcap::parse_record(opcode, data)?.into_owned()));
                }
            }
        }
        Ok(None)
    }

    fn header(&mut self) -> Result<Header> {
        while let Some(record) = self.next()? {
            if let Record::Metadata(record) = record
                && record.name == HEADER_RECORD
            {
                let header = json_of(&record)?;
                ensure!(
                    header["format"] == FORMAT,
                    "this Tactus reads format {FORMAT}, not {}; upgrade Tactus",
                    header["format"]
                );
                return Ok(serde_json::from_value(header)?);
            }
        }
        bail!("it has no `{HEADER_RECORD}` record")
    }
}

fn json_of(record: &Metadata) -> Result<serde_json::Value> {
    let text = record.metadata.get(JSON_KEY);
    Ok(serde_json::from_str(
        text.with_context(|| format!("`{}` is empty", record.name))?,
    )?)
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        let options = LinearReaderOptions::default()
            .with_prevalidate_chunk_crcs(true)
            .with_record_length_limit(MAX_RECORD_BYTES);
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let mut records = Records {
            file: BufReader::new(file),
            parser: LinearReader::new_with_options(options),
        };

        let header = records.header().with_context(|| {
            format!("cannot read {} as one episode's .mcap file", path.display())
        })?;
        Ok(Self {
            header,
            outcome: None,
            records,
            topics: HashMap::new(),
        })
    }

    /// The next whole tick; `None` at the end of the file.
    pub fn next_tick(&mut self) -> Result<Option<RecordedTick>> {
        let mut tick = RecordedTick::default();
        let mut images = HashMap::new();

        while let Some(record) = self.records.next()? {
            match record {
                Record::Channel(channel) => {
                    self.topics.insert(channel.id, channel.topic);
                }
                Record::Metadata(record) if record.name == OUTCOME_RECORD => {
                    self.outcome = Some(serde_json::from_value(json_of(&record)?)?);
                }
                Record::Message { header, data } => {
                    let topic = self
                        .topics
                        .get(&header.channel_id)
                        .map_or("", String::as_str);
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
                _ => {}
            }
        }
        Ok(None)
    }

    fn add(&self, tick: &mut RecordedTick, topic: &str, data: &[u8]) -> Result<()> {
        let (joints, response) = (&mut tick.observation.joints, &mut tick.response);
        match topic {
            topic::JOINT_STATES => joints.measured = JointState::from_cdr(data)?.position,
            topic::JOINT_SETPOINTS => joints.commanded = JointState::from_cdr(data)?.position,
            topic::ACTION => response.proposed = Some(JointState::from_cdr(data)?.position),
            topic::JOINT_COMMANDS => {
                response.sent = JointTrajectory::from_cdr(data)?.into_actions()
            }
            topic::MEMORY => response.memory = Some(ros::Memory::from_cdr(data)?.values),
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
        mut tick: RecordedTick,
        mut images: HashMap<String, ros::Image>,
        closing: ros::Tick,
    ) -> Result<RecordedTick> {
        let number = closing.tick;
        let joints = &tick.observation.joints;
        for joints in [joints.measured.len(), joints.commanded.len()] {
            ensure!(
                joints == self.header.joints.len(),
                "tick {number} has {joints} joint states"
            );
        }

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
        Ok(tick)
    }
}
