//! The messages of `vla-eval`'s protocol, version 1: MessagePack maps, with NumPy arrays in them.

use std::collections::BTreeMap;
use std::io::Cursor;

use anyhow::{Context, Result, bail, ensure};
use image::{DynamicImage, ImageFormat, ImageReader, Limits};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 1;
const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Hello,
    EpisodeStart,
    Observation,
    EpisodeEnd,
    Error,
}

#[derive(Deserialize)]
pub struct Message<'a> {
    #[serde(rename = "type")]
    pub kind: Kind,
    #[serde(default)]
    pub seq: u64,
    #[serde(borrow, default)]
    pub payload: Payload<'a>,
}

/// What is read of any kind of message. Benchmarks add much else.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Payload<'a> {
    pub protocol_version: Option<u32>,

    pub seed: Option<u64>,
    pub instruction: Option<&'a str>,
    pub task: Task,

    pub step: Option<u64>,
    pub task_description: Option<&'a str>,
    #[serde(borrow)]
    pub images: BTreeMap<&'a str, Array<'a>>,
    /// RoboMME's demonstration, which comes before the first step.
    pub video_history: Option<IgnoredAny>,
    state: Option<Numbers<'a>>,
    states: Option<Numbers<'a>>,
    joint_state: Option<Numbers<'a>>,

    pub metrics: Metrics,
}

#[derive(Default, Deserialize)]
pub struct Task {
    pub episode_idx: Option<u64>,
}

#[derive(Default, Deserialize)]
pub struct Metrics {
    success: Option<Flag>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected true, false or a number")]
enum Flag {
    Truth(bool),
    Score(f64),
}

/// A NumPy array, or with a `format` a picture.
#[derive(Deserialize)]
pub struct Array<'a> {
    data: &'a [u8],
    shape: Vec<u32>,
    dtype: Option<&'a str>,
    format: Option<&'a str>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected an array or a list of numbers")]
enum Numbers<'a> {
    List(Vec<f64>),
    #[serde(borrow)]
    Array(Array<'a>),
}

impl<'a> Message<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let mut reader = rmp_serde::Deserializer::from_read_ref(bytes);
        reader.set_max_depth(MAX_DEPTH);
        serde_path_to_error::deserialize(&mut reader).context("cannot read the message")
    }
}

impl Metrics {
    pub fn success(&self) -> Option<bool> {
        self.success.as_ref().map(|flag| match *flag {
            Flag::Truth(truth) => truth,
            Flag::Score(score) => score != 0.0,
        })
    }
}

impl Payload<'_> {
    /// Benchmarks differ in what they call it.
    pub fn state(&self) -> Result<Vec<f64>> {
        let given = [&self.state, &self.states, &self.joint_state];
        match given.into_iter().flatten().next() {
            None => bail!("the observation has no `state`, `states` or `joint_state`"),
            Some(Numbers::List(values)) => Ok(values.clone()),
            Some(Numbers::Array(Array { data, dtype, .. })) => {
                match (dtype, data.as_chunks(), data.as_chunks()) {
                    (Some("<f4"), (values, []), _) => Ok(values
                        .iter()
                        .map(|x| f32::from_le_bytes(*x).into())
                        .collect()),
                    (Some("<f8"), _, (values, [])) => {
                        Ok(values.iter().map(|x| f64::from_le_bytes(*x)).collect())
                    }
                    _ => bail!("the state is not a whole array of float32 or float64"),
                }
            }
        }
    }
}

impl Array<'_> {
    /// The pixels of a picture that must be RGB, and have `size` (width, height).
    pub fn rgb(&self, size @ [width, height]: [u32; 2]) -> Result<Vec<u8>> {
        let shape = [height, width, 3];
        ensure!(
            self.shape == shape,
            "its shape is {:?}, and the bundle was trained on {shape:?}",
            &self.shape[..self.shape.len().min(8)]
        );
        let format = match self.format {
            Some("png") => ImageFormat::Png,
            Some("jpeg") => ImageFormat::Jpeg,
            None | Some("raw") => {
                let whole = self.data.len() == shape.iter().map(|x| *x as usize).product::<usize>();
                ensure!(
                    self.dtype == Some("|u1") && whole,
                    "it is not a whole uint8 array"
                );
                return Ok(self.data.to_vec());
            }
            Some(_) => bail!("its format is not raw, png or jpeg"),
        };

        let mut reader = ImageReader::with_format(Cursor::new(self.data), format);
        let mut limits = Limits::default();
        (limits.max_image_width, limits.max_image_height) = (Some(width), Some(height));
        reader.limits(limits);
        match reader.decode()? {
            DynamicImage::ImageRgb8(image) if size == <[u32; 2]>::from(image.dimensions()) => {
                Ok(image.into_raw())
            }
            _ => bail!("it does not hold 8-bit RGB pixels of its shape"),
        }
    }
}

pub fn reply(kind: &str, seq: u64, payload: impl Serialize) -> Vec<u8> {
    #[derive(Serialize)]
    struct Reply<'a, T> {
        r#type: &'a str,
        payload: T,
        seq: u64,
        timestamp: f64,
    }

    let reply = Reply {
        r#type: kind,
        payload,
        seq,
        timestamp: tactus_drivers::clock::now().0 as f64 / 1e9,
    };
    rmp_serde::to_vec_named(&reply).expect("a reply is plain data")
}

pub fn action(seq: u64, step: u64, values: &[f64]) -> Vec<u8> {
    #[derive(Serialize)]
    struct Floats {
        __ndarray__: bool,
        #[serde(with = "serde_bytes")]
        data: Vec<u8>,
        dtype: &'static str,
        shape: [usize; 1],
    }

    #[derive(Serialize)]
    struct Answer {
        actions: Floats,
        step: u64,
    }

    let actions = Floats {
        __ndarray__: true,
        data: values.iter().flat_map(|x| x.to_le_bytes()).collect(),
        dtype: "<f8",
        shape: [values.len()],
    };
    reply("action", seq, Answer { actions, step })
}

pub fn error(seq: u64, error: &anyhow::Error) -> Vec<u8> {
    reply(
        "error",
        seq,
        BTreeMap::from([("error", format!("{error:#}"))]),
    )
}
