//! Replays a bundle's reference episode and compares every step with what PyTorch computed.

use safetensors::{Dtype, SafeTensors};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{Bundle, Error, Manifest, Observer, Planner, Preparer, Result};

/// The largest difference allowed in an action, in normalised units.
pub const ACTION_TOLERANCE: f32 = 1e-4;
/// The largest difference allowed in a feature.
pub const FEATURE_TOLERANCE: f32 = 1e-3;
/// The largest difference allowed in a prepared pixel, in grey levels.
const IMAGE_TOLERANCE: f32 = 1.0;

/// What was compared, and the largest differences found.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Parity {
    pub steps: usize,
    pub plans: usize,
    pub action_error: f32,
    pub feature_error: f32,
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

struct Reference<'a> {
    file: &'a str,
    tensors: SafeTensors<'a>,
}

impl Reference<'_> {
    fn invalid(&self, name: &str, problem: &str) -> Error {
        Error::file(self.file, format!("`{name}` {problem}"))
    }

    fn bytes(&self, name: &str, dtype: Dtype) -> Result<(&[u8], usize)> {
        let tensor = (self.tensors.tensor(name)).map_err(|_| self.invalid(name, "is missing"))?;
        match tensor.shape().first() {
            Some(&rows) if rows > 0 && tensor.dtype() == dtype => Ok((tensor.data(), rows)),
            _ => Err(self.invalid(name, &format!("must be {dtype} with at least one row"))),
        }
    }

    fn row(&self, name: &str, dtype: Dtype, index: usize) -> Result<&[u8]> {
        let (data, rows) = self.bytes(name, dtype)?;
        let row = data.chunks((data.len() / rows).max(1)).nth(index);
        row.ok_or_else(|| self.invalid(name, "has too few rows"))
    }

    fn floats(&self, name: &str, index: usize) -> Result<Vec<f32>> {
        let (values, _) = self.row(name, Dtype::F32, index)?.as_chunks();
        let values: Vec<_> = values.iter().copied().map(f32::from_le_bytes).collect();
        if !values.iter().all(|value| value.is_finite()) {
            return Err(self.invalid(name, "holds a value that is not a finite number"));
        }
        Ok(values)
    }

    fn doubles(&self, name: &str, index: usize) -> Result<Vec<f64>> {
        Ok(self
            .floats(name, index)?
            .into_iter()
            .map(f64::from)
            .collect())
    }

    fn images(&self, manifest: &Manifest, step: usize) -> Result<Vec<&[u8]>> {
        (manifest.cameras.iter())
            .map(|camera| self.row(&format!("image.{}", camera.name), Dtype::U8, step))
            .collect()
    }

    /// No arithmetic shows an edited rate, name, unit or crop, so the reference states them too.
    fn check_manifest(&self, bytes: &[u8], manifest: &Manifest) -> Result<()> {
        let (_, header) =
            SafeTensors::read_metadata(bytes).map_err(|error| Error::file(self.file, error))?;
        let trained: Value = (header.metadata().as_ref())
            .and_then(|metadata| metadata.get("trained")?.parse().ok())
            .ok_or_else(|| self.invalid("trained", "is missing from the metadata"))?;

        for (field, ours) in [
            ("timing.rate_hz", json!(manifest.timing.rate_hz)),
            ("state.names", json!(manifest.state.names)),
            ("state.units", json!(manifest.state.units)),
            ("action.names", json!(manifest.action.names)),
            ("action.units", json!(manifest.action.units)),
            ("cameras", json!(manifest.cameras)),
        ] {
            let theirs = trained[field]
                .as_f64()
                .map_or_else(|| trained[field].clone(), Value::from);
            if ours != theirs {
                let problem =
                    format!("is {ours}, but the policy was trained with {theirs}; put that back");
                return Err(Error::manifest(field, problem));
            }
        }
        Ok(())
    }

    /// Where the reference holds a raw frame, our preparation of it must give its first image.
    fn check_preparation(&self, manifest: &Manifest) -> Result<()> {
        for (camera, expected) in manifest.cameras.iter().zip(self.images(manifest, 0)?) {
            if let Ok(source) = self.tensors.tensor(&format!("source.{}", camera.name)) {
                let ours = Preparer::new(camera)?.prepare(camera.source, source.data())?;
                let name = format!("image.{}", camera.name);
                compare(0, &name, (&ours, expected), IMAGE_TOLERANCE)?;
            }
        }
        Ok(())
    }
}

pub(crate) fn verify(
    bundle: &Bundle,
    observer: &mut Observer,
    planner: &mut Planner,
) -> Result<Parity> {
    let manifest = &bundle.manifest;
    let file = &manifest.reference;
    let bytes = bundle.read(file)?;
    let tensors = SafeTensors::deserialize(&bytes).map_err(|error| Error::file(file, error))?;
    let reference = Reference { file, tensors };
    reference.check_manifest(&bytes, manifest)?;
    reference.check_preparation(manifest)?;

    let (plan_steps, _) = reference.bytes("plan_step", Dtype::I64)?.0.as_chunks();
    let normalised = |actions: &[f64]| {
        let width = manifest.action.names.len();
        let mut values = vec![0.0; actions.len()];
        for (row, into) in actions.chunks(width).zip(values.chunks_mut(width)) {
            manifest.action.normalise(row, into);
        }
        values
    };

    let mut parity = Parity {
        steps: reference.bytes("state", Dtype::F32)?.1,
        ..Parity::default()
    };
    if parity.steps > manifest.timing.max_steps as usize {
        let problem = format!(
            "must be at least the reference episode's {} steps",
            parity.steps
        );
        return Err(Error::manifest("timing.max_steps", problem));
    }

    for step in 0..parity.steps {
        observer.encode(
            &reference.images(manifest, step)?,
            &reference.doubles("state", step)?,
        )?;
        observer.remember()?;

        for (name, ours) in observer.named_features() {
            let name = format!("feature.{name}");
            let theirs = reference.floats(&name, step)?;
            let error = compare(step, &name, (ours, &theirs), FEATURE_TOLERANCE)?;
            parity.feature_error = parity.feature_error.max(error);
        }

        while plan_steps.get(parity.plans) == Some(&(step as i64).to_le_bytes()) {
            let noise = reference.floats("noise", parity.plans)?;
            let ours = normalised(&planner.plan(&observer.features(), noise)?.concat());
            let theirs = normalised(&reference.doubles("actions", parity.plans)?);
            let error = compare(step, "actions", (&ours, &theirs), ACTION_TOLERANCE)?;
            parity.action_error = parity.action_error.max(error);
            parity.plans += 1;
        }
    }

    if parity.plans < plan_steps.len() {
        return Err(reference.invalid("plan_step", "must ascend and lie within the episode"));
    }
    Ok(parity)
}
