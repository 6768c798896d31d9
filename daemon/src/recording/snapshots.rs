//! Finds the snapshots of memory in a recording, and reads them and nothing else.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use crossbeam::channel::{Receiver, bounded};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::index::Index;
use super::{BOOKMARK, Header, Playback, Reader};

/// All of an episode of 4,800 steps.
const READ_AHEAD: usize = 32;

pub struct Snapshot<T> {
    /// Of a cache, only the rows since the snapshot before.
    pub memory: Vec<f32>,
    pub bookmark: T,
    /// The ticks after it.
    pub rest: Playback,
}

#[derive(Deserialize)]
struct Attached<T> {
    channels: HashMap<u16, String>,
    bookmark: T,
}

fn tick_of(name: &str) -> Option<u32> {
    let [prefix, suffix] = BOOKMARK;
    name.strip_prefix(prefix)?
        .strip_suffix(suffix)?
        .parse()
        .ok()
}

fn read<T: DeserializeOwned>(
    (path, header, index): (&Path, &Header, &Index),
    tick: u32,
    offset: u64,
) -> Option<Snapshot<T>> {
    let attached: Attached<T> = serde_json::from_slice(&index.attachment(offset).ok()?).ok()?;
    let reader = Reader::at(path, offset, header, attached.channels).ok()?;
    let mut rest = Playback::at(path, reader, tick);
    Some(Snapshot {
        memory: rest.next()?.response.memory?,
        bookmark: attached.bookmark,
        rest,
    })
}

/// Those before a tick, in order, up to the first that is not whole. Another thread reads them, so
/// the caller can load the bundle meanwhile.
pub fn snapshots<T: DeserializeOwned + Send + 'static>(
    playback: &Playback,
    before: u32,
) -> Result<Receiver<Snapshot<T>>> {
    let (path, header) = (playback.path.clone(), playback.header().clone());
    let (index, (found, snapshots)) = (Index::read(&path)?, bounded(READ_AHEAD));
    std::thread::spawn(move || {
        (index.entries.iter())
            .filter_map(|(name, offset)| Some((tick_of(name)?, *offset)))
            .filter(|(tick, _)| *tick < before)
            .map_while(|(tick, offset)| read((&path, &header, &index), tick, offset))
            .try_for_each(|snapshot| found.send(snapshot).ok())
    });
    Ok(snapshots)
}
