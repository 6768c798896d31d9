//! The simulator's scene in real time: it follows the arms, and judges the task.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tactus_drivers::clock::{self, Stamp};
use tactus_drivers::sim::{SceneHistory, Verdict};

use super::threads::{Priority, Threads};
use crate::control::joints::ArmReport;
use crate::recording::Header;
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
    /// An episode's number, seed and instruction.
    resets: Source<(u64, u64, Option<String>)>,
    rulings: Tap<Ruling>,
    latest: Option<Ruling>,
}

impl Referee {
    /// `None` if no camera films the scene.
    pub fn spawn(
        threads: &mut Threads,
        rig: &Rig,
        mut reports: Vec<Tap<ArmReport>>,
        filmed: Arc<SceneHistory>,
    ) -> Result<Option<Self>> {
        let (Some(task), rig) = (rig.task(), rig.clone()) else {
            return Ok(None);
        };
        reports.truncate(task.arms());

        let ((resets, mut to_reset), (mut to_rule, rulings)) = (tap(BACKLOG), tap(BACKLOG));
        let referee = Self {
            resets,
            rulings,
            latest: None,
        };

        let (mut scene, mut episode, mut set_at) = (rig.scene(0, None), 0, clock::now());
        threads.repeat("scene", Priority::Device, move || {
            std::thread::sleep(PERIOD);

            if let Some((next, seed, instruction)) = to_reset.drain().last() {
                scene = rig.scene(seed, instruction.as_deref());
                (episode, set_at) = (next, clock::now());
            }
            // The first arm's reports date the scene, so they come last.
            for (arm, reports) in reports.iter_mut().enumerate().rev() {
                for report in reports.drain() {
                    report.show_in(&mut scene, arm);
                    if arm == 0 {
                        scene.judge(report.at);
                        filmed.push(report.at, &scene);
                    }
                }
            }

            to_rule.try_push(Ruling {
                episode,
                set_at,
                verdict: scene.verdict(),
            });
        })?;

        Ok(Some(referee))
    }

    pub fn set_scene(&mut self, header: &Header) {
        (self.resets).try_push((header.episode, header.seed, header.instruction.clone()));
    }

    /// `None` until the scene has been set for this episode.
    pub fn ruling(&mut self, episode: u64) -> Option<Ruling> {
        self.latest = self.rulings.drain().last().or(self.latest);
        self.latest.filter(|ruling| ruling.episode == episode)
    }
}
