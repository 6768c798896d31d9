//! The thread that loads bundles, and frees old ones, so that the tick thread never has to.

use anyhow::Result;
use crossbeam::channel::{Sender, bounded};
use tactus_models::Runtime;

use super::brain::{Brain, Fitted};
use super::senses::Gaze;
use super::threads::{Priority, Threads};
use crate::messages::BundleSource;
use crate::recording::Session;
use crate::rig::Rig;
use crate::tap::{Tap, tap};

pub type Loaded = Result<Box<(Brain, Gaze)>, String>;

enum Job {
    Load(BundleSource),
    Free(Box<(Brain, Gaze)>),
}

pub struct Loader {
    jobs: Sender<Job>,
    results: Tap<Loaded>,
}

fn load(
    rig: &Rig,
    source: BundleSource,
    runtime: &Runtime,
    session: &Session,
) -> Result<(Brain, Gaze)> {
    let mut rig = rig.clone();
    rig.config.origin = source.to_string();
    (rig.config.policy.bundle, rig.config.policy.demo) = match source {
        BundleSource::Bundle(folder) => (Some(folder), None),
        BundleSource::Demo(name) => (None, Some(name)),
    };

    let fitted = Fitted::new(&rig, rig.config.open_bundle()?, runtime)?;
    let gaze = Gaze::new(&rig, &fitted.bundle.manifest)?;
    Ok((fitted.wake(&rig, runtime, session)?, gaze))
}

impl Loader {
    pub fn spawn(
        threads: &mut Threads,
        rig: Rig,
        runtime: Runtime,
        session: Session,
    ) -> Result<Self> {
        // One load runs at a time, and at most one old policy waits before it.
        let (jobs, queued) = bounded(2);
        let (mut done, results) = tap(1);

        threads.spawn("loader", Priority::Normal, move || {
            for job in queued {
                match job {
                    Job::Free(old) => drop(old),
                    Job::Load(source) => {
                        tracing::info!("loading {source}");
                        let loaded = load(&rig, source, &runtime, &session);
                        done.try_push(loaded.map(Box::new).map_err(|error| format!("{error:#}")));
                    }
                }
            }
        })?;
        Ok(Self { jobs, results })
    }

    /// Call it only when the last load's result has been received.
    pub fn begin(&self, source: BundleSource) {
        self.jobs.try_send(Job::Load(source)).ok();
    }

    pub fn try_receive(&mut self) -> Option<Loaded> {
        self.results.drain().next()
    }

    pub fn free(&self, old: Box<(Brain, Gaze)>) {
        self.jobs.try_send(Job::Free(old)).ok();
    }
}
