//! Times a policy's stages, from camera bytes to joint targets, over whole plan cycles.

use std::time::Instant;

use anyhow::{Context, Result};
use crossbeam::channel::{TryRecvError, bounded};
use tactus_drivers::clock;
use tactus_models::{Manifest, Observer, Parity, PlanInput, Planner, Policy, Preparer, noise};

use crate::control::budget::{Cadence, Measured};
use crate::timings::Timings;

#[derive(Default)]
pub struct Stages {
    /// Empty without language.
    pub instruct: Timings,
    pub prepare: Timings,
    pub encode: Timings,
    pub remember: Timings,
    /// The three above, together.
    pub tick: Timings,
    pub plan: Timings,
    /// One plan, and all the ticks since the plan before it.
    pub cycle: Timings,
}

impl From<&Stages> for Measured {
    /// Not the worst case: the loop catches up after a rare slow tick.
    fn from(stages: &Stages) -> Self {
        Self {
            tick: stages.tick.quantile(0.9),
            plan: stages.plan.quantile(0.9),
        }
    }
}

/// When the planner of a rehearsal works.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Planning {
    /// Once a cycle, while the ticks go on.
    Beside,
    /// Once a cycle, while the ticks wait.
    Between,
    /// All the time.
    Constantly,
}

impl From<Cadence> for Planning {
    fn from(cadence: Cadence) -> Self {
        match cadence {
            Cadence::Beat => Self::Beside,
            Cadence::Wait => Self::Between,
        }
    }
}

/// An episode without a robot: the same frames and joints on every tick.
struct Ticks<'a> {
    manifest: &'a Manifest,
    observer: &'a mut Observer,
    cameras: Vec<(Preparer, [u32; 2], Vec<u8>)>,
    /// The step that memory has reached, which starts again at `max_steps`.
    step: u32,
    stages: Stages,
}

fn seconds<T>(timings: &mut Timings, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    timings.record(start.elapsed().as_secs_f64());
    result
}

impl<'a> Ticks<'a> {
    /// The frames are the reference episode's, or noise where it has none.
    fn begin(manifest: &'a Manifest, observer: &'a mut Observer, parity: &Parity) -> Result<Self> {
        let mut cameras = Vec::new();
        for (spec, frame) in manifest.cameras.iter().zip(&parity.frames) {
            let frame = frame.clone().unwrap_or_else(|| {
                let values = (noise(0, 0, 4099).into_iter()).map(|x| (128.0 + 50.0 * x) as u8);
                let bytes = spec.source[0] as usize * spec.source[1] as usize * 3;
                values.cycle().take(bytes).collect()
            });
            cameras.push((Preparer::new(spec)?, spec.source, frame));
        }

        let mut stages = Stages::default();
        observer.reset();
        if let Some(instruction) = &parity.instruction {
            seconds(&mut stages.instruct, || observer.begin(Some(instruction)))?;
        }
        Ok(Self {
            manifest,
            observer,
            cameras,
            step: 0,
            stages,
        })
    }

    fn prepare(&mut self) -> Result<Vec<Vec<u8>>> {
        (self.cameras.iter_mut())
            .map(|(preparer, size, frame)| Ok(preparer.prepare(*size, frame)?))
            .collect()
    }

    /// Fills memory as so many ticks would. One observation serves for all.
    fn skip(&mut self, ticks: u32) -> Result<()> {
        if ticks > 0 {
            let images = self.prepare()?;
            self.observer.encode(&images, &self.manifest.state.offset)?;
        }
        for step in (0..ticks).step_by(self.manifest.timing.stride as usize) {
            self.observer.remember(step)?;
        }
        self.step = ticks.next_multiple_of(self.manifest.timing.stride);
        Ok(())
    }

