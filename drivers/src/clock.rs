//! The one clock of Tactus: monotonic, and offset once so that stamps read as Unix time.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use rustix::io::Errno;
use rustix::thread::clock_nanosleep_absolute;
use rustix::time::{ClockId, Timespec, clock_gettime};
use serde::{Deserialize, Serialize};

const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// An instant in nanoseconds. Setting the wall clock never moves it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp(pub i64);

impl Stamp {
    pub fn plus(self, seconds: f64) -> Self {
        Self(self.0.saturating_add((seconds * 1e9).round() as i64))
    }

    /// Seconds from `earlier` to this instant; negative if that is in fact later.
    pub fn since(self, earlier: Self) -> f64 {
        self.0.saturating_sub(earlier.0) as f64 / 1e9
    }
}

static UNIX_OFFSET: LazyLock<i64> = LazyLock::new(|| {
    let unix = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    unix.as_nanos() as i64 - monotonic()
});

fn monotonic() -> i64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec * NANOS_PER_SECOND + time.tv_nsec
}

pub fn now() -> Stamp {
    Stamp(*UNIX_OFFSET + monotonic())
}

/// The time left before `deadline`; zero once it has passed.
pub fn until(deadline: Stamp) -> Duration {
    Duration::from_secs_f64(deadline.since(now()).max(0.0))
}

pub fn sleep_until(deadline: Stamp) {
    let wake = Duration::from_nanos(deadline.0.saturating_sub(*UNIX_OFFSET).max(0) as u64);
    let wake = Timespec::try_from(wake).expect("nanoseconds in an i64 are few enough seconds");
    while clock_nanosleep_absolute(ClockId::Monotonic, &wake) == Err(Errno::INTR) {}
}
