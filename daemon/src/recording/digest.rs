//! What a report wants from an episode's ticks, gathered as they pass: smoothness, and a few stills.

use image::{RgbImage, imageops};

use super::skeleton::Skeleton;
use super::{Header, Observation};
use crate::pictures::{jpeg, thumbnail};
use crate::statistics::sparc;

const STILLS: usize = 6;
/// The episode's length is not known ahead, so up to this many evenly spaced stills are kept.
const CANDIDATES: usize = 32;

pub(super) struct Digest {
    pub skeleton: Skeleton,
    rate_hz: f64,
    tips: Option<Vec<f64>>,
    speeds: Vec<f64>,
    /// The first camera's newest picture.
    newest: ([u32; 2], Vec<u8>),
    pictures: usize,
    stride: usize,
    stills: Vec<RgbImage>,
}

impl Digest {
    pub fn new(header: &Header) -> Self {
        Self {
            skeleton: Skeleton::of(header),
            rate_hz: header.rate_hz,
            tips: None,
            speeds: Vec::new(),
            newest: Default::default(),
            pictures: 0,
            stride: 1,
            stills: Vec::new(),
        }
    }

    pub fn add(&mut self, header: &Header, observation: &Observation) {
        let tips = self.skeleton.tips(&observation.joints.measured);
        if let Some(before) = &self.tips {
            let squares = tips
                .iter()
                .zip(before)
                .map(|(now, before)| (now - before).powi(2));
            self.speeds.push(squares.sum::<f64>().sqrt() * self.rate_hz);
        }
        self.tips = Some(tips);

        let first = header.cameras.first().zip(observation.pictures.first());
        let Some((camera, picture)) = first else {
            return;
        };
        if self.stills.len() == CANDIDATES {
            self.stills = self.stills.drain(..).step_by(2).collect();
            self.stride *= 2;
        }
        if self.pictures.is_multiple_of(self.stride) {
            self.stills.extend(thumbnail(camera.size, &picture.rgb));
        }
        self.newest = (camera.size, picture.rgb.clone());
        self.pictures += 1;
    }

    pub fn sparc(&self) -> Option<f64> {
        sparc(&self.speeds, self.rate_hz)
    }

    /// One JPEG, with stills from the first tick to the last in a row.
    pub fn stills(&self) -> Option<Vec<u8>> {
        let (width, height) = self.stills.first()?.dimensions();
        let last = thumbnail(self.newest.0, &self.newest.1)?;
        let earlier =
            (0..STILLS - 1).map(|still| &self.stills[still * self.stills.len() / (STILLS - 1)]);

        let mut row = RgbImage::new(width * STILLS as u32, height);
        for (place, still) in (0..).zip(earlier.chain([&last])) {
            imageops::replace(&mut row, still, i64::from(place * width), 0);
        }
        jpeg([row.width(), height], &row).ok()
    }
}
