//! The lock-step runner: the simulator and the real servo on simulated time, as fast as they go.

use std::time::Instant;

use anyhow::Result;
use rand::RngExt;
use serde_json::json;
use tactus_drivers::clock::Stamp;
use tactus_drivers::sim::{Expert, Pace, Scene, Variation, render};
use tactus_models::{Manifest, Policy, Preparer};

use super::arm::{ArmSide, GripperLoop, simulated};
use super::stepper::{Stepper, model_fault};
use super::tally::{Tally, decided};
use crate::control::beat::Beat;
use crate::control::episode::check_length;
use crate::control::joints::JointHistory;
use crate::control::{Action, End, LOOKAHEAD};
use crate::messages::ros::JointTrajectory;
use crate::messages::{JointCommand, Outcome};
use crate::recording::{
    Header, Observation, Picture, Response, Session, TickRecord, TickTimes, Writer,
};
use crate::rig::{CameraDriver, Rig};

const BOOT: &str = "lock-step";

/// The simulator for one episode.
pub struct World<'a> {
    rig: &'a Rig,
    header: &'a Header,
    pub scene: Scene,
    arms: ArmSide,
    joints: JointHistory,
    preparers: Vec<Preparer>,
    beat: Beat,
    /// Simulated time, which passes a gripper period at a time.
    now: Stamp,
    drops: Option<Box<dyn FnMut() -> bool>>,
}

impl<'a> World<'a> {
    pub fn new(rig: &'a Rig, header: &'a Header) -> Result<Self> {
        let arms = ArmSide::new(rig, BOOT, |arm| {
            simulated(arm, Pace::LockStep(Stamp(0)), header.seed)
        })?;
        arms.gate.open(1, arms.gate.stops());

        Ok(Self {
            rig,
            header,
            scene: rig.scene(header.seed, header.instruction.as_deref()),
            arms,
            joints: JointHistory::new(rig.arms.len()),
            preparers: header
                .cameras
                .iter()
                .map(Preparer::new)
                .collect::<Result<_, _>>()?,
            beat: Beat {
                start: Stamp(0).plus(GripperLoop::PERIOD_S),
                period: header.period(),
            },
            now: Stamp(0),
            drops: None,
        })
    }

    /// Has this share of the periods pass with no tick, as in a loop that skips late cycles.
    pub fn dropping(mut self, share: f64) -> Self {
        let mut rng = Variation::Drops.rng(self.header.seed);
        self.drops = Some(Box::new(move || rng.random_bool(share)));
        self
    }

    /// Runs the servos up to the instant of `tick`, and looks.
    pub fn observe(&mut self, tick: u32) -> Result<Observation, End> {
        while self.drops.as_mut().is_some_and(|drops| drops()) {
            self.beat.start = self.beat.start.plus(self.beat.period);
        }
        let instant = self.beat.instant(tick);
        while self.now < instant {
            self.now = self.now.plus(GripperLoop::PERIOD_S).min(instant);
            self.run_arms()?;
        }

        let mut pictures = Vec::new();
        for (spec, preparer) in self.header.cameras.iter().zip(&mut self.preparers) {
            let camera = &self.rig.cameras[&spec.name];
            let CameraDriver::Sim(view) = camera.driver else {
                return Err(End::Fault(format!(
                    "cameras.{} is not simulated",
                    spec.name
                )));
            };
            let frame = render(&self.scene, view, camera.size);
            pictures.push(Picture {
                captured: instant,
                reused: false,
                with_depth: None,
                rgb: preparer.prepare(camera.size, &frame).map_err(model_fault)?,
            });
        }

        let joints = self.joints.sample(instant, self.beat.period);
        Ok(Observation {
            instant,
            pictures,
            joints: joints.expect("every servo has run up to the instant"),
        })
    }

    fn run_arms(&mut self) -> Result<(), End> {
        for gripper in &mut self.arms.grippers {
            gripper.cycle(self.now);
        }

        for (index, servo) in self.arms.servos.iter_mut().enumerate() {
            while servo.at() < self.now {
                let report = servo.cycle();
                if let Some(fault) = &report.fault {
                    return Err(End::Fault(self.rig.arms[index].describe(fault)));
                }
                self.joints.push(index, report);
            }
        }

        for (arm, report) in self.joints.latest().flatten().enumerate() {
            report.show_in(&mut self.scene, arm);
        }
        self.scene.judge(self.now);
        Ok(())
    }

