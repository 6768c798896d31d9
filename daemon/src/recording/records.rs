//! The MCAP container: finds records, and unpacks chunks.
//!
//! The `mcap` crate allocates whatever a length in the file says. So it is asked only to find the
//! records and to unpack them, and the few fields that matter are read here.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use mcap::records::op;
use mcap::sans_io::{LinearReadEvent, LinearReader, LinearReaderOptions};

use super::JSON_KEY;

pub(super) const MAX_RECORD_BYTES: usize = 1 << 30;

/// A long record is read in pieces, so that its buffer grows only as far as the file goes.
const READ_BYTES: usize = 1 << 16;

/// At best, zstd packs a block of 128 KiB into 4 bytes.
const MAX_PACKING_RATIO: u64 = 1 << 15;

/// A record's opcode and length.
pub(super) const PREFIX_BYTES: usize = 9;

/// The kinds of MCAP record that an episode is read from.
pub(super) enum Record {
    Channel { id: u16, topic: String },
    Message { channel: u16, data: Vec<u8> },
    Metadata { name: String, json: Option<String> },
}

/// The fields of a record that have not been read yet.
pub(super) struct Fields<'a>(pub &'a [u8]);

pub(super) struct Records {
    file: BufReader<File>,
    parser: LinearReader,
    /// What is left of the last chunk.
    unpacked: VecDeque<Record>,
    /// Where in the file that chunk begins and ends.
    extent: [u64; 2],
}

impl<'a> Fields<'a> {
    pub(super) fn bytes(&mut self, length: usize) -> Result<&'a [u8]> {
        (self.0.split_off(..length)).context("a field is longer than its record")
    }

    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.bytes(N)?.try_into()?)
    }

    /// Bytes that follow their length.
    pub(super) fn sized(&mut self) -> Result<&'a [u8]> {
        let length = u32::from_le_bytes(self.array()?);
        self.bytes(length as usize)
    }

    pub(super) fn text(&mut self) -> Result<&'a str> {
        Ok(str::from_utf8(self.sized()?)?)
    }
}

impl Record {
    /// `None` for any other kind.
    pub(super) fn parse(opcode: u8, body: &[u8]) -> Result<Option<Self>> {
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
    /// `offset` is 0, or that of a record outside the chunks.
    pub(super) fn open(path: &Path, offset: u64) -> Result<Self> {
        let options = LinearReaderOptions::default()
            .with_skip_start_magic(offset > 0)
            .with_emit_chunks(true)
            .with_record_length_limit(MAX_RECORD_BYTES);
        let mut file =
            File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        if offset > 0 {
            file.seek(SeekFrom::Start(offset))?;
        }
        Ok(Self {
            file: BufReader::new(file),
            parser: LinearReader::new_with_options(options),
            unpacked: VecDeque::new(),
            extent: [offset.max(mcap::MAGIC.len() as u64); 2],
        })
    }

    /// An offset to open the file at, from which the next record will be found.
    pub(super) fn place(&self) -> u64 {
        self.extent[usize::from(self.unpacked.is_empty())]
    }

    pub(super) fn next(&mut self) -> Result<Option<Record>> {
        let parse = |opcode, body: &[u8]| {
            let records = match opcode {
                op::CHUNK => unpack(body)?,
                _ => Record::parse(opcode, body)?.into_iter().collect(),
            };
            Ok((records, PREFIX_BYTES + body.len()))
        };
        while self.unpacked.is_empty()
            && let Some((records, length)) = next_record(&mut self.parser, &mut self.file, parse)?
        {
            self.unpacked = records;
            self.extent = [self.extent[1], self.extent[1] + length as u64];
        }
        Ok(self.unpacked.pop_front())
    }
}