    /// Runs a tick, unless the policy does not look on it. Gives the input of a plan that is due.
    fn run(&mut self, tick: u32) -> Result<Option<PlanInput>> {
        let timing = &self.manifest.timing;
        if !timing.looks_on(tick, tick.next_multiple_of(timing.execute)) {
            return Ok(None);
        }
        if self.step >= timing.max_steps {
            self.observer.reset();
            self.step = 0;
        }

        let start = Instant::now();
        let images = self.prepare()?;
        let (observer, stages) = (&mut *self.observer, &mut self.stages);
        stages.prepare.record(start.elapsed().as_secs_f64());
        seconds(&mut stages.encode, || {
            observer.encode(&images, &self.manifest.state.offset)
        })?;
        seconds(&mut stages.remember, || observer.remember(self.step))?;
        let input = (tick.is_multiple_of(timing.execute)).then(|| observer.plan_input(&images));
        stages.tick.record(start.elapsed().as_secs_f64());

        self.step += timing.stride;
        Ok(input)
    }

    fn finish(self) -> Stages {
        self.observer.reset();
        self.stages
    }
}

fn plan(
    planner: &mut Planner,
    manifest: &Manifest,
    input: &PlanInput,
    timings: &mut Timings,
) -> Result<()> {
    let seed = timings.count();
    seconds(timings, || {
        let noise = noise(seed, 0, planner.noise_len());
        planner.plan(input, &noise, &manifest.action.offset)
    })?;
    Ok(())
}

/// Runs ticks and plans in turn for as long as `go_on(ticks so far)` says, with memory as it would
/// be after `from_tick` ticks.
pub fn measure(
    policy: &mut Policy,
    manifest: &Manifest,
    from_tick: u32,
    go_on: impl Fn(u32) -> bool,
) -> Result<Stages> {
    let mut ticks = Ticks::begin(manifest, &mut policy.observer, &policy.parity)?;
    ticks.skip(from_tick)?;

    // The first plan follows a single tick, so it ends no whole cycle.
    let mut cycle = 0.0;
    for tick in (0..).take_while(|&tick| go_on(tick)) {
        let began = Instant::now();
        let input = ticks.run(tick)?;
        if let Some(input) = &input {
            plan(&mut policy.planner, manifest, input, &mut ticks.stages.plan)?;
        }

        cycle += began.elapsed().as_secs_f64();
        if input.is_some() {
            let seconds = std::mem::take(&mut cycle);
            if tick > 0 {
                ticks.stages.cycle.record(seconds);
            }
        }
    }
    Ok(ticks.finish())
}

/// Like `measure`, but as the daemon runs: at the bundle's rate, which leaves the caches cold, and
/// with the planner on a thread of its own.
pub fn rehearse(
    policy: &mut Policy,
    manifest: &Manifest,
    planning: Planning,
    go_on: impl Fn(u32) -> bool,
) -> Result<Stages> {
    let Policy {
        observer,
        planner,
        parity,
    } = policy;
    let mut ticks = Ticks::begin(manifest, observer, parity)?;

    let plans = std::thread::scope(|scope| {
        let (jobs, queued) = bounded::<PlanInput>(1);
        let (done, idle) = bounded(1);
        let planner = scope.spawn(move || -> Result<_> {
            let mut timings = Timings::default();
            planner.settle()?;
            while let Some(input) = done.send(()).ok().and_then(|()| queued.recv().ok()) {
                plan(planner, manifest, &input, &mut timings)?;
                while planning == Planning::Constantly
                    && matches!(queued.try_recv(), Err(TryRecvError::Empty))
                {
                    plan(planner, manifest, &input, &mut timings)?;
                }
            }
            Ok(timings)
        });

        // If the planner fails, these sends and receives return at once, and `join` says why.
        idle.recv().ok();
        let (mut due, mut in_flight) = (clock::now(), false);
        for tick in (0..).take_while(|&tick| go_on(tick)) {
            clock::sleep_until(due);
            due = due.plus(manifest.timing.period());
            let Some(input) = ticks.run(tick)? else {
                continue;
            };
            if in_flight && planning == Planning::Constantly {
                continue;
            }

            if in_flight {
                idle.recv().ok();
            }
            jobs.send(input).ok();
            in_flight = planning != Planning::Between;
            if !in_flight {
                idle.recv().ok();
            }
            due = due.max(clock::now());
        }

        drop((jobs, idle));
        planner.join().ok().context("the planner has panicked")?
    })?;

    Ok(Stages {
        plan: plans,
        ..ticks.finish()
    })
}