    pub fn send(&mut self, tick: u32, actions: &[Action]) -> Result<(), End> {
        if actions.is_empty() {
            return Ok(());
        }
        let (instant, names) = (self.beat.instant(tick), &self.header.action_names);
        let trajectory = JointTrajectory::new(instant, self.beat.period, names, actions);
        let command = JointCommand::new(BOOT, self.header.episode, u64::from(tick) + 1, trajectory);

        (self.arms.inlet.accept(&command, instant))
            .map_err(|error| End::Fault(format!("a joint command was refused: {error}")))
    }
}

/// The answer to one observation, and the fault that came with it, if one did.
type Responded = (Response, TickTimes, Result<(), End>);

/// Runs an episode in which `respond` answers each observation.
fn run(
    mut world: World<'_>,
    max_steps: u32,
    session: Option<&Session>,
    mut respond: impl FnMut(&Scene, u32, &Observation) -> Responded,
) -> Result<Outcome> {
    let header = world.header;
    let path = session.map(|session| session.episode_path(header.episode));
    let mut writer = (path
        .as_ref()
        .map(|path| Writer::create(path, header.clone())))
    .transpose()?;
    let mut tally = Tally::new(header);

    let end = loop {
        let tick = tally.ticks();
        let observed = (check_length(tally.steps(), max_steps).and_then(|()| world.observe(tick)))
            .and_then(|observation| decided(&world.scene.verdict()).map_or(Ok(observation), Err));
        let observation = match observed {
            Ok(observation) => observation,
            Err(end) => break end,
        };

        let (response, times, health) = respond(&world.scene, tick, &observation);
        let health = health.and_then(|()| world.send(tick, &response.sent));
        let record = TickRecord {
            tick,
            observation,
            response,
            times,
            command_dropped: false,
        };
        tally.add(&record);
        writer
            .as_mut()
            .map(|writer| writer.write(record))
            .transpose()?;

        if let Err(end) = health {
            break end;
        }
    };

    let mut outcome = tally.finish(&end, Some(world.scene.verdict()), max_steps);
    outcome.recording = path;
    writer.map(|writer| writer.finish(&outcome)).transpose()?;
    Ok(outcome)
}

/// One episode of a policy. Each plan is ready for the next tick, as on a healthy live run.
pub fn evaluate(
    world: World<'_>,
    policy: &mut Policy,
    manifest: &Manifest,
    max_steps: u32,
    session: Option<&Session>,
) -> Result<Outcome> {
    let mut stepper = Stepper::begin(&mut policy.observer, manifest, world.header)?;
    let (mut chunk, mut plan_time) = (None, 0.0);

    run(world, max_steps, session, |_, tick, observation| {
        let began = Instant::now();
        let mut ticked = stepper.tick(&mut policy.observer, observation, chunk.take(), |_| ());
        let mut times = TickTimes {
            lateness: 0.0,
            tick: began.elapsed().as_secs_f64(),
            plan: plan_time,
        };

        stepper.act_at_once(&mut ticked, |job| job.run(&mut policy.planner));
        let health = ticked.next.and_then(|job| {
            chunk = job.map(|job| job.run(&mut policy.planner)).transpose()?;
            Ok(())
        });
        plan_time = began.elapsed().as_secs_f64() - times.tick;
        if (ticked.response.arrived.as_ref()).is_some_and(|chunk| chunk.tick == tick) {
            times.plan = plan_time;
        }
        (ticked.response, times, health)
    })
}

/// One episode of the scripted expert.
pub fn demonstrate(world: World<'_>, max_steps: u32, session: &Session) -> Result<Outcome> {
    let mut expert = Expert::new(&world.scene, world.header.seed, world.header.period());
    let mut shown = Vec::new();

    run(world, max_steps, Some(session), |scene, tick, _| {
        let step = expert.step(scene, tick as usize, LOOKAHEAD as usize);
        let layout = (tick == 0).then(|| {
            let mut event = scene.layout();
            event["event"] = "scene".into();
            event
        });
        let decision = step.decision.then(|| json!({"event": "decision"}));
        let changed = std::mem::replace(&mut shown, scene.progress()) != shown;
        let progress = changed.then(|| json!({"event": "progress", "values": shown}));

        let response = Response {
            proposed: Some(step.clean),
            sent: step.executed,
            events: [layout, decision, progress].into_iter().flatten().collect(),
            ..Response::default()
        };
        (response, TickTimes::default(), Ok(()))
    })
}
