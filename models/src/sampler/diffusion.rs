//! The coefficients of DDPM and DDIM.
//!
//! They are worked out in f32, in the order that `diffusers` does it. One minus a ratio near 1
//! keeps few digits there, so exact coefficients would give other actions than the policy's
//! authors saw.

use serde::Deserialize;

use super::{Mix, Step};
use crate::Result;
use crate::manifest::require;

const MAX_TRAIN_STEPS: usize = 10_000;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct DiffusionSpec {
    steps: usize,
    train_steps: usize,
    schedule: Schedule,
    betas: Option<[f64; 2]>,
    prediction: Prediction,
    clip: Option<f32>,
    pub(super) eta: Option<f32>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Schedule {
    SquaredcosCapV2,
    Linear,
    ScaledLinear,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Prediction {
    Epsilon,
    Sample,
    #[serde(rename = "v_prediction")]
    V,
}

/// One step's place in the schedule.
struct Level {
    time: usize,
    /// The signal's share of the variance, now and after the step.
    signal: f32,
    next_signal: f32,
}

impl DiffusionSpec {
    pub(super) fn check(&self) -> Result<()> {
        let fits = (1..=MAX_TRAIN_STEPS).contains(&self.train_steps);
        let problem = format!("must be from 1 to {MAX_TRAIN_STEPS}");
        require(fits, "sampler.train_steps", problem)?;
        let fits = (1..=self.train_steps).contains(&self.steps);
        let problem = format!("must be from 1 to train_steps, {}", self.train_steps);
        require(fits, "sampler.steps", problem)?;

        let fits = (self.betas.iter().flatten()).all(|&beta| beta > 0.0 && beta < 1.0);
        require(fits, "sampler.betas", "must lie between 0 and 1")?;
        let fits = self.clip.is_none_or(|limit| limit > 0.0);
        require(fits, "sampler.clip", "must be above 0")?;
        let fits = self.eta.is_none_or(|eta| (0.0..=1.0).contains(&eta));
        require(fits, "sampler.eta", "must be from 0 to 1")
    }

    fn beta(&self, time: usize) -> f32 {
        let [first, last] = self.betas.unwrap_or([1e-4, 0.02]);
        let share = time as f64 / (self.train_steps - 1).max(1) as f64;
        let between = |first: f64, last: f64| (first + (last - first) * share) as f32;
        let cosine = |time: usize| {
            let phase = (time as f64 / self.train_steps as f64 + 0.008) / 1.008;
            (phase * std::f64::consts::FRAC_PI_2).cos().powi(2)
        };

        match self.schedule {
            Schedule::SquaredcosCapV2 => (1.0 - cosine(time + 1) / cosine(time)).min(0.999) as f32,
            Schedule::Linear => between(first, last),
            Schedule::ScaledLinear => between(first.sqrt(), last.sqrt()).powi(2),
        }
    }

    fn levels(&self) -> impl Iterator<Item = Level> {
        // PyTorch keeps a running product in f64, and rounds each result.
        let signals: Vec<_> = (0..self.train_steps)
            .scan(1.0, |product, time| {
                *product *= f64::from(1.0 - self.beta(time));
                Some(*product as f32)
            })
            .collect();

        let gap = self.train_steps / self.steps;
        (0..self.steps).rev().map(move |step| Level {
            time: step * gap,
            signal: signals[step * gap],
            next_signal: step.checked_sub(1).map_or(1.0, |next| signals[next * gap]),
        })
    }

    /// The clean sample and the noise that a prediction implies.
    fn estimates(&self, level: &Level) -> (Mix, Mix) {
        let (signal, noise) = (level.signal.sqrt(), (1.0 - level.signal).sqrt());
        match self.prediction {
            Prediction::Epsilon => (Mix::new(1.0, -noise, signal), Mix::PREDICTION),
            Prediction::Sample => (Mix::PREDICTION, Mix::new(1.0, -signal, noise)),
            Prediction::V => (Mix::new(signal, -noise, 1.0), Mix::new(noise, signal, 1.0)),
        }
    }

    pub(super) fn ddpm(&self) -> Vec<Step> {
        let step = |level: Level| {
            let (noise, next_noise) = (1.0 - level.signal, 1.0 - level.next_signal);
            let alpha = level.signal / level.next_signal;
            Step {
                time: level.time as f32,
                clean: self.estimates(&level).0,
                clip: self.clip,
                clean_weight: level.next_signal.sqrt() * (1.0 - alpha) / noise,
                rest: Mix::SAMPLE,
                rest_weight: alpha.sqrt() * next_noise / noise,
                noise_weight: level.deviation(),
            }
        };
        self.levels().map(step).collect()
    }

    pub(super) fn ddim(&self) -> Vec<Step> {
        let step = |level: Level| {
            // The noise is the one from before the clean sample is clipped.
            let (clean, noise) = self.estimates(&level);
            let deviation = self.eta.unwrap_or(0.0) * level.deviation();
            Step {
                time: level.time as f32,
                clean,
                clip: self.clip,
                clean_weight: level.next_signal.sqrt(),
                rest: noise,
                rest_weight: (1.0 - level.next_signal - deviation.powi(2)).sqrt(),
                noise_weight: deviation,
            }
        };
        self.levels().map(step).collect()
    }
}

impl Level {
    /// Of the next sample, given this one and the clean one. It is 0 on the last step.
    fn deviation(&self) -> f32 {
        let beta = 1.0 - self.signal / self.next_signal;
        ((1.0 - self.next_signal) / (1.0 - self.signal) * beta).sqrt()
    }
}
