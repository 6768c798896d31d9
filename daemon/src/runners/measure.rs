//! Times a policy's stages, from camera bytes to joint targets, over whole plan cycles.

use std::time::Instant;

use anyhow::Result;
use tactus_models::{Manifest, Policy, Preparer, noise};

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
}

/// Runs ticks for as long as `go_on(ticks so far)` says, on frames of noise. Ticks on which the
/// policy does not look are passed over.
pub fn measure(
    policy: &mut Policy,
    manifest: &Manifest,
    go_on: impl Fn(u32) -> bool,
) -> Result<Stages> {
    let Policy {
        observer,
        planner,
        parity,
    } = policy;

    let mut cameras = Vec::new();
    for spec in &manifest.cameras {
        let values = noise(0, 0, 4099)
            .into_iter()
            .map(|x| (128.0 + 50.0 * x) as u8);
        let bytes = spec.source[0] as usize * spec.source[1] as usize * 3;
        let frame: Vec<u8> = values.cycle().take(bytes).collect();
        cameras.push((Preparer::new(spec)?, spec.source, frame));
    }

    let mut stages = Stages::default();
    if let Some(instruction) = &parity.instruction {
        let start = Instant::now();
        observer.begin(Some(instruction))?;
        stages.instruct.record(start.elapsed().as_secs_f64());
    }

    let timing = &manifest.timing;
    let looks = (0..).step_by(timing.stride as usize);
    for tick in looks.take_while(|&tick| go_on(tick)) {
        if tick.is_multiple_of(timing.max_steps.next_multiple_of(timing.stride)) {
            observer.reset();
        }

        let start = Instant::now();
        let images = (cameras.iter_mut())
            .map(|(preparer, size, frame)| preparer.prepare(*size, frame))
            .collect::<Result<Vec<_>, _>>()?;
        let prepared = Instant::now();
        observer.encode(&images, &manifest.state.offset)?;
        let encoded = Instant::now();
        observer.remember(tick)?;
        let input = observer.plan_input(&images);
        let remembered = Instant::now();

        if tick.is_multiple_of(timing.execute) {
            let noise = noise(0, tick, planner.noise_len());
            planner.plan(&input, &noise, &manifest.action.offset)?;
            stages.plan.record(remembered.elapsed().as_secs_f64());
        }
        stages.prepare.record((prepared - start).as_secs_f64());
        stages.encode.record((encoded - prepared).as_secs_f64());
        stages.remember.record((remembered - encoded).as_secs_f64());
        stages.tick.record((remembered - start).as_secs_f64());
    }

    observer.reset();
    Ok(stages)
}
