//! An episode's ticks in unbroken order. It ends at a gap or at damage, and says so.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use mcap::McapError;

use super::index::is_finished;
use super::{Header, Reader, TickRecord};
use crate::messages::Outcome;

/// Why a recording cannot be followed to the episode's end, with the first tick that it lacks.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Flaw {
    #[error("the file is cut short before tick {0}")]
    CutShort(u32),
    #[error("tick {0} is missing, and memory cannot cross a gap")]
    Gap(u32),
    #[error("the file is corrupt at tick {0}: {1}")]
    Corrupt(u32, String),
}

impl Flaw {
    /// A kill only cuts a file short.
    pub fn is_damage(&self) -> bool {
        !matches!(self, Self::CutShort(_))
    }
}

pub struct Playback {
    pub path: PathBuf,
    pub(super) reader: Reader,
    next: u32,
    /// Once there are no more ticks.
    end: Option<Result<(), Flaw>>,
}

impl Playback {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self::at(path, Reader::open(path)?, 0))
    }

    /// `reader` stands just before this tick.
    pub(super) fn at(path: &Path, reader: Reader, tick: u32) -> Self {
        Self {
            path: path.into(),
            reader,
            next: tick,
            end: None,
        }
    }

    pub fn header(&self) -> &Header {
        &self.reader.header
    }

    /// How many have passed, which is the number of the next.
    pub fn ticks(&self) -> u32 {
        self.next
    }

    /// Known after the last tick.
    pub fn outcome(&self) -> Option<&Outcome> {
        self.reader.outcome.as_ref()
    }

    pub fn flaw(&self) -> Option<&Flaw> {
        self.end.as_ref()?.as_ref().err()
    }

    /// Says why not, if fewer than so many ticks have passed.
    pub fn check_reached(&self, ticks: u32) -> Result<()> {
        let shortage = (self.flaw()).map_or(
            format!("the episode has {} ticks, from 0", self.next),
            Flaw::to_string,
        );
        ensure!(
            self.next >= ticks,
            "there is no tick {}: {shortage}",
            ticks - 1
        );
        Ok(())
    }
}

impl Iterator for Playback {
    type Item = TickRecord;

    fn next(&mut self) -> Option<TickRecord> {
        if self.end.is_some() {
            return None;
        }
        let next = self.next;
        let ends_early = || match is_finished(&self.path) {
            true => Flaw::Corrupt(next, "it was closed, but its records end early".into()),
            false => Flaw::CutShort(next),
        };
        self.end = Some(match (self.reader.next_tick(), &self.reader.outcome) {
            (Ok(Some(tick)), _) if tick.tick == next => {
                self.next += 1;
                return Some(tick);
            }
            (Ok(None), Some(outcome)) if outcome.ticks == next => Ok(()),
            (Ok(None), None) => Err(ends_early()),
            (Ok(_), _) => Err(Flaw::Gap(next)),
            (Err(error), _) => Err(match error.downcast_ref() {
                Some(McapError::UnexpectedEof) => ends_early(),
                _ => Flaw::Corrupt(next, error.to_string()),
            }),
        });
        None
    }
}
