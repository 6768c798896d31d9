//! How noise becomes a chunk. Every sampler is a table of steps of one form.

mod diffusion;

use serde::Deserialize;

use self::diffusion::DiffusionSpec;
use crate::Result;
use crate::manifest::require;

#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase", deny_unknown_fields)]
pub(crate) enum SamplerSpec {
    Direct {},
    Euler {
        steps: u32,
        noise_time: u8,
        clamp: Option<f32>,
    },
    Ddpm(DiffusionSpec),
    Ddim(DiffusionSpec),
}

impl SamplerSpec {
    pub fn check(&self) -> Result<()> {
        match self {
            Self::Direct {} => Ok(()),
            Self::Euler {
                steps,
                noise_time,
                clamp,
            } => {
                let fits = (1..=1000).contains(steps);
                require(fits, "sampler.steps", "must be from 1 to 1000")?;
                require(*noise_time <= 1, "sampler.noise_time", "must be 0 or 1")?;
                let fits = clamp.is_none_or(|limit| limit > 0.0);
                require(fits, "sampler.clamp", "must be above 0")
            }
            Self::Ddpm(spec) => {
                let problem = "belongs to ddim; remove it";
                require(spec.eta.is_none(), "sampler.eta", problem).and(spec.check())
            }
            Self::Ddim(spec) => spec.check(),
        }
    }
}

/// `(sample * x + prediction * p) / divisor`, of the sample x and the denoiser's output p.
#[derive(Clone, Copy)]
struct Mix {
    sample: f32,
    prediction: f32,
    divisor: f32,
}

impl Mix {
    const SAMPLE: Self = Self::new(1.0, 0.0, 1.0);
    const PREDICTION: Self = Self::new(0.0, 1.0, 1.0);

    const fn new(sample: f32, prediction: f32, divisor: f32) -> Self {
        Self {
            sample,
            prediction,
            divisor,
        }
    }

    fn of(self, x: f32, prediction: f32) -> f32 {
        (self.sample * x + self.prediction * prediction) / self.divisor
    }
}

/// The next sample is a weighted sum of the clipped clean estimate, another mix, and fresh noise.
pub(crate) struct Step {
    pub time: f32,
    clean: Mix,
    clip: Option<f32>,
    clean_weight: f32,
    rest: Mix,
    rest_weight: f32,
    noise_weight: f32,
}

/// NaN stays NaN, so that it is caught rather than hidden.
fn bounded(value: f32, limit: Option<f32>) -> f32 {
    limit.map_or(value, |limit| value.clamp(-limit, limit))
}

impl Step {
    fn plain(time: f32, next: Mix) -> Self {
        Self {
            time,
            clean: Mix::SAMPLE,
            clip: None,
            clean_weight: 0.0,
            rest: next,
            rest_weight: 1.0,
            noise_weight: 0.0,
        }
    }

    pub fn update(&self, x: &mut [f32], prediction: &[f32], noise: &[f32]) {
        for ((x, &prediction), noise) in x.iter_mut().zip(prediction).zip(noise) {
            let clean = bounded(self.clean.of(*x, prediction), self.clip);
            *x = self.clean_weight * clean
                + self.rest_weight * self.rest.of(*x, prediction)
                + self.noise_weight * noise;
        }
    }
}

pub(crate) struct Sampler {
    pub steps: Vec<Step>,
    /// The denoiser's output that the steps read.
    pub output: &'static str,
    /// Samples of noise in a plan: the start, then one for each step that adds any.
    pub draws: usize,
    clamp: Option<f32>,
}

impl Sampler {
    pub fn new(spec: &SamplerSpec) -> Self {
        let diffusion = |steps: Vec<Step>, adds_noise: bool| Self {
            draws: if adds_noise { steps.len() } else { 1 },
            steps,
            output: "prediction",
            clamp: None,
        };

        match *spec {
            SamplerSpec::Direct {} => Self {
                steps: vec![Step::plain(0.0, Mix::PREDICTION)],
                output: "actions",
                draws: 0,
                clamp: None,
            },
            SamplerSpec::Euler {
                steps,
                noise_time,
                clamp,
            } => {
                let start = f32::from(noise_time);
                let size = (1.0 - 2.0 * start) / steps as f32;
                let step = |step| Step::plain(start + step as f32 * size, Mix::new(1.0, size, 1.0));
                Self {
                    steps: (0..steps).map(step).collect(),
                    output: "velocity",
                    draws: 1,
                    clamp,
                }
            }
            SamplerSpec::Ddpm(ref spec) => diffusion(spec.ddpm(), true),
            SamplerSpec::Ddim(ref spec) => diffusion(spec.ddim(), spec.eta > Some(0.0)),
        }
    }

    pub fn finish(&self, x: &mut [f32]) {
        x.iter_mut().for_each(|x| *x = bounded(*x, self.clamp));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sampler(keys: &str) -> Sampler {
        let spec: SamplerSpec = toml::from_str(&keys.replace(", ", "\n")).unwrap();
        spec.check().unwrap();
        Sampler::new(&spec)
    }

    fn euler(noise_time: u8) -> Sampler {
        sampler(&format!(
            "kind = 'euler', steps = 4, noise_time = {noise_time}, clamp = 1.0"
        ))
    }

    fn diffusion(kind: &str, steps: u32) -> Sampler {
        sampler(&format!(
            "kind = '{kind}', steps = {steps}, train_steps = 100, clip = 1.0, \
             schedule = 'squaredcos_cap_v2', prediction = 'epsilon'"
        ))
    }

    fn times(sampler: &Sampler) -> Vec<f32> {
        sampler.steps.iter().map(|step| step.time).collect()
    }

    #[test]
    fn time_and_update_run_from_noise_to_action_either_way() {
        for (noise_time, expected, moved) in [
            (0, [0.0, 0.25, 0.5, 0.75], 0.5),
            (1, [1.0, 0.75, 0.5, 0.25], -0.5),
        ] {
            let sampler = euler(noise_time);
            let mut x = [0.0];
            sampler.steps[0].update(&mut x, &[2.0], &[0.0]);

            assert_eq!(times(&sampler), expected);
            assert_eq!(x, [moved]);
        }
    }

    #[test]
    fn diffusion_steps_lead_from_zero_and_only_ddpm_draws_more_noise() {
        let (ddpm, ddim) = (diffusion("ddpm", 100), diffusion("ddim", 16));

        assert_eq!((times(&ddpm)[0], ddpm.draws), (99.0, 100));
        assert_eq!((&times(&ddim)[..2], ddim.draws), (&[90.0, 84.0][..], 1));
        assert_eq!(ddpm.steps[99].noise_weight, 0.0);
    }

    #[test]
    fn neither_clamp_nor_clip_hides_nan() {
        let mut x = [3.0, f32::NAN];
        euler(0).finish(&mut x);
        assert_eq!(x[0], 1.0);
        assert!(x[1].is_nan());

        for prediction in [f32::NAN, f32::INFINITY] {
            let mut x = [0.5];
            diffusion("ddpm", 100).steps[50].update(&mut x, &[prediction], &[0.0]);
            assert!(x[0].is_nan());
        }
    }
}
