//! When the operator who answers for the running motion was last heard.

use std::sync::atomic::{AtomicU64, Ordering};

use crossbeam::atomic::AtomicCell;
use tactus_drivers::clock::Stamp;

#[derive(Default)]
pub struct Heartbeats {
    id: AtomicU64,
    heard_at: AtomicCell<Stamp>,
}

impl Heartbeats {
    /// From now on, only beats with this id count.
    pub fn expect(&self, id: u64, now: Stamp) {
        self.id.store(id, Ordering::SeqCst);
        self.heard_at.store(now);
    }

    pub(super) fn hear(&self, payload: &[u8], now: Stamp) {
        if serde_json::from_slice(payload).ok() == Some(self.id.load(Ordering::SeqCst)) {
            self.heard_at.store(now);
        }
    }

    pub fn heard_at(&self) -> Stamp {
        self.heard_at.load()
    }
}
