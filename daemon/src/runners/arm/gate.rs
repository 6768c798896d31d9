//! The switch between commands and servos. Any thread can close it, without waiting.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use crossbeam::atomic::AtomicCell;
use tactus_drivers::clock::{self, Stamp};

const CLOSED: u64 = 0;

#[derive(Debug, Default)]
pub struct Gate {
    /// The sequence number of the first command of the running motion. Sequences only rise, so
    /// nothing from before a stop can pass after it.
    first_sequence: AtomicU64,
    stops: AtomicU64,
    stopped_at: AtomicCell<Stamp>,
    recoveries: AtomicU64,
}

impl Gate {
    /// An operator's stop: closes the gate, and cancels any start that is still on its way.
    pub fn stop(&self) {
        self.stopped_at.store(clock::now());
        self.stops.fetch_add(1, SeqCst);
        self.close();
    }

    pub fn close(&self) {
        self.first_sequence.store(CLOSED, SeqCst);
    }

    pub fn stops(&self) -> u64 {
        self.stops.load(SeqCst)
    }

    pub fn seconds_since_stop(&self) -> Option<f64> {
        (self.stops() > 0).then(|| clock::now().since(self.stopped_at.load()))
    }

    /// Opens for commands from `first_sequence` (1 or more) on, unless a stop has come since the
    /// caller read `stops`. Send no command before this returns true.
    pub fn open(&self, first_sequence: u64, stops: u64) -> bool {
        self.first_sequence.store(first_sequence, SeqCst);
        let overtaken = self.stops() != stops;
        if overtaken {
            self.close();
        }
        !overtaken
    }

    /// The first sequence number that may pass; `None` while closed.
    pub fn opening(&self) -> Option<u64> {
        Some(self.first_sequence.load(SeqCst)).filter(|&first| first != CLOSED)
    }

    pub fn request_recovery(&self) {
        self.recoveries.fetch_add(1, SeqCst);
    }

    pub fn recoveries(&self) -> u64 {
        self.recoveries.load(SeqCst)
    }
}
