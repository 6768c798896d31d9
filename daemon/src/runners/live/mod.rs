//! The live runner: loads a policy, checks that this machine can hold its rate, and starts the
//! threads that run it in real time.

mod arms;
mod brain;
mod cameras;
mod control_loop;
mod homing;
mod loader;
mod outlet;
mod planner;
mod preflight;
mod referee;
mod running;
mod senses;
mod threads;

pub use preflight::{Finding, preflight};

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use crossbeam::channel::bounded;
use tactus_drivers::clock;
use tactus_models::{Bundle, Runtime};

use self::brain::Fitted;
use self::cameras::Sources;
use self::control_loop::{ControlLoop, Parts};
use self::loader::Loader;
use self::outlet::Outlet;
use self::referee::Referee;
use self::senses::{Gaze, Senses};
use self::threads::{Priority, Threads};
use super::arm::{Gate, wire};
use crate::bus::{self, Keys};
use crate::messages::Status;
use crate::recording::{Recorder, Session};
use crate::rig::Rig;
use crate::tap::tap;

const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(5);

/// A number that differs from call to call and from boot to boot.
pub fn random() -> u64 {
    RandomState::new().hash_one(clock::now().0)
}

pub struct Daemon {
    pub zenoh: zenoh::Session,
    gate: Arc<Gate>,
    threads: Threads,
    control: JoinHandle<Recorder>,
}

/// Asks for real-time priority and locked memory, and says whether memory is locked.
fn claim_privileges(rig: &Rig, threads: &mut Threads) -> Result<bool> {
    let privileges = threads.claim_privileges()?;
    for (what, granted) in &privileges {
        match granted {
            Err(fix) if rig.needs_real_time() => {
                let problem = format!(
                    "{what} was not granted, and a real arm needs it; {fix}, or set this to true"
                );
                return Err(rig
                    .config
                    .error("safety.accept_no_real_time", problem)
                    .into());
            }
            Err(fix) => tracing::warn!("{what} was not granted; for a steadier beat, {fix}"),
            Ok(()) => {}
        }
    }
    let [_, (_, memory)] = privileges;
    Ok(memory.is_ok())
}

impl Daemon {
    /// Returns once the daemon is idle and listening. `session` makes the folder for recordings,
    /// and is called only when nothing else stands in the way.
    pub async fn start(
        rig: Rig,
        bundle: Bundle,
        runtime: &Runtime,
        session: impl FnOnce() -> Result<Session>,
    ) -> Result<Self> {
        let config = &rig.config;
        let fitted = Fitted::new(&rig, bundle, runtime)?;
        let gaze = Gaze::new(&rig, &fitted.bundle.manifest)?;

        let mut threads = Threads::default();
        let memory_locked = claim_privileges(&rig, &mut threads)?;
        let zenoh = bus::listen(&config.zenoh.listen).await?;
        let session = session()?;
        let brain = fitted.wake(&rig, runtime, &session)?;
        let keys = Keys::new(&config.robot);
        let boot = format!("{:016x}", random());

        let (gate, inlet, ports) = wire(&rig, &boot);
        let sources = Sources {
            scene: Arc::default(),
            zenoh: zenoh.clone(),
        };
        let (mut reports, mut published_reports, mut referee) = (Vec::new(), Vec::new(), None);
        for (port, arm) in ports.into_iter().zip(&rig.arms) {
            let (opened, [for_control, for_bus, for_scene]) =
                arms::spawn(&mut threads, port, &zenoh)?;
            tracing::info!("arms.{} is {}", arm.name, opened.description);
            if reports.is_empty() {
                referee = Referee::spawn(&mut threads, &rig, for_scene, sources.scene.clone())?;
            }
            reports.push(for_control);
            published_reports.push(for_bus);
        }
        let feeds = cameras::spawn_all(&mut threads, &rig, &sources)?;

        bus::receive_joint_commands(&zenoh, &keys, inlet).await?;
        let (commands, to_publish) = bounded(8);
        let publish = bus::joint_command_publisher(&zenoh, &keys)?;
        threads.spawn("commands", Priority::Commands, move || {
            to_publish.iter().for_each(publish)
        })?;

        let (requests, to_handle) = bounded(64);
        let (to_publisher, statuses) = tap(128);
        let mut parts = Parts {
            senses: Senses::new(&rig, gaze, reports, feeds.frames, feeds.stalls),
            brain,
            loader: Loader::spawn(&mut threads, rig.clone(), runtime.clone(), session.clone())?,
            outlet: Outlet::new(&boot, gate.clone(), commands, config.safety.dry_run),
            recorder: Recorder::spawn(session, config.sim.inject.recorder_stall)?,
            referee,
            requests: to_handle,
            statuses: to_publisher,
            status: Status {
                robot: config.robot.clone(),
                boot,
                backend: runtime.backend(),
                real_time_priority: threads.real_time(),
                memory_locked,
                dry_run: config.safety.dry_run,
                speed_scale: config.safety.speed_scale,
                ..Status::default()
            },
            rig: rig.clone(),
        };
        parts.brain.show_in(&mut parts.status);

        let status = bus::publish_status(&zenoh, &keys, statuses, parts.status.clone()).await?;
        bus::publish_joint_states(&zenoh, &keys, rig.joint_names(), published_reports).await?;
        bus::publish_previews(&zenoh, &keys, feeds.previews).await?;

        let closing = threads.closing();
        let mut control = ControlLoop::new(parts);
        control
            .wait_for_devices()
            .map_err(anyhow::Error::msg)
            .context("the rig is not ready")?;
        let (tell, settled) = bounded(1);
        let control = threads.spawn("tick", Priority::Tick, move || {
            tell.send(control.settle()).ok();
            control.run(&closing)
        })?;
        settled.recv()??;
        bus::serve_operators(&zenoh, &keys, gate.clone(), requests, status).await?;

        Ok(Self {
            zenoh,
            gate,
            threads,
            control,
        })
    }

    /// Brakes the arms, closes the recording and ends the threads, all within a bounded time.
    pub async fn shut_down(self) -> Result<()> {
        self.threads.begin_closing();
        self.gate.stop();

        let began = Instant::now();
        while !self.control.is_finished() && began.elapsed() < SHUTDOWN_PATIENCE {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        let recorder = self.control.is_finished().then(|| self.control.join().ok());
        self.threads.end();

        let Some(recorder) = recorder.flatten() else {
            bail!("the arms did not report rest in {SHUTDOWN_PATIENCE:?}; they were told to brake");
        };
        let unwritten = recorder.close(SHUTDOWN_PATIENCE);
        tokio::time::timeout(Duration::from_secs(1), self.zenoh.close())
            .await
            .ok();
        unwritten.map_or(Ok(()), |problem| bail!(problem))
    }
}
