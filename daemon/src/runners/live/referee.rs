//! The simulator's scene in real time: it follows the first arm, and judges the task.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tactus_drivers::clock::{self, Stamp};
use tactus_drivers::sim::{Scene, SceneHistory, Verdict};

use super::threads::{Priority, Threads};
use crate::control::joints::ArmReport;
use crate::rig::Rig;
use crate::tap::{Source, Tap, tap};

const PERIOD: Duration = Duration::from_millis(4);
const BACKLOG: usize = 256;

#[derive(Clone, Copy)]
pub struct Ruling {
    episode: u64,
    /// When the scene was set for the episode.
    pub set_at: Stamp,
    pub verdict: Verdict,
}

/// The tick thread's end. It never touches the history's lock, which the cameras take.
pub struct Referee {
    resets: Source<(u64, u64)>,
    rulings: Tap<Ruling>,
    latest: Option<Ruling>,
}

impl Referee {
    /// `None` if no camera films the scene.
    pub fn spawn(
        threads: &mut Threads,
        rig: &Rig,
        mut reports: Tap<ArmReport>,
        filmed: Arc<SceneHistory>,
    ) -> Result<Option<Self>> {
        let (Some(task), arm) = (rig.task(), rig.arms[0].clone()) else {
            return Ok(None);
        };
        let set = move |seed| Scene::new(task, seed).with_arm(&arm.envelope.kinematics, &arm.home);

        let ((resets, mut to_reset), (mut to_rule, rulings)) = (tap(BACKLOG), tap(BACKLOG));
        let referee = Self {
            resets,
            rulings,
            latest: None,
        };

        let (mut scene, mut episode, mut set_at) = (set(0), 0, clock::now());
        threads.repeat("scene", Priority::Device, move || {
            std::thread::sleep(PERIOD);

            if let Some((next, seed)) = to_reset.drain().last() {
                (scene, episode, set_at) = (set(seed), next, clock::now());
            }
            for report in reports.drain() {
                report.show_in(&mut scene);
                filmed.push(report.at, &scene);
            }

            to_rule.try_push(Ruling {
                episode,
                set_at,
                verdict: scene.verdict(),
            });
        })?;

        Ok(Some(referee))
    }

    pub fn set_scene(&mut self, episode: u64, seed: u64) {
        self.resets.try_push((episode, seed));
    }

    /// `None` until the scene has been set for this episode.
    pub fn ruling(&mut self, episode: u64) -> Option<Ruling> {
        self.latest = self.rulings.drain().last().or(self.latest);
        self.latest.filter(|ruling| ruling.episode == episode)
    }
}
