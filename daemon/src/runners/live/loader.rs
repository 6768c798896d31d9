//! The thread that loads bundles, and frees old ones, so that the tick thread never has to.

use anyhow::Result;
use crossbeam::channel::{Sender, bounded};
use tactus_models::{Bundle, Runtime};

use super::brain::{Brain, Fitted};
use super::senses::Gaze;
use super::threads::{Priority, Threads};
use crate::messages::BundleSource;
use crate::recording::Session;
use crate::rig::Rig;
use crate::tap::{Tap, tap};

pub enum Progress {
    /// To be swapped in, and the old pair given to `free`.
    Loaded(Box<(Brain, Gaze)>),
    /// The old pair is freed, or the load has failed.
    Ended(Result<(), String>),
}

enum Job {
    Load(BundleSource),
    /// With the load's result, to be reported afterwards.
    Free(Box<(Brain, Gaze)>, Result<(), String>),
}

pub struct Loader {
    jobs: Sender<Job>,
    results: Tap<Progress>,
}

fn load(
    rig: &Rig,
    source: &BundleSource,
    runtime: &Runtime,
    session: &Session,
) -> Result<(Brain, Gaze)> {
    let mut rig = rig.clone();

    let (bundle, folder, demo) = match source {
        BundleSource::Bundle(folder) => (Bundle::open(folder)?, Some(folder), None),
        BundleSource::Demo(name) => (Bundle::built_in(name)?, None, Some(name)),
    };
    // Recordings hold the configuration, which must name the bundle that ran.
    (rig.config.policy.bundle, rig.config.policy.demo) = (folder.cloned(), demo.cloned());

    let fitted = Fitted::new(&rig, bundle, runtime)?;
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
        let (jobs, queued) = bounded(1);
        let (mut done, results) = tap(1);

        threads.spawn("loader", Priority::Normal, move || {
            for job in queued {
                done.try_push(match job {
                    Job::Free(old, result) => {
                        let (brain, _) = *old;
                        brain.planner.close();
                        Progress::Ended(result)
                    }
                    Job::Load(source) => {
                        tracing::info!("loading {source}");
                        match load(&rig, &source, &runtime, &session) {
                            Ok(new) => Progress::Loaded(Box::new(new)),
                            Err(error) => {
                                Progress::Ended(Err(format!("cannot load {source}: {error:#}")))
                            }
                        }
                    }
                });
            }
        })?;
        Ok(Self { jobs, results })
    }

    /// Call it only when the last load has ended.
    pub fn begin(&self, source: BundleSource) {
        self.jobs.try_send(Job::Load(source)).ok();
    }

    pub fn try_receive(&mut self) -> Option<Progress> {
        self.results.drain().next()
    }

    pub fn free(&self, old: Box<(Brain, Gaze)>, result: Result<(), String>) {
        self.jobs.try_send(Job::Free(old, result)).ok();
    }
}
