//! The recorder's thread. The tick thread hands it records and never waits for it.

use std::path::PathBuf;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crossbeam::channel::{Receiver, RecvTimeoutError, Sender, bounded};

use super::{Audience, Header, Session, Space, TickRecord, Writer};
use crate::config::{Config, Stall};
use crate::control::End;
use crate::messages::Outcome;
use crate::service::vitals;

/// Ticks that may wait for the disk. One more is declared as a gap, and ends the episode.
const BACKLOG_TICKS: usize = 256;
const BACKLOG_EPISODES: usize = 4;
const MEASURE_EVERY: Duration = Duration::from_secs(1);
/// Of those measurements, one in so many also counts what others have recorded or removed.
const COUNT_EVERY: u64 = 60;

/// Counts the episodes that have ended, less those whose files have been closed.
#[derive(Clone, Default)]
pub struct Written(Arc<AtomicI32>);

impl Written {
    fn is_behind(&self) -> bool {
        self.0.load(Ordering::SeqCst) > 0
    }

    /// Gives the files of the episodes that have ended a few seconds to be closed.
    pub fn wait(&self) {
        let began = Instant::now();
        while self.is_behind() && began.elapsed() < Duration::from_secs(3) {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

struct Job {
    path: PathBuf,
    header: Header,
    ticks: Receiver<TickRecord>,
    outcome: Receiver<Outcome>,
    audience: Audience,
    failure: Arc<OnceLock<String>>,
    written: Written,
}

pub struct Recorder {
    session: Session,
    pub space: Arc<Space>,
    pub written: Written,
    pub audience: Audience,
    jobs: Sender<Job>,
    errors: Receiver<String>,
    /// The newest episode's queue, to tell its length.
    waiting: Option<Receiver<TickRecord>>,
    newest: Option<PathBuf>,
    /// Episodes that went into the session's own folder.
    own: u64,
}

/// One episode on its way to the recorder.
pub struct Take {
    path: PathBuf,
    ticks: Sender<TickRecord>,
    outcome: Sender<Outcome>,
    failure: Arc<OnceLock<String>>,
    written: Written,
    lost_ticks: u32,
}

impl Job {
    fn write(&self, space: &Space, stall: Option<Stall>) -> Result<()> {
        let (mut writer, mut counted) = (Writer::create(&self.path, self.header.clone())?, 0);
        let mut count =
            |size: u64| space.add(size.saturating_sub(std::mem::replace(&mut counted, size)));

        for record in &self.ticks {
            vitals::checkpoint("recorder");
            std::thread::sleep(Stall::on(stall, record.tick));
            self.audience.offer(&self.header, &record);
            writer.write(record)?;
            count(writer.size()?);
        }
        writer.finish(&self.outcome.recv().context("the episode had no outcome")?)?;
        count(self.path.metadata()?.len());
        Ok(())
    }
}

fn record(jobs: &Receiver<Job>, failed: &Sender<String>, space: &Space, stall: Option<Stall>) {
    for turn in 1u64.. {
        match jobs.recv_timeout(MEASURE_EVERY) {
            Ok(job) => {
                if let Err(error) = job.write(space, stall) {
                    space.refresh(false);
                    let message = format!("{} is incomplete: {error:#}", job.path.display());
                    failed
                        .try_send(job.failure.get_or_init(|| message).clone())
                        .ok();
                    job.ticks.iter().for_each(drop);
                }
                job.written.0.fetch_sub(1, Ordering::SeqCst);
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        space.refresh(turn % COUNT_EVERY == 0);
    }
}

impl Recorder {
    pub fn spawn(session: Session, config: &Config) -> Result<Self> {
        let (jobs, queued) = bounded::<Job>(BACKLOG_EPISODES);
        let (failed, errors) = bounded(BACKLOG_EPISODES);
        let space = Arc::new(Space::new(session.shelf(), config.recording.budget()));

        let (measured, stall) = (space.clone(), config.sim.inject.recorder_stall);
        std::thread::Builder::new()
            .name("recorder".into())
            .spawn(move || record(&queued, &failed, &measured, stall))?;

        Ok(Self {
            session,
            space,
            written: Written::default(),
            audience: Audience::default(),
            jobs,
            errors,
            waiting: None,
            newest: None,
            own: 0,
        })
    }

    /// Ticks of the running or last episode that wait for the disk.
    pub fn backlog(&self) -> u32 {
        self.waiting.as_ref().map_or(0, |queue| queue.len() as u32)
    }

    /// `path` was free a moment ago, but the last episode may not have reached the disk by then.
    pub fn check_ready(&self, path: Option<&PathBuf>) -> Result<(), String> {
        let taken = path.is_some() && path == self.newest.as_ref() && self.written.is_behind();
        if taken || self.jobs.is_full() || self.backlog() as usize == BACKLOG_TICKS {
            let folder = self.session.folder().display();
            return Err(format!(
                "the recorder is still writing earlier episodes to {folder}"
            ));
        }
        self.space.check()
    }

    /// Call `check_ready` first, or the whole episode counts as lost. With no `path`, it is the
    /// session's next file.
    pub fn begin(&mut self, header: Header, path: Option<PathBuf>) -> Take {
        self.own += u64::from(path.is_none());
        let path = path.unwrap_or_else(|| self.session.episode_path(self.own));
        self.newest = Some(path.clone());
        let (ticks, tick_queue) = bounded(BACKLOG_TICKS);
        let (outcome, outcome_queue) = bounded(1);
        let failure = Arc::<OnceLock<_>>::default();
        self.waiting = Some(tick_queue.clone());

        let job = Job {
            path: path.clone(),
            header,
            ticks: tick_queue,
            outcome: outcome_queue,
            audience: self.audience.clone(),
            failure: failure.clone(),
            written: self.written.clone(),
        };
        self.jobs.try_send(job).ok();

        Take {
            path,
            ticks,
            outcome,
            failure,
            written: self.written.clone(),
            lost_ticks: 0,
        }
    }

    pub fn try_error(&self) -> Option<String> {
        self.errors.try_recv().ok()
    }

    /// Waits for the files to be closed. Returns what went wrong, if anything did.
    pub fn close(self, patience: Duration) -> Option<String> {
        drop(self.jobs);
        match self.errors.recv_timeout(patience) {
            Ok(error) => Some(error),
            Err(error) => error
                .is_timeout()
                .then(|| "the last recording is still unwritten".into()),
        }
    }
}

impl Take {
    /// An episode that cannot be recorded does not go on.
    pub fn try_record(&mut self, record: TickRecord) -> Result<(), End> {
        let cause = match self.failure.get() {
            Some(failure) => failure.clone(),
            None if self.ticks.try_send(record).is_ok() => return Ok(()),
            None => format!(
                "the recorder is {BACKLOG_TICKS} ticks behind; put recording.dir on a faster disk"
            ),
        };
        self.lost_ticks += 1;
        Err(End::Fault(cause))
    }

    /// Completes the outcome with the file and its losses, and has it written.
    pub fn finish(self, outcome: &mut Outcome) {
        outcome.lost_ticks = self.lost_ticks;
        outcome.recording = Some(self.path);
        self.written.0.fetch_add(1, Ordering::SeqCst);
        self.outcome.try_send(outcome.clone()).ok();
    }
}
