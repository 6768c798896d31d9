//! An episode of an outside simulator, which waits for each step's action.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use tactus_drivers::clock::Stamp;
use tactus_models::{Manifest, Policy};

use super::stepper::Stepper;
use super::tally::Tally;
use crate::control::episode::check_length;
use crate::control::joints::JointSample;
use crate::control::{Action, End};
use crate::messages::Outcome;
use crate::recording::{Header, Observation, Picture, TickRecord, TickTimes, Writer};

/// What the simulator shows: prepared images and the state, in the bundle's order.
pub struct Seen {
    pub images: Vec<Vec<u8>>,
    pub state: Vec<f64>,
}

pub struct Served {
    pub header: Header,
    max_steps: u32,
    stepper: Stepper,
    tally: Tally,
    path: PathBuf,
    writer: Writer,
    /// The step that has been answered and is yet to be written.
    unwritten: Option<TickRecord>,
    /// Every step's answer, for a client that asks again.
    actions: Vec<Action>,
    /// Why the episode cannot go on.
    over: Option<End>,
}

impl Served {
    pub fn begin(
        policy: &mut Policy,
        manifest: &Manifest,
        header: Header,
        path: PathBuf,
    ) -> Result<Self> {
        Ok(Self {
            max_steps: manifest.timing.max_steps,
            stepper: Stepper::begin(&mut policy.observer, manifest, &header)?,
            tally: Tally::new(&header),
            writer: Writer::create(&path, header.clone())?,
            unwritten: None,
            actions: Vec::new(),
            over: None,
            header,
            path,
        })
    }

    /// The action for step `number`. Only the step that is due looks, and advances memory.
    pub fn step(
        &mut self,
        policy: &mut Policy,
        number: u64,
        look: impl FnOnce() -> Result<Seen>,
    ) -> Result<Action> {
        if let Some(action) = self.actions.get(number as usize) {
            return Ok(action.clone());
        }
        let tick = self.tally.ticks();
        self.write();
        self.over = (self.over.take()).or(check_length(tick, self.max_steps).err());
        if let Some(end) = &self.over {
            bail!("the episode is over: {}", end.reason());
        }
        ensure!(
            number == u64::from(tick),
            "step {number} came, and step {tick} is due; memory must see every step"
        );

        let observation = self.observation(tick, look()?);
        let began = Instant::now();
        let mut ticked = (self.stepper).tick(&mut policy.observer, &observation, None, |_| ());
        let tick_time = began.elapsed().as_secs_f64();
        self.stepper
            .act_at_once(&mut ticked, |job| job.run(&mut policy.planner));

        self.over = ticked.next.err();
        let action = ticked.response.proposed.clone();
        let record = self.unwritten.insert(TickRecord {
            tick,
            observation,
            response: ticked.response,
            times: TickTimes {
                lateness: 0.0,
                tick: tick_time,
                plan: began.elapsed().as_secs_f64() - tick_time,
            },
            command_dropped: false,
        });
        self.tally.add(record);

        if let Some(end) = &self.over {
            bail!("{}", end.reason());
        }
        self.actions.extend(action.clone());
        Ok(action.expect("with no delay, a chunk lasts until the next"))
    }

    fn observation(&self, tick: u32, seen: Seen) -> Observation {
        let instant = Stamp(0).plus(f64::from(tick) * self.header.period());
        let pictures = seen.images.into_iter().map(|rgb| Picture {
            captured: instant,
            reused: false,
            rgb,
            with_depth: None,
        });
        Observation {
            instant,
            pictures: pictures.collect(),
            joints: JointSample {
                commanded: seen.state.clone(),
                measured: seen.state,
                limited: false,
            },
        }
    }

    /// Records the last step. Call it once the answer has left, while the simulator works.
    pub fn write(&mut self) {
        if let Some(Err(error)) = self.unwritten.take().map(|tick| self.writer.write(tick)) {
            let cause = format!("cannot write {}: {error:#}", self.path.display());
            self.over = Some(End::Fault(cause));
        }
    }

    /// `success` is the simulator's verdict, if it gave one.
    pub fn finish(mut self, reason: &str, success: Option<bool>) -> Result<Outcome> {
        self.write();
        let end = self.over.unwrap_or(End::Finished(reason.into()));
        let outcome = Outcome {
            success,
            recording: Some(self.path),
            ..self.tally.finish(&end, None, self.max_steps)
        };
        self.writer.finish(&outcome)?;
        Ok(outcome)
    }
}
