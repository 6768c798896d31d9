//! The live runner: loads a policy, checks that this machine can hold its rate, and starts the
//! threads that run it in real time.

mod cameras;
mod control_loop;
mod homing;
mod outlet;
mod planner;
mod referee;
mod running;
mod senses;
mod threads;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use crossbeam::channel::bounded;

use tactus_drivers::clock;
use tactus_drivers::sim::Pace;
use tactus_models::{Bundle, Policy, Runtime};

use self::control_loop::{ControlLoop, Parts};
use self::outlet::Outlet;
use self::referee::Referee;
use self::running::Brain;
use self::senses::Senses;
use self::threads::{Priority, Threads};
use super::arm::{ArmSide, Gate, GripperLoop, ServoLoop};
use super::measure::measure;
use super::stepper::policy_header;
use crate::bus::{self, Keys};
use crate::control::budget::{Measured, choose_delay};
use crate::control::joints::ArmReport;
use crate::messages::Status;
use crate::recording::{Recorder, Session};
use crate::rig::Rig;
use crate::tap::{Source, tap};

/// Servo reports that may wait for a reader: a few seconds' worth.
const REPORT_BACKLOG: usize = 4096;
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

/// Times a few plan cycles, and picks the delay that they need.
fn calibrate(rig: &Rig, bundle: &Bundle, policy: &mut Policy) -> Result<u32> {
    let timing = &bundle.manifest.timing;
    let began = Instant::now();
    let stages = measure(policy, &bundle.manifest, |ticks| {
        ticks < 5 || (ticks < 50 * timing.execute && began.elapsed().as_secs_f64() < 1.0)
    })?;

    // Not the worst case: the loop catches up after a rare slow tick.
    let measured = Measured {
        tick: stages.tick.quantile(0.9),
        plan: stages.plan.quantile(0.9),
    };
    choose_delay(timing, measured, rig.config.policy.delay_ticks)
        .map_err(|problem| rig.config.error("policy", problem).into())
}

fn spawn_arms(
    threads: &mut Threads,
    servos: Vec<(ServoLoop, Vec<Source<ArmReport>>)>,
    grippers: Vec<GripperLoop>,
) -> Result<()> {
    for (mut servo, mut taps) in servos {
        threads.repeat("servo", Priority::Servo, move || {
            let report = servo.cycle();
            for tap in &mut taps {
                tap.try_push(report.clone());
            }
        })?;
    }
    for mut gripper in grippers {
        threads.repeat("gripper", Priority::Device, move || {
            let now = clock::now();
            gripper.cycle(now);
            clock::sleep_until(now.plus(GripperLoop::PERIOD_S));
        })?;
    }
    Ok(())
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
        let manifest = &bundle.manifest;
        rig.check_bundle(manifest)?;
        let mut policy = Policy::load(runtime, &bundle, config.threads())
            .map_err(|error| config.error("policy", error.to_string()))?;
        let delay_ticks = calibrate(&rig, &bundle, &mut policy)?;

        let zenoh = bus::listen(&config.zenoh.listen).await?;
        let session = session()?;
        let header = policy_header(&rig, &bundle, runtime, Some(&session), delay_ticks, true)?;
        let keys = Keys::new(&config.robot);
        let boot = format!("{:016x}", random());
        let mut threads = Threads::default();

        let arms = ArmSide::open(&rig, &boot, Pace::RealTime, random())?;
        let (mut reports, mut published_reports, mut servos) = (Vec::new(), Vec::new(), Vec::new());
        for servo in arms.servos {
            let [control, bus] = [&mut reports, &mut published_reports].map(|readers| {
                let (source, reader) = tap(REPORT_BACKLOG);
                readers.push(reader);
                source
            });
            servos.push((servo, vec![control, bus]));
        }
        let (to_scene, scene_reports) = tap(REPORT_BACKLOG);
        servos[0].1.push(to_scene);
        spawn_arms(&mut threads, servos, arms.grippers)?;
        bus::receive_joint_commands(&zenoh, &keys, arms.inlet).await?;

        let (referee, scene) = Referee::spawn(&mut threads, config.sim.task, scene_reports)?;
        let feeds = cameras::spawn(&mut threads, config, manifest, &scene)?;
        let (commands, to_publish) = bounded(8);
        let publish = bus::joint_command_publisher(&zenoh, &keys).await?;
        threads.spawn("commands", Priority::Commands, move || {
            to_publish.iter().for_each(publish)
        })?;

        let (requests, to_handle) = bounded(64);
        let (to_publisher, statuses) = tap(128);
        let parts = Parts {
            senses: Senses::new(&rig, manifest, reports, feeds.frames)?,
            brain: Brain {
                planner: planner::spawn(&mut threads, policy.planner, config.sim.inject)?,
                observer: policy.observer,
                manifest: manifest.clone(),
                inject: config.sim.inject,
                camera_stall: feeds.stall,
            },
            outlet: Outlet::new(&boot, arms.gate.clone(), commands),
            recorder: Recorder::spawn(session)?,
            referee,
            requests: to_handle,
            statuses: to_publisher,
            status: Status {
                robot: config.robot.clone(),
                boot,
                policy: manifest.name.clone(),
                backend: runtime.backend().into(),
                rate_hz: manifest.timing.rate_hz,
                delay_ticks,
                real_time_priority: threads.real_time(),
                ..Status::default()
            },
            header,
            rig: rig.clone(),
        };
        if !threads.real_time() {
            tracing::warn!(
                "real-time priority was not granted; raise `ulimit -r` to 80 for a steadier beat"
            );
        }

        let status = bus::publish_status(&zenoh, &keys, statuses, parts.status.clone()).await?;
        bus::publish_joint_states(&zenoh, &keys, rig.joint_names(), published_reports).await?;
        bus::publish_previews(&zenoh, &keys, feeds.previews).await?;

        let closing = threads.closing();
        let mut control = ControlLoop::new(parts);
        control
            .wait_for_devices()
            .map_err(anyhow::Error::msg)
            .context("the rig is not ready")?;
        let control = threads.spawn("tick", Priority::Tick, move || control.run(&closing))?;
        bus::serve_operators(&zenoh, &keys, arms.gate.clone(), requests, status).await?;

        Ok(Self {
            zenoh,
            gate: arms.gate,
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
