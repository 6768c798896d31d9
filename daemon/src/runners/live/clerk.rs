//! The thread that does a command's work on the disk, in order, before the tick thread sees it.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use crossbeam::channel::{Sender, bounded};

use super::REQUEST_BACKLOG;
use super::threads::{Priority, Threads};
use crate::bus::{Inboxes, NewestStatus, Request};
use crate::control::supervisor::State;
use crate::messages::{Answer, Command, LabelOptions};
use crate::recording::{Reader, Session, Synopsis, Written, labels, own_episodes, within};

struct Clerk {
    session: Session,
    written: Written,
    status: NewestStatus,
    tick: Sender<Request>,
}

impl Clerk {
    fn label(&self, options: &LabelOptions) -> Result<()> {
        self.written.wait();
        let recording = match &options.recording {
            Some(path) => within(self.session.shelf(), path)?,
            None => {
                let status = self.status.get();
                ensure!(
                    status.state != State::Running,
                    "an episode is running; stop it, or name a recording"
                );
                (status.last_episode.and_then(|outcome| outcome.recording))
                    .context("no episode has run since the daemon started; name a recording")?
            }
        };
        labels::add(&recording, options).map(drop)
    }

    fn episodes_of(&self, plan: &str) -> Result<Vec<Synopsis>> {
        self.written.wait();
        let folder = self.session.shelf().join(plan);
        if !folder.exists() {
            return Ok(Vec::new());
        }
        // A crash just as an episode began leaves a file with no header. A report names it.
        (own_episodes(&folder)?.iter())
            .filter(|file| labels::path_for(file).exists() || Reader::open(file).is_ok())
            .map(|file| {
                Synopsis::read(file).context("mend this, or move it out of the plan's folder")
            })
            .collect()
    }

    fn next_file(&self, plan: &str) -> Result<PathBuf> {
        let session = Session::open(&self.session.shelf().join(plan))?;
        session.share_bundle(&self.session, &self.status.get().bundle_hash)?;
        Ok(session.episode_path(1))
    }

    fn handle(&self, mut request: Request) {
        let done = match &request.command {
            Ok(Command::Label(options)) => self.label(options),
            Ok(Command::Trials(options)) => self.episodes_of(&options.plan).map(|episodes| {
                let answer = Answer::new(Ok(()), self.status.get());
                request
                    .answer
                    .try_send(Answer {
                        episodes: Some(episodes),
                        ..answer
                    })
                    .ok();
            }),
            Ok(start) => (start.plan().map(|plan| self.next_file(plan)).transpose())
                .map(|file| request.recording = file),
            Err(_) => Ok(()),
        };
        if let Err(error) = done {
            request.command = Err(format!("{error:#}"));
        }
        // A listing has been answered, and must not clear the status's last refusal.
        if !matches!(request.command, Ok(Command::Trials(_))) {
            self.tick.try_send(request).ok();
        }
    }
}

pub fn spawn(
    threads: &mut Threads,
    (session, written): (Session, Written),
    status: NewestStatus,
    tick: Sender<Request>,
) -> Result<Inboxes> {
    let (inbox, queued) = bounded(REQUEST_BACKLOG);
    let clerk = Clerk {
        session,
        written,
        status,
        tick: tick.clone(),
    };
    threads.spawn("clerk", Priority::Normal, move || {
        queued.iter().for_each(|request| clerk.handle(request));
    })?;
    Ok(Inboxes { tick, clerk: inbox })
}
