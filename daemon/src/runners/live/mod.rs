//! The live runner: loads a policy, checks that this machine can hold its rate, and starts the
//! threads that run it in real time.

mod arm_host;
mod arms;
mod brain;
mod cameras;
mod clerk;
mod control_loop;
mod homing;
mod link;
mod loader;
mod outlet;
mod planner;
mod preflight;
mod receivers;
mod referee;
mod running;
mod senses;
mod threads;

pub use arm_host::ArmHost;
pub use preflight::{Finding, preflight};

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use crossbeam::channel::{Receiver, bounded};
use tactus_drivers::clock;
use tactus_models::{Bundle, Runtime};

use self::arms::{Opened, Readers};
use self::brain::Fitted;
use self::cameras::Sources;
use self::control_loop::{ControlLoop, Parts};
use self::link::holder::{self, RoundTrip};
use self::loader::Loader;
use self::outlet::Outlet;
use self::referee::Referee;
use self::senses::{Gaze, Senses};
use self::threads::{Priority, Threads};
use super::arm::{Gate, wire};
use crate::bus::{self, Heartbeats, Keys};
use crate::messages::{JointCommand, Status};
use crate::recording::{Recorder, Session};
use crate::rig::Rig;
use crate::service::{last_run, metrics, vitals};
use crate::tap::tap;

const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(5);
const REQUEST_BACKLOG: usize = 64;
const STATUS_BACKLOG: usize = 128;

/// A number that differs from call to call and from boot to boot.
pub fn random() -> u64 {
    RandomState::new().hash_one(clock::now().0)
}

/// For a boot or a lease.
fn random_id() -> String {
    format!("{:016x}", random())
}

