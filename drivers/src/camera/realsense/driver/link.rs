//! Runs each connection to a camera on a thread of its own, because any call into librealsense
//! can hang. The caller only ever waits on a channel, and for a bounded time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::Failure;
use super::source::Source;
use super::stream::{FIRST_FRAME_WITHIN, SILENCE, Stream};
use crate::arm::DeviceError;
use crate::camera::{Camera, Frame};

/// A little over the stream's own limit, so that its more exact error comes first.
const ANSWER_WITHIN: Duration = SILENCE.saturating_add(Duration::from_millis(200));
/// Looking for a camera talks to the others too, so it is not done flat out.
const RETRY_AFTER: Duration = Duration::from_millis(500);
/// A thread that has said nothing for this long is stuck, and another takes over.
const STUCK_AFTER: Duration = Duration::from_secs(10);
const MOST_STUCK_THREADS: usize = 8;
/// A healthy close takes up to 2 s, as librealsense waits out its watch for new devices.
const CLOSE_WITHIN: Duration = Duration::from_secs(3);
/// Frames that may wait for the caller. They are already stamped, so waiting only ages them.
const BACKLOG_FRAMES: usize = 4;

type Report = Result<Frame, Failure>;

pub struct Link {
    source: Arc<Source>,
    connection: Connection,
    /// What `open` received.
    first: Option<Report>,
    /// The failure since the last frame. It is repeated while the next attempt is under way.
    cause: Option<DeviceError>,
    stuck: Vec<JoinHandle<()>>,
}

impl Link {
    pub fn open(source: Source) -> Result<Self, DeviceError> {
        let source = Arc::new(source);
        let mut link = Self {
            connection: Connection::start(&source)?,
            source,
            first: None,
            cause: None,
            stuck: Vec::new(),
        };

        match link.connection.receive(Instant::now() + FIRST_FRAME_WITHIN) {
            Ok(Err(mistake @ Failure::Mistake(_))) => return Err(mistake.of(&link.source.name)),
            first => link.first = first.ok(),
        }
        Ok(link)
    }

    fn reconnect(&mut self) -> Result<(), DeviceError> {
        self.stuck.retain(|thread| !thread.is_finished());
        if self.stuck.len() >= MOST_STUCK_THREADS {
            return Err(self.outage("librealsense hangs every time; replug it and restart tactus"));
        }

        let old = std::mem::replace(&mut self.connection, Connection::start(&self.source)?);
        old.stop.store(true, Ordering::Relaxed);
        self.stuck.extend(old.thread);
        Ok(())
    }

    fn outage(&self, cause: &str) -> DeviceError {
        Failure::Outage(cause.into()).of(&self.source.name)
    }

    fn next_report(&mut self) -> Result<Report, DeviceError> {
        let deadline = Instant::now() + ANSWER_WITHIN;
        loop {
            match self.connection.receive(deadline) {
                Ok(report) => return Ok(report),
                Err(RecvTimeoutError::Disconnected) => {
                    thread::sleep(RETRY_AFTER.saturating_sub(self.connection.heard.elapsed()));
                    self.reconnect()?;
                }
                Err(RecvTimeoutError::Timeout) => {
                    if self.connection.heard.elapsed() > STUCK_AFTER {
                        self.cause = None;
                        self.reconnect()?;
                    }
                    let silent = || self.outage("it does not answer; if this lasts, replug it");
                    return Err(self.cause.clone().unwrap_or_else(silent));
                }
            }
        }
    }
}

impl Camera for Link {
    fn next_frame(&mut self) -> Result<Frame, DeviceError> {
        let report = match self.first.take() {
            Some(first) => first,
            None => self.next_report()?,
        };
        let outcome = report.map_err(|failure| failure.of(&self.source.name));
        self.cause = outcome.as_ref().err().cloned();
        outcome
    }
}

impl Drop for Link {
    /// Frees the camera for its next user, unless librealsense hangs.
    fn drop(&mut self) {
        self.connection.stop.store(true, Ordering::Relaxed);
        let deadline = Instant::now() + CLOSE_WITHIN;
        while self.connection.receive(deadline).is_ok() {}
    }
}

/// A thread that reports frames, then at most one failure, and ends.
struct Connection {
    reports: Receiver<Report>,
    stop: Arc<AtomicBool>,
    /// `None` once it has ended.
    thread: Option<JoinHandle<()>>,
    heard: Instant,
}

impl Connection {
    fn start(source: &Arc<Source>) -> Result<Self, DeviceError> {
        let (sender, reports) = sync_channel(BACKLOG_FRAMES);
        let stop = Arc::new(AtomicBool::new(false));
        let (source, stopped) = (source.clone(), stop.clone());

        let thread = thread::Builder::new()
            .name("realsense".into())
            .spawn(move || relay(&source, &sender, &stopped))
            .map_err(|error| {
                DeviceError::new(format!(
                    "cannot start a camera thread ({error}); raise the limit on tasks or memory"
                ))
            })?;

        Ok(Self {
            reports,
            stop,
            thread: Some(thread),
            heard: Instant::now(),
        })
    }

    fn receive(&mut self, deadline: Instant) -> Result<Report, RecvTimeoutError> {
        let left = deadline.saturating_duration_since(Instant::now());
        let received = self.reports.recv_timeout(left);
        match received {
            Ok(_) => self.heard = Instant::now(),
            // The sender outlives all that the thread holds of librealsense, so this is brief.
            Err(RecvTimeoutError::Disconnected) => drop(self.thread.take().map(JoinHandle::join)),
            Err(RecvTimeoutError::Timeout) => {}
        }
        received
    }
}

fn relay(source: &Source, reports: &SyncSender<Report>, stop: &AtomicBool) {
    // Dropping a context takes up to 2 s, which must not delay a report.
    let mut context = None;
    let mut stream = match Stream::start(source, &mut context) {
        Ok(stream) => stream,
        Err(failure) => return drop(reports.send(Err(failure))),
    };

    while !stop.load(Ordering::Relaxed) {
        match stream.poll() {
            Ok(None) => {}
            Ok(Some(frame)) => drop(reports.try_send(Ok(frame))),
            // This goes out before the stream is dropped, which is where a dead camera hangs.
            Err(failure) => return drop(reports.send(Err(failure))),
        }
    }
}
