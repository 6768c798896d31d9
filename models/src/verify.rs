//! Replays a bundle's reference episode and compares every step with what PyTorch computed.

use serde::Serialize;
use serde_json::{Value, json};

use crate::reference::Reference;
use crate::{
    ACTION_TOLERANCE, Bundle, Channels, Error, Manifest, Observer, Planner, Preparer, Result,
};

/// The largest difference allowed in a prepared pixel, in grey levels.
const IMAGE_TOLERANCE: f32 = 1.0;

/// How much of the reference episode a load replays.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extent {
    Whole,
    /// Enough to warm the graphs up, for a bundle that has passed on this very set-up.
    FirstPlan,
}

/// What was compared, and the largest differences found.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Parity {
    pub instruction: Option<String>,
    pub steps: usize,
    pub plans: usize,
    pub merges: usize,
    /// Merges in which PyTorch chose another pair, no less similar than rounding allows.
    pub near_ties: usize,
    /// In normalised units.
    pub action_error: f32,
    /// By joint, of the targets in their own units.
    pub target_error: Vec<f64>,
    pub feature_error: f32,
    /// By camera: the first frame before preparation, where the reference has it.
    #[serde(skip)]
    pub frames: Vec<Option<Vec<u8>>>,
}

/// The largest absolute difference. It is infinite if the lengths differ, or if only one of
/// two values is NaN.
pub fn largest_difference<T: Copy + Into<f64>>(ours: &[T], theirs: &[T]) -> f64 {
    let gaps = (ours.iter().zip(theirs).map(|(&a, &b)| (a.into(), b.into())))
        .filter(|(a, b): &(f64, f64)| a != b && !(a.is_nan() && b.is_nan()))
        .map(|(a, b)| (a - b).abs());
    match gaps.max_by(f64::total_cmp).unwrap_or(0.0) {
        gap if gap.is_nan() || ours.len() != theirs.len() => f64::INFINITY,
        gap => gap,
    }
}

fn compare<T: Copy + Into<f64>>(
    step: usize,
    tensor: &str,
    (ours, theirs): (&[T], &[T]),
    tolerance: f32,
) -> Result<f32> {
    let error = largest_difference(ours, theirs) as f32;
    if error <= tolerance {
        return Ok(error);
    }
    Err(Error::Parity {
        step,
        tensor: tensor.into(),
        error,
        tolerance,
    })
}

/// Compares in normalised units. A joint that never moved may have a scale so small that the
/// reference's float32 cannot resolve the tolerance; then that resolution is the limit.
fn compare_actions(
    step: usize,
    channels: &Channels,
    (ours, theirs): (&[f64], &[f64]),
    tolerance: f32,
) -> Result<f32> {
    let resolution = f64::from(2.0 * f32::EPSILON / ACTION_TOLERANCE);
    let units = (theirs
        .iter()
        .zip(channels.scale.iter().zip(&channels.offset).cycle()))
    .map(|(value, (scale, offset))| scale.max(resolution * value.abs().max(offset.abs())))
    .chain(std::iter::repeat(1.0));
    let [ours, theirs] = [ours, theirs].map(|values| -> Vec<_> {
        (values
            .iter()
            .zip(units.clone())
            .map(|(value, unit)| value / unit))
        .collect()
    });
    compare(step, "actions", (&ours, &theirs), tolerance)
}

/// Holds a plan to f32's tolerance, or to the bound that the bundle states for its joint targets.
fn check_plan(
    step: usize,
    manifest: &Manifest,
    (mut ours, theirs): (Vec<Vec<f64>>, Vec<f64>),
    parity: &mut Parity,
) -> Result<()> {
    let (channels, reduction) = (&manifest.action, manifest.reduction.as_ref());
    let tolerance = reduction.map_or(ACTION_TOLERANCE, |_| f32::MAX);
    let error = compare_actions(step, channels, (&ours.concat(), &theirs), tolerance)?;
    parity.action_error = parity.action_error.max(error);

    let origin = vec![0.0; channels.names.len()];
    let mut theirs: Vec<_> = theirs.chunks(origin.len()).map(<[f64]>::to_vec).collect();
    for chunk in [&mut ours, &mut theirs] {
        channels.make_positions(chunk, &origin, manifest.timing.period());
    }

    for (joint, worst) in parity.target_error.iter_mut().enumerate() {
        let gaps = ours
            .iter()
            .zip(&theirs)
            .map(|(a, b)| (a[joint] - b[joint]).abs());
        *worst = gaps.fold(*worst, f64::max);
        if let Some(bound) = reduction.map(|reduction| reduction.bound[joint])
            && *worst > bound
        {
            return Err(Error::Bound {
                step,
                joint: channels.names[joint].clone(),
                unit: channels.units[joint].clone(),
                error: *worst,
                bound,
            });
        }
    }
    Ok(())
}