pub struct Daemon {
    pub zenoh: zenoh::Session,
    pub endpoints: String,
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

fn first_status(rig: &Rig, threads: &Threads, memory_locked: bool) -> Status {
    Status {
        robot: rig.config.robot.clone(),
        side: rig.side,
        boot: random_id(),
        reason: last_run::previous(),
        real_time_priority: threads.real_time(),
        memory_locked,
        dry_run: rig.config.safety.dry_run,
        speed_scale: rig.config.safety.speed_scale,
        ..Status::default()
    }
}

/// Opens the arms, here or through their host, and has `commands` travel to them over Zenoh.
async fn open_arms(
    threads: &mut Threads,
    (rig, zenoh, boot): (&Rig, &zenoh::Session, &str),
    commands: Receiver<JointCommand>,
) -> Result<(Arc<Gate>, Vec<(Opened, Readers<3>)>, Option<RoundTrip>)> {
    let keys = Keys::new(&rig.config.robot);
    let publish = bus::joint_command_publisher(zenoh, &keys)?;

    if let Some(endpoint) = rig.remote_arms() {
        let (gate, link) = (
            Arc::<Gate>::default(),
            bus::dial_arm_host(rig, endpoint).await?,
        );
        let (arms, round_trip) =
            holder::spawn(threads, (rig, &link), gate.clone(), commands, publish)?;
        return Ok((gate, arms, Some(round_trip)));
    }

    let (gate, inlet, ports) = wire(rig, boot);
    let arms = (ports
        .into_iter()
        .map(|port| arms::spawn(threads, port, zenoh)))
    .collect::<Result<_>>()?;
    bus::receive_joint_commands(zenoh, &keys, inlet).await?;
    threads.spawn("commands", Priority::Commands, move || {
        for command in commands {
            vitals::checkpoint("commands");
            publish(command);
        }
    })?;
    Ok((gate, arms, None))
}

/// Says whether it came true within the time that a shutdown may wait for the arms.
async fn wait_until(done: impl Fn() -> bool) -> bool {
    let began = Instant::now();
    while !done() && began.elapsed() < SHUTDOWN_PATIENCE {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    done()
}

fn unrested() -> String {
    format!("the arms did not report rest in {SHUTDOWN_PATIENCE:?}; they were told to brake")
}

/// Lets the last status and bulletin out first.
async fn close_session(zenoh: &zenoh::Session) {
    tokio::time::sleep(Duration::from_millis(20)).await;
    tokio::time::timeout(Duration::from_secs(1), zenoh.close())
        .await
        .ok();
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
        let (zenoh, endpoints) = bus::listen(&rig).await?;
        let session = session()?;
        let brain = fitted.wake(&rig, runtime, &session)?;
        let keys = Keys::new(&config.robot);
        let status = first_status(&rig, &threads, memory_locked);

        let (commands, to_publish) = bounded(8);
        let (gate, arms, round_trip) =
            open_arms(&mut threads, (&rig, &zenoh, &status.boot), to_publish).await?;
        vitals::guard(gate.clone())?;
        let sources = Sources {
            scene: Arc::default(),
            zenoh: zenoh.clone(),
        };
        let (mut reports, mut published_reports, mut filmed) = (Vec::new(), Vec::new(), Vec::new());
        for ((opened, [for_control, for_bus, for_scene]), arm) in arms.into_iter().zip(&rig.arms) {
            tracing::info!("arms.{} is {}", arm.name, opened.description);
            filmed.push(for_scene);
            reports.push(for_control);
            published_reports.push(for_bus);
        }
        let referee = Referee::spawn(&mut threads, &rig, filmed, sources.scene.clone())?;
        let feeds = cameras::spawn_all(&mut threads, &rig, &sources)?;

        let (requests, to_handle) = bounded(REQUEST_BACKLOG);
        let (to_publisher, statuses) = tap(STATUS_BACKLOG);
        let heartbeats = Arc::<Heartbeats>::default();
        let mut parts = Parts {
            senses: Senses::new(&rig, gaze, reports, feeds.frames, feeds.stalls),
            brain,
            loader: Loader::spawn(&mut threads, rig.clone(), runtime.clone(), session.clone())?,
            outlet: Outlet::new(&status.boot, gate.clone(), commands, config.safety.dry_run),
            recorder: Recorder::spawn(session.clone(), config)?,
            referee,
            requests: to_handle,
            heartbeats: heartbeats.clone(),
            round_trip,
            statuses: to_publisher,
            status: Status {
                backend: runtime.backend(),
                recordings: Some(session.shelf().into()),
                ..status
            },
            rig: rig.clone(),
        };
        parts.brain.show_in(&mut parts.status);

        let status = bus::publish_status(&zenoh, &keys, statuses, parts.status.clone()).await?;
        bus::publish_joint_states(&zenoh, &keys, rig.joint_names(), published_reports).await?;
        bus::publish_previews(&zenoh, &keys, feeds.previews, &status).await?;
        bus::publish_ticks(&zenoh, &keys, parts.recorder.audience.clone()).await?;
        metrics::serve(&rig, status.clone()).await?;

        let (closing, written) = (threads.closing(), parts.recorder.written.clone());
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
        // Operators decide on a status, so it must be the tick thread's own.
        wait_until(|| status.get().revision > 0).await;
        let inboxes = clerk::spawn(&mut threads, (session, written), status.clone(), requests)?;
        bus::serve_operators(&zenoh, &keys, (gate.clone(), heartbeats), inboxes, status).await?;
        receivers::spawn(&mut threads)?;

        Ok(Self {
            zenoh,
            endpoints,
            gate,
            threads,
            control,
        })
    }

    /// Brakes the arms, closes the recording and ends the threads, all within a bounded time.
    pub async fn shut_down(self) -> Result<()> {
        self.threads.begin_closing();
        self.gate.close();

        let rested = wait_until(|| self.control.is_finished()).await;
        let recorder = rested.then(|| self.control.join().ok());
        self.threads.end();

        let unwritten = recorder
            .flatten()
            .with_context(unrested)?
            .close(SHUTDOWN_PATIENCE);
        close_session(&self.zenoh).await;
        unwritten.map_or(Ok(()), |problem| bail!(problem))
    }
}
