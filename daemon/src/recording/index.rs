//! Finds a recording's metadata and attachments without reading its ticks.

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use mcap::MAGIC;
use mcap::records::op;

use super::records::{Fields, PREFIX_BYTES, Record};

const FOOTER_BYTES: usize = PREFIX_BYTES + 20 + MAGIC.len();
/// Of a record's body, this much holds the name of any of ours.
const NAME_WITHIN_BYTES: u64 = 128;
const MAX_BODY_BYTES: u64 = 16 << 20;

pub(super) struct Index {
    file: File,
    /// Each record's name and offset.
    pub entries: Vec<(String, u64)>,
}

fn split([opcode, length @ ..]: [u8; PREFIX_BYTES]) -> (u8, u64) {
    (opcode, u64::from_le_bytes(length))
}

/// `None` for a file that was not finished.
fn summary_start(file: &File) -> Option<u64> {
    let mut footer = [0; FOOTER_BYTES];
    let offset = file
        .metadata()
        .ok()?
        .len()
        .checked_sub(FOOTER_BYTES as u64)?;
    file.read_exact_at(&mut footer, offset).ok()?;

    let start = u64::from_le_bytes(*footer[PREFIX_BYTES..].first_chunk()?);
    (footer[0] == op::FOOTER && footer.ends_with(MAGIC) && start > 0).then_some(start)
}

/// Whether it has the end that a recording gets when it is closed.
pub fn is_finished(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| summary_start(&file).is_some())
}

fn entry(opcode: u8, body: &[u8], own_offset: u64) -> Result<(String, u64)> {
    let mut fields = Fields(body);
    let (offset, before_name) = match opcode {
        op::METADATA => (own_offset, 0),
        op::ATTACHMENT => (own_offset, 16),
        op::METADATA_INDEX => (u64::from_le_bytes(fields.array()?), 8),
        _ => (u64::from_le_bytes(fields.array()?), 32),
    };
    fields.bytes(before_name)?;
    Ok((fields.text()?.into(), offset))
}

/// Steps from record to record, until one cannot be read.
fn walk(file: &File, mut offset: u64, entries: &mut Vec<(String, u64)>) -> Result<()> {
    let mut file = BufReader::new(file);
    file.seek(SeekFrom::Start(offset))?;
    loop {
        let (mut prefix, mut body) = ([0; PREFIX_BYTES], Vec::new());
        file.read_exact(&mut prefix)?;
        let (opcode, length) = split(prefix);
        match opcode {
            0 | op::FOOTER => return Ok(()),
            op::METADATA | op::ATTACHMENT | op::METADATA_INDEX | op::ATTACHMENT_INDEX => {
                (&mut file)
                    .take(length.min(NAME_WITHIN_BYTES))
                    .read_to_end(&mut body)?;
                entries.extend(entry(opcode, &body, offset).ok());
            }
            _ => {}
        }
        file.seek_relative(u32::try_from(length - body.len() as u64)?.into())?;
        offset += PREFIX_BYTES as u64 + length;
    }
}

impl Index {
    /// From the summary at the file's end, or else from stepping over its chunks.
    pub fn read(path: &Path) -> Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let (start, mut entries) = (summary_start(&file), Vec::new());
        walk(&file, start.unwrap_or(MAGIC.len() as u64), &mut entries).ok();
        Ok(Self { file, entries })
    }

    pub fn find(&self, wanted: &str) -> Option<u64> {
        (self.entries.iter()).find_map(|(name, offset)| (name == wanted).then_some(*offset))
    }

    fn body(&self, wanted: u8, offset: u64) -> Option<Vec<u8>> {
        let mut prefix = [0; PREFIX_BYTES];
        self.file.read_exact_at(&mut prefix, offset).ok()?;
        let (opcode, length) = split(prefix);

        let mut body =
            (opcode == wanted && length <= MAX_BODY_BYTES).then(|| vec![0; length as usize])?;
        self.file
            .read_exact_at(&mut body, offset + PREFIX_BYTES as u64)
            .ok()?;
        Some(body)
    }

    pub fn json(&self, offset: u64) -> Option<String> {
        match Record::parse(op::METADATA, &self.body(op::METADATA, offset)?) {
            Ok(Some(Record::Metadata { json, .. })) => json,
            _ => None,
        }
    }

    pub fn attachment(&self, offset: u64) -> Result<Vec<u8>> {
        let body = self
            .body(op::ATTACHMENT, offset)
            .context("no attachment is there")?;
        let (content, checksum) = body.split_last_chunk().context("the attachment is empty")?;
        ensure!(
            crc32fast::hash(content) == u32::from_le_bytes(*checksum),
            "the attachment is damaged"
        );

        let mut fields = Fields(content);
        let _times_name_type_and_size = (
            fields.bytes(16)?,
            fields.sized()?,
            fields.sized()?,
            fields.bytes(8)?,
        );
        Ok(fields.0.into())
    }
}
