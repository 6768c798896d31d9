//! How noise becomes a chunk: the times at which the denoiser runs, and the update after each.

use crate::manifest::SamplerSpec;

pub(crate) struct Sampler {
    pub times: Vec<f32>,
    step_size: f32,
    clamp: Option<f32>,
}

impl Sampler {
    pub fn new(spec: &SamplerSpec) -> Self {
        let SamplerSpec::Euler {
            steps,
            noise_time,
            clamp,
        } = *spec;
        let start = f32::from(noise_time);
        let step_size = (1.0 - 2.0 * start) / steps as f32;

        Self {
            times: (0..steps)
                .map(|step| start + step as f32 * step_size)
                .collect(),
            step_size,
            clamp,
        }
    }

    pub fn update(&self, x: &mut [f32], velocity: &[f32]) {
        for (x, velocity) in x.iter_mut().zip(velocity) {
            *x += self.step_size * velocity;
        }
    }

    /// NaN stays NaN, so that it is caught rather than hidden.
    pub fn finish(&self, x: &mut [f32]) {
        if let Some(limit) = self.clamp {
            x.iter_mut().for_each(|x| *x = x.clamp(-limit, limit));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn euler(noise_time: u8) -> Sampler {
        Sampler::new(&SamplerSpec::Euler {
            steps: 4,
            noise_time,
            clamp: Some(1.0),
        })
    }

    #[test]
    fn time_and_update_run_from_noise_to_action_either_way() {
        for (noise_time, times, moved) in [
            (0, [0.0, 0.25, 0.5, 0.75], 0.5),
            (1, [1.0, 0.75, 0.5, 0.25], -0.5),
        ] {
            let sampler = euler(noise_time);
            let mut x = [0.0];
            sampler.update(&mut x, &[2.0]);

            assert_eq!(sampler.times, times);
            assert_eq!(x, [moved]);
        }
    }

    #[test]
    fn clamp_does_not_hide_nan() {
        let mut x = [3.0, f32::NAN];
        euler(0).finish(&mut x);

        assert_eq!(x[0], 1.0);
        assert!(x[1].is_nan());
    }
}