/// No arithmetic shows an edited rate, name, unit or crop, so the reference states them too.
fn check_manifest(reference: &Reference<'_>, manifest: &Manifest) -> Result<()> {
    let trained: Value = (reference.text("trained")?.parse())
        .map_err(|_| reference.invalid("trained", "is not JSON"))?;
    let (timing, action) = (&manifest.timing, &manifest.action);

    // Each with what holds if the reference is silent.
    for (field, ours, default) in [
        ("timing.rate_hz", json!(timing.rate_hz), Value::Null),
        ("timing.stride", json!(f64::from(timing.stride)), json!(1.0)),
        (
            "timing.measures_time",
            json!(timing.measures_time),
            json!(true),
        ),
        ("state.names", json!(manifest.state.names), Value::Null),
        ("state.units", json!(manifest.state.units), Value::Null),
        ("action.names", json!(action.names), Value::Null),
        ("action.units", json!(action.units), Value::Null),
        ("action.kind", json!(action.kind), json!("absolute")),
        ("action.absolute", json!(action.absolute), json!([])),
        ("cameras", json!(manifest.cameras), Value::Null),
    ] {
        let theirs = trained.get(field).unwrap_or(&default);
        if ours != theirs.as_f64().map_or_else(|| theirs.clone(), Value::from) {
            let problem =
                format!("is {ours}, but the policy was trained with {theirs}; put that back");
            return Err(Error::manifest(field, problem));
        }
    }
    Ok(())
}

/// Where the reference holds a raw frame, our preparation of it must give its first image.
fn check_preparation(reference: &Reference<'_>, manifest: &Manifest) -> Result<()> {
    for (camera, expected) in manifest.cameras.iter().zip(reference.images(manifest, 0)?) {
        if let Some(source) = reference.source(&camera.name) {
            let ours = Preparer::new(camera)?.prepare(camera.source, source)?;
            let name = format!("image.{}", camera.name);
            compare(0, &name, (&ours, expected), IMAGE_TOLERANCE)?;
        }
    }
    Ok(())
}

/// Returns the reference's instruction, which the observer then follows.
fn check_instruction(reference: &Reference<'_>, observer: &mut Observer) -> Result<String> {
    let text = reference.text("instruction")?;
    observer.begin(Some(text))?;

    let (ours, theirs) = (observer.tokens(), reference.integers("tokens", 0)?);
    if ours == Some(&theirs) {
        return Ok(text.into());
    }
    let ours = ours.unwrap_or_default();
    let problem = format!("are {theirs:?}, but the bundle's tokenizer gives {ours:?}");
    Err(reference.invalid("tokens", &problem))
}

/// Advances memory. Each bank must hold what PyTorch's held, and merge what it merged.
fn check_memory_step(
    reference: &Reference<'_>,
    observer: &mut Observer,
    (step, tolerance): (usize, f32),
    parity: &mut Parity,
) -> Result<()> {
    let mut expected = Vec::new();
    for bank in observer.banks() {
        let name = format!("bank.{}", bank.name);
        let theirs = reference.floats(&name, step)?;
        let error = compare(step, &name, (&bank.tokens, &theirs), tolerance)?;
        parity.feature_error = parity.feature_error.max(error);

        let merge = reference.integers(&format!("merge.{}", bank.name), step)?;
        expected.push((bank.name.clone(), usize::try_from(merge[0]).ok()));
    }
    for (memory, place) in &expected {
        if let Some(place) = *place {
            observer.prefer_merge(memory, place);
        }
    }

    let events = observer.remember(step as u32)?;
    for (memory, theirs) in expected {
        let event = events.iter().find(|event| event.memory == memory);
        let merge = event.and_then(|event| event.merged);
        parity.merges += usize::from(merge.is_some());
        parity.near_ties += usize::from(merge.is_some_and(|merge| merge.near_tie));

        let ours = merge.map(|merge| merge.place);
        if ours != theirs {
            let [ours, theirs] = [ours, theirs].map(|place| match place {
                Some(place) => format!("tokens {place} and {}", place + 1),
                None => "nothing".into(),
            });
            return Err(Error::Merge {
                step,
                memory,
                ours,
                theirs,
            });
        }
    }
    Ok(())
}

