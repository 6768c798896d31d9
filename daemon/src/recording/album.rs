//! Any tick of a recording at the cost of a chunk or two, once the file has been read through.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::{Flaw, Header, Playback, Reader, TickRecord};

pub struct Album {
    pub path: PathBuf,
    pub header: Header,
    pub flaw: Option<Flaw>,
    topics: HashMap<u16, String>,
    /// By tick.
    places: Vec<u64>,
}

impl Album {
    /// `visit` sees each tick, and may end the reading with an error.
    pub fn read(
        mut playback: Playback,
        mut visit: impl FnMut(&Header, &TickRecord) -> Result<()>,
    ) -> Result<Self> {
        let mut places = Vec::new();
        loop {
            let place = playback.reader.records.place();
            let Some(tick) = playback.next() else {
                return Ok(Self {
                    flaw: playback.flaw().cloned(),
                    path: playback.path,
                    header: playback.reader.header,
                    topics: playback.reader.topics,
                    places,
                });
            };
            visit(playback.header(), &tick)?;
            places.push(place);
        }
    }

    pub fn tick(&self, tick: u32) -> Result<TickRecord> {
        let place = self
            .places
            .get(tick as usize)
            .with_context(|| format!("there is no tick {tick}"))?;
        let mut reader = Reader::at(&self.path, *place, &self.header, self.topics.clone())?;

        // The chunk may begin with the rest of an earlier tick.
        let mut found = reader.next_tick().or_else(|_| reader.next_tick())?;
        while found.as_ref().is_some_and(|found| found.tick < tick) {
            found = reader.next_tick()?;
        }
        found
            .filter(|found| found.tick == tick)
            .context("the file has changed")
    }
}
