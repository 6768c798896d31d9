//! What a report wants from an episode's ticks, gathered as they pass: smoothness, and a few stills.

use image::{RgbImage, imageops};
use jpeg_encoder::{ColorType, Encoder};

use super::skeleton::Skeleton;
use super::{Header, Observation};
use crate::statistics::sparc;

const STILLS: usize = 6;
const STILL_SIDE: u32 = 96;
const QUALITY: u8 = 80;
/// The episode's length is not known ahead, so up to this many evenly spaced stills are kept.
const CANDIDATES: usize = 32;

pub(super) struct Digest {
    pub skeleton: Skeleton,
    rate_hz: f64,
    tips: Option<Vec<f64>>,
    speeds: Vec<f64>,
    /// The first camera's newest picture.
    newest: RgbImage,
    pictures: usize,
    stride: usize,
    stills: Vec<RgbImage>,
}

fn shrunk(picture: &RgbImage) -> RgbImage {
    let longest = picture.width().max(picture.height()).max(STILL_SIDE);
    let side = |side: u32| (side * STILL_SIDE / longest).max(1);
    imageops::thumbnail(picture, side(picture.width()), side(picture.height()))
}

impl Digest {
    pub fn new(header: &Header) -> Self {
        Self {
            skeleton: Skeleton::of(header),
            rate_hz: header.rate_hz,
            tips: None,
            speeds: Vec::new(),
            newest: RgbImage::default(),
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
        let Some(picture) = first.and_then(|(camera, picture)| {
            RgbImage::from_raw(camera.size[0], camera.size[1], picture.rgb.clone())
        }) else {
            return;
        };
        if self.stills.len() == CANDIDATES {
            self.stills = self.stills.drain(..).step_by(2).collect();
            self.stride *= 2;
        }
        if self.pictures.is_multiple_of(self.stride) {
            self.stills.push(shrunk(&picture));
        }
        (self.newest, self.pictures) = (picture, self.pictures + 1);
    }

    pub fn sparc(&self) -> Option<f64> {
        sparc(&self.speeds, self.rate_hz)
    }

    /// One JPEG, with stills from the first tick to the last in a row.
    pub fn stills(&self) -> Option<Vec<u8>> {
        let (width, height) = self.stills.first()?.dimensions();
        let last = shrunk(&self.newest);
        let earlier =
            (0..STILLS - 1).map(|still| &self.stills[still * self.stills.len() / (STILLS - 1)]);

        let mut row = RgbImage::new(width * STILLS as u32, height);
        for (place, still) in (0..).zip(earlier.chain([&last])) {
            imageops::replace(&mut row, still, i64::from(place * width), 0);
        }
        let mut jpeg = Vec::new();
        let encoder = Encoder::new(&mut jpeg, QUALITY);
        encoder
            .encode(&row, row.width() as u16, height as u16, ColorType::Rgb)
            .ok()?;
        Some(jpeg)
    }
}
