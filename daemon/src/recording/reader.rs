//! Reads a recording tick by tick, in constant memory, up to its end or to where it is damaged.
//!
//! The `mcap` crate allocates whatever a length in the file says. So it is asked only to find the
//! records and to unpack them, and the few fields that matter are read here.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use mcap::records::op;
use mcap::sans_io::{LinearReadEvent, LinearReader, LinearReaderOptions};
use tactus_drivers::clock::Stamp;

use super::{CONSOLIDATION_EVENT, FORMAT, HEADER_RECORD, Header, JSON_KEY, OUTCOME_RECORD, topic};
use super::{Observation, Picture, Response};
use crate::control::episode::Chunk;
use crate::messages::Outcome;
use crate::messages::ros::{self, JointState, JointTrajectory, Message};

const MAX_RECORD_BYTES: usize = 1 << 30;

/// A long record is read in pieces, so that its buffer grows only as far as the file goes.
const READ_BYTES: usize = 1 << 16;

/// At best, zstd packs a block of 128 KiB into 4 bytes.
const MAX_PACKING_RATIO: u64 = 1 << 15;

#[derive(Clone, Debug, Default)]
pub struct RecordedTick {
    pub tick: u32,
    pub observation: Observation,
    pub response: Response,
}

/// The kinds of MCAP record that an episode is read from.
enum Record {
    Channel { id: u16, topic: String },
    Message { channel: u16, data: Vec<u8> },
    Metadata { name: String, json: Option<String> },
}

/// The fields of a record that have not been read yet.
struct Fields<'a>(&'a [u8]);

struct Records {
    file: BufReader<File>,
    parser: LinearReader,
    /// What is left of the last chunk.
    unpacked: VecDeque<Record>,
}

pub struct Reader {
    pub header: Header,
    /// Known once the last tick has been read, if the episode was closed properly.
    pub outcome: Option<Outcome>,
    records: Records,
    topics: HashMap<u16, String>,
}

impl<'a> Fields<'a> {
    fn bytes(&mut self, length: usize) -> Result<&'a [u8]> {
        (self.0.split_off(..length)).context("a field is longer than its record")
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.bytes(N)?.try_into()?)
    }

    /// Bytes that follow their length.
    fn sized(&mut self) -> Result<&'a [u8]> {
        let length = u32::from_le_bytes(self.array()?);
        self.bytes(length as usize)
    }

    fn text(&mut self) -> Result<&'a str> {
        Ok(str::from_utf8(self.sized()?)?)
    }
}

impl Record {
    /// `None` for any other kind.
    fn parse(opcode: u8, body: &[u8]) -> Result<Option<Self>> {
        let mut fields = Fields(body);
        Ok(match opcode {
            op::CHANNEL => {
                let id = u16::from_le_bytes(fields.array()?);
                let _schema = fields.bytes(2)?;
                let topic = fields.text()?.into();
                Some(Self::Channel { id, topic })
            }
            op::MESSAGE => {
                let channel = u16::from_le_bytes(fields.array()?);
                let _sequence_and_times = fields.bytes(20)?;
                let data = fields.0.into();
                Some(Self::Message { channel, data })
            }
            op::METADATA => {
                let name = fields.text()?.into();
                let (mut map, mut json) = (Fields(fields.sized()?), None);
                while !map.0.is_empty() {
                    if let (JSON_KEY, value) = (map.text()?, map.text()?) {
                        json = Some(value.into());
                    }
                }
                Some(Self::Metadata { name, json })
            }
            _ => None,
        })
    }
}

/// Gives the next record's opcode and body to `parse`; `None` after the last.
fn next_record<T>(
    parser: &mut LinearReader,
    source: &mut impl Read,
    parse: impl FnOnce(u8, &[u8]) -> Result<T>,
) -> Result<Option<T>> {
    while let Some(event) = parser.next_event() {
        match event? {
            LinearReadEvent::ReadRequest(wanted) => {
                let read = source.read(parser.insert(wanted.min(READ_BYTES)))?;
                parser.notify_read(read);
            }
            LinearReadEvent::Record { opcode, data } => return parse(opcode, data).map(Some),
        }
    }
    Ok(None)
}

/// All of a chunk's records, or none: its checksum is known only after the last.
fn unpack(chunk: &[u8]) -> Result<VecDeque<Record>> {
    let mut fields = Fields(chunk);
    let _times = fields.bytes(16)?;
    let size = u64::from_le_bytes(fields.array()?);
    let (_checksum, _compression) = (fields.bytes(4)?, fields.sized()?);
    let packed = u64::from_le_bytes(fields.array()?);
    fields.bytes(packed.try_into()?)?;
    ensure!(
        size <= (packed * MAX_PACKING_RATIO).min(MAX_RECORD_BYTES as u64),
        "a chunk of {packed} bytes claims to hold {size}"
    );

    // The parser gets nothing after the chunk's data, or it would follow a record into that.
    let chunk = &chunk[..chunk.len() - fields.0.len()];
    let prefix = [&[op::CHUNK][..], &(chunk.len() as u64).to_le_bytes()].concat();
    let mut source = prefix.chain(chunk);
    let options = LinearReaderOptions::default()
        .with_skip_start_magic(true)
        .with_skip_end_magic(true)
        .with_validate_chunk_crcs(true)
        .with_record_length_limit(chunk.len().max(size as usize));
    let mut parser = LinearReader::new_with_options(options);

    // Only the words of an error are kept. An early end in here is not the file's being cut short.
    let mut records = VecDeque::new();
    while let Some(record) = next_record(&mut parser, &mut source, Record::parse)
        .map_err(|error| anyhow!("a chunk is damaged: {error}"))?
    {
        records.extend(record);
    }
    Ok(records)
}

impl Records {
    fn next(&mut self) -> Result<Option<Record>> {
        let parse = |opcode, body: &[u8]| match opcode {
            op::CHUNK => unpack(body),
            _ => Ok(Record::parse(opcode, body)?.into_iter().collect()),
        };
        while self.unpacked.is_empty()
            && let Some(records) = next_record(&mut self.parser, &mut self.file, parse)?
        {
            self.unpacked = records;
        }
        Ok(self.unpacked.pop_front())
    }

    fn header(&mut self) -> Result<Header> {
        while let Some(record) = self.next()? {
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
}

fn checked(header: Header) -> Result<Header> {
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
        let options = LinearReaderOptions::default()
            .with_emit_chunks(true)
            .with_record_length_limit(MAX_RECORD_BYTES);
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let mut records = Records {
            file: BufReader::new(file),
            parser: LinearReader::new_with_options(options),
            unpacked: VecDeque::new(),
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
        Ok(tick)
    }
}
