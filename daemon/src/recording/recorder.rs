//! The recorder's thread. The tick thread hands it records and never waits for it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use crossbeam::channel::{Receiver, Sender, bounded};

use super::{Header, Session, TickRecord, Writer};
use crate::config::Stall;
use crate::messages::Outcome;

/// Ticks that may wait for the disk. Any more are left out, and declared as a gap.
const BACKLOG_TICKS: usize = 256;
const BACKLOG_EPISODES: usize = 4;

struct Job {
    path: PathBuf,
    header: Header,
    ticks: Receiver<TickRecord>,
    outcome: Receiver<Outcome>,
}

pub struct Recorder {
    session: Session,
    jobs: Sender<Job>,
    errors: Receiver<String>,
}

/// One episode on its way to the recorder.
pub struct Take {
    path: PathBuf,
    ticks: Sender<TickRecord>,
    outcome: Sender<Outcome>,
    lost_ticks: u32,
}

impl Job {
    fn write(self, stall: Option<Stall>) -> Result<()> {
        let mut writer = Writer::create(&self.path, self.header)?;
        for record in &self.ticks {
            std::thread::sleep(Stall::on(stall, record.tick));
            writer.write(record)?;
        }
        writer.finish(&self.outcome.recv().context("the episode had no outcome")?)
    }
}

impl Recorder {
    /// `stall` is for `sim.inject`.
    pub fn spawn(session: Session, stall: Option<Stall>) -> Result<Self> {
        let (jobs, queued) = bounded::<Job>(BACKLOG_EPISODES);
        let (failed, errors) = bounded(BACKLOG_EPISODES);

        std::thread::Builder::new()
            .name("recorder".into())
            .spawn(move || {
                for job in queued {
                    let path = job.path.clone();
                    if let Err(error) = job.write(stall) {
                        let message = format!("{} is incomplete: {error:#}", path.display());
                        failed.try_send(message).ok();
                    }
                }
            })?;

        Ok(Self {
            session,
            jobs,
            errors,
        })
    }

    pub fn check_ready(&self) -> Result<(), String> {
        if self.jobs.is_full() {
            let folder = self.session.folder().display();
            return Err(format!(
                "the recorder is still writing earlier episodes to {folder}"
            ));
        }
        Ok(())
    }

    /// Call `check_ready` first, or the whole episode counts as lost.
    pub fn begin(&self, header: Header) -> Take {
        let path = self.session.episode_path(header.episode);
        let (ticks, tick_queue) = bounded(BACKLOG_TICKS);
        let (outcome, outcome_queue) = bounded(1);

        let job = Job {
            path: path.clone(),
            header,
            ticks: tick_queue,
            outcome: outcome_queue,
        };
        self.jobs.try_send(job).ok();

        Take {
            path,
            ticks,
            outcome,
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
    pub fn try_record(&mut self, record: TickRecord) {
        self.lost_ticks += u32::from(self.ticks.try_send(record).is_err());
    }

    /// Completes the outcome with the file and its losses, and has it written.
    pub fn finish(self, outcome: &mut Outcome) {
        outcome.lost_ticks = self.lost_ticks;
        outcome.recording = Some(self.path);
        self.outcome.try_send(outcome.clone()).ok();
    }
}