/// Makes the episode's plans for this step, of which `done` have been made at earlier ones.
fn check_plans(
    (episode, manifest): (&Reference<'_>, &Manifest),
    (observer, planner): (&Observer, &mut Planner),
    (step, done): (usize, &mut usize),
    parity: &mut Parity,
) -> Result<()> {
    while episode.plan_steps()?.get(*done) == Some(&(step as i64).to_le_bytes()) {
        let noise = match planner.noise_len() {
            0 => Vec::new(),
            _ => episode.floats("noise", *done)?,
        };
        let input = observer.plan_input(&episode.images(manifest, step)?);
        let (ours, theirs) = (
            planner.sample(&input, &noise)?,
            episode.doubles("actions", *done)?,
        );
        check_plan(step, manifest, (ours, theirs), parity)?;
        *done += 1;
        parity.plans += 1;
    }

    if step + 1 == episode.steps()? && *done < episode.plan_steps()?.len() {
        return Err(episode.invalid("plan_step", "must ascend and lie within the episode"));
    }
    Ok(())
}

/// Runs an episode that fixes only inputs and noise, so that its banks merge as they would live.
pub(crate) fn try_episode(
    (episode, manifest): (&Reference<'_>, &Manifest),
    (observer, planner): (&mut Observer, &mut Planner),
    parity: &mut Parity,
) -> Result<()> {
    let instruction = (manifest.reads_language()).then(|| episode.text("instruction"));
    observer.begin(instruction.transpose()?)?;

    let mut plans = 0;
    for step in 0..episode.steps()? {
        let images = episode.images(manifest, step)?;
        observer.encode(&images, &episode.doubles("state", step)?)?;
        observer.remember(step as u32)?;
        parity.steps += 1;
        check_plans(
            (episode, manifest),
            (observer, planner),
            (step, &mut plans),
            parity,
        )?;
    }
    Ok(())
}

pub(crate) fn verify(
    bundle: &Bundle,
    (observer, planner): (&mut Observer, &mut Planner),
    extent: Extent,
) -> Result<Parity> {
    let manifest = &bundle.manifest;
    let bytes = bundle.read(&manifest.reference)?;
    let reference = Reference::new(&manifest.reference, &bytes)?;
    check_manifest(&reference, manifest)?;
    check_preparation(&reference, manifest)?;
    let instruction = (manifest.reads_language())
        .then(|| check_instruction(&reference, observer))
        .transpose()?;

    let mut parity = Parity {
        instruction,
        target_error: vec![0.0; manifest.action.names.len()],
        frames: (manifest.cameras.iter())
            .map(|camera| reference.source(&camera.name).map(<[u8]>::to_vec))
            .collect(),
        ..Parity::default()
    };
    let steps = reference.steps()?;
    if steps > manifest.timing.max_memory_steps() as usize {
        let problem = format!("must allow at least the reference episode's {steps} steps");
        return Err(Error::manifest("timing.max_steps", problem));
    }

    let (tolerance, mut plans) = (manifest.feature_tolerance(), 0);
    for step in 0..steps {
        let images = reference.images(manifest, step)?;
        observer.encode(&images, &reference.doubles("state", step)?)?;
        check_memory_step(&reference, observer, (step, tolerance), &mut parity)?;

        for (name, ours) in observer.named_features() {
            let name = format!("feature.{name}");
            let theirs = reference.floats(&name, step)?;
            let error = compare(step, &name, (ours, &theirs), tolerance)?;
            parity.feature_error = parity.feature_error.max(error);
        }

        parity.steps += 1;
        check_plans(
            (&reference, manifest),
            (observer, planner),
            (step, &mut plans),
            &mut parity,
        )?;
        if extent == Extent::FirstPlan && plans > 0 {
            break;
        }
    }
    Ok(parity)
}
