//! What the console has heard from the daemon. Every page reads from here at its own pace.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::body::Bytes;
use serde_json::{Value, json};

use crate::bus::{Client, Sight};
use crate::messages::Status;
use crate::trials::Bundles;

/// The status comes five times a second or more.
const LOST_AFTER: Duration = Duration::from_millis(700);
const TICKS_KEPT: usize = 20_000;
const TICKS_AT_ONCE: usize = 300;

#[derive(Default)]
pub(super) struct Heard {
    /// `None` until a daemon has answered. One that fell silent is kept, for a stop.
    pub client: Option<Client>,
    /// Why no daemon answered the last attempt.
    pub trouble: Option<String>,
    pub status: Option<(Status, Instant)>,
    /// Of the running or last episode, as JSON, each with its number among all that came.
    ticks: VecDeque<(u64, Arc<str>)>,
    /// By name: its number, and the name, a line break and the picture.
    pictures: BTreeMap<String, (u64, Bytes)>,
    count: u64,
    /// The boot and the number of the episode that `ticks` are of.
    episode: (String, u64),
    /// When a page last asked for pictures.
    pub pictures_wanted: Option<Instant>,
    pub plan: Value,
    pub bundles: Bundles,
}

#[derive(Default)]
pub(super) struct Hub(Mutex<Heard>);

/// The numbers of the last tick and picture that a page was sent.
#[derive(Default)]
pub(super) struct Cursor {
    tick: u64,
    picture: Option<u64>,
}

impl Heard {
    pub fn live_status(&self) -> Option<&Status> {
        (self.status.as_ref())
            .filter(|(_, at)| at.elapsed() < LOST_AFTER)
            .map(|(status, _)| status)
    }

    fn turn_to(&mut self, boot: &str, episode: u64) {
        if self.episode.0 != boot || self.episode.1 < episode {
            self.episode = (boot.into(), episode);
            self.ticks.clear();
        }
    }
}

impl Hub {
    pub fn heard(&self) -> MutexGuard<'_, Heard> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn client(&self) -> Result<Client> {
        self.heard()
            .client
            .clone()
            .context("no daemon is connected")
    }

    pub fn see(&self, sight: Sight) {
        let mut heard = self.heard();
        heard.count += 1;
        let number = heard.count;
        match sight {
            Sight::Status(status) => {
                heard.turn_to(&status.boot, status.episode);
                heard.status = Some((*status, Instant::now()));
            }
            Sight::Tick(tick) => {
                let (boot, episode) = (
                    heard.episode.0.clone(),
                    tick["episode"].as_u64().unwrap_or(0),
                );
                heard.turn_to(&boot, episode);
                if heard.ticks.len() == TICKS_KEPT {
                    heard.ticks.pop_front();
                }
                if episode == heard.episode.1 {
                    heard.ticks.push_back((number, tick.to_string().into()));
                }
            }
            Sight::Picture(name, picture) => {
                let message = [name.as_bytes(), b"\n", &picture].concat();
                heard.pictures.insert(name, (number, message.into()));
            }
        }
    }

    /// Those that came since the last call, and so are fresh.
    pub fn new_pictures(&self, cursor: &mut Cursor, wanted: bool) -> Vec<Bytes> {
        let mut heard = self.heard();
        let seen = cursor.picture.replace(heard.count).filter(|_| wanted);
        if wanted {
            heard.pictures_wanted = Some(Instant::now());
        }
        let new = heard
            .pictures
            .values()
            .filter(|(number, _)| seen.is_some_and(|seen| *number > seen));
        new.map(|(_, message)| message.clone()).collect()
    }

    /// JSON. The status is null unless it is fresh.
    pub fn news(&self, cursor: &mut Cursor, may_drive: bool) -> String {
        let heard = self.heard();
        let first = heard
            .ticks
            .partition_point(|(number, _)| *number <= cursor.tick);
        let ticks: Vec<_> = heard
            .ticks
            .range(first..)
            .take(TICKS_AT_ONCE)
            .cloned()
            .collect();
        let news = json!({
            "status": heard.live_status(),
            "trouble": heard.trouble,
            "episode": heard.episode,
            "plan": heard.plan,
            "may_drive": may_drive,
        });
        drop(heard);

        cursor.tick = ticks.last().map_or(cursor.tick, |(number, _)| *number);
        let ticks: Vec<_> = ticks.iter().map(|(_, tick)| &**tick).collect();
        format!(r#"{{"news":{news},"ticks":[{}]}}"#, ticks.join(","))
    }
}
