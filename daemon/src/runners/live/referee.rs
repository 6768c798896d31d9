//! The simulator's scene in real time: it follows the first arm, and judges the task.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tactus_drivers::clock::{self, Stamp};
use tactus_drivers::sim::{Scene, SceneHistory, Task, Verdict};

use super::threads::{Priority, Threads};
use super::{Tap, tap};
use crate::control::joints::ArmReport;

const PERIOD: Duration = Duration::from_millis(4);

#[derive(Clone, Copy)]
pub struct Ruling {
    episode: u64,
    /// When the scene was set for the episode.
    pub set_at: Stamp,
    pub verdict: Verdict,
}

/// The tick thread's end. It never touches the history's lock, which the cameras take.
pub struct Referee {
    resets: Tap<(u64, u64)>,
    rulings: Tap<Ruling>,
    latest: Option<Ruling>,
}

impl Referee {
    pub fn spawn(
        threads: &mut Threads,
        task: Task,
        reports: Tap<ArmReport>,
    ) -> Result<(Self, Arc<SceneHistory>)> {
        let history = Arc::new(SceneHistory::default());
        let (resets, rulings) = (tap(1), tap(1));
        let referee = Self {
            resets: resets.clone(),
            rulings: rulings.clone(),
            latest: None,
        };

        let filmed = history.clone();
        let (mut scene, mut episode, mut set_at) = (Scene::new(task, 0), 0, clock::now());
        threads.repeat("scene", Priority::Device, move || {
            std::thread::sleep(PERIOD);

            if let Some((next, seed)) = resets.pop() {
                (scene, episode, set_at) = (Scene::new(task, seed), next, clock::now());
            }
            while let Some(report) = reports.pop() {
                report.show_in(&mut scene);
                filmed.push(report.at, &scene);
            }

            rulings.force_push(Ruling {
                episode,
                set_at,
                verdict: scene.verdict(),
            });
        })?;

        Ok((referee, history))
    }

    pub fn set_scene(&self, episode: u64, seed: u64) {
        self.resets.force_push((episode, seed));
    }

    /// `None` until the scene has been set for this episode.
    pub fn ruling(&mut self, episode: u64) -> Option<Ruling> {
        self.latest = self.rulings.pop().or(self.latest);
        self.latest.filter(|ruling| ruling.episode == episode)
    }
}
