//! The planner thread.

use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam::channel::{Receiver, Sender, bounded};
use tactus_models::Planner;

use super::random;
use crate::config::Inject;
use crate::control::End;
use crate::control::episode::Chunk;
use crate::runners::stepper::PlanJob;
use crate::service::vitals::{self, Loop, Pulse};

/// An episode has one plan in flight; the rest of the room is for plans of stopped episodes.
const BACKLOG: usize = 8;

struct Planned {
    episode: u64,
    chunk: Result<Chunk, End>,
    seconds: f64,
}

pub struct PlannerLink {
    jobs: Sender<PlanJob>,
    results: Receiver<Planned>,
    thread: JoinHandle<()>,
}

/// The thread has the caller's priority, which must be the normal one, and ends with its link.
pub fn spawn(mut planner: Planner, inject: Inject) -> Result<PlannerLink> {
    let (jobs, queued) = bounded::<PlanJob>(BACKLOG);
    let (done, results) = bounded(BACKLOG);
    let (tell, settled) = bounded(1);

    let thread = std::thread::Builder::new()
        .name("planner".into())
        .spawn(move || {
            tell.send(planner.settle()).ok();
            let pulse = Pulse::new(Loop::Planner);
            for job in &queued {
                pulse.beat();
                vitals::checkpoint("planner");
                // Only the newest job can belong to a running episode.
                let job = queued.try_iter().last().unwrap_or(job);
                let began = Instant::now();
                if let Some([least, most]) = inject.planner_delay_ms.map(|ms| ms.map(u64::from)) {
                    std::thread::sleep(Duration::from_millis(
                        least + random() % (most - least + 1),
                    ));
                }

                let planned = Planned {
                    episode: job.episode,
                    chunk: job.run(&mut planner),
                    seconds: began.elapsed().as_secs_f64(),
                };
                pulse.rest();
                done.send(planned).ok();
            }
        })?;

    settled.recv()??;
    Ok(PlannerLink {
        jobs,
        results,
        thread,
    })
}

impl PlannerLink {
    /// Waits until the thread has finished any plan, and freed its graphs.
    pub fn close(self) {
        drop((self.jobs, self.results));
        self.thread.join().ok();
    }

    /// If the planner is hung and its queue is full, the plan is late, and that ends the episode.
    pub fn try_send(&self, job: PlanJob) {
        self.jobs.try_send(job).ok();
    }

    /// This episode's chunk and the seconds that it took, if it is ready.
    pub fn try_receive(&self, episode: u64) -> Result<Option<(Chunk, f64)>, End> {
        let planned = self
            .results
            .try_iter()
            .find(|planned| planned.episode == episode);
        planned
            .map(|planned| Ok((planned.chunk?, planned.seconds)))
            .transpose()
    }
}
