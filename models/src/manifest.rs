//! `policy.toml`: what a bundle says about itself, and the checks that need no graph.

use std::collections::{BTreeMap, HashSet};
use std::path::{Component, Path};

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const FORMAT: i64 = 1;
const MAX_STEPS: u32 = 1_000_000;
const MAX_IMAGE_SIDE: u32 = 8192;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub format: i64,
    pub name: String,
    pub(crate) reference: String,
    pub timing: Timing,
    pub state: Channels,
    pub action: Channels,
    pub cameras: Vec<CameraSpec>,
    pub(crate) graphs: Graphs,
    #[serde(default)]
    pub(crate) memory: Vec<MemorySpec>,
    pub(crate) sampler: SamplerSpec,
    pub(crate) files: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Timing {
    pub rate_hz: f64,
    /// Actions in a chunk.
    pub horizon: u32,
    /// Ticks from one plan to the next.
    pub execute: u32,
    pub max_steps: u32,
}

/// Named values that the model reads or writes as `(value - offset) / scale`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Channels {
    kind: Option<ActionKind>,
    pub names: Vec<String>,
    pub units: Vec<String>,
    pub offset: Vec<f64>,
    pub scale: Vec<f64>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ActionKind {
    Absolute,
}

/// A camera as the policy was trained on it. Sizes are width and height in pixels.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CameraSpec {
    pub name: String,
    pub source: [u32; 2],
    /// x, y, width and height within the source.
    pub crop: [u32; 4],
    pub size: [u32; 2],
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Graphs {
    pub encode: String,
    pub remember: Option<String>,
    pub time: Option<String>,
    pub condition: Option<String>,
    pub denoise: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct MemorySpec {
    pub kind: MemoryKind,
    pub input: String,
    pub output: String,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum MemoryKind {
    Carry,
    Cache,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase", deny_unknown_fields)]
pub(crate) enum SamplerSpec {
    Euler {
        steps: u32,
        noise_time: u8,
        clamp: Option<f32>,
    },
}

fn require(holds: bool, field: &str, problem: impl Into<String>) -> Result<()> {
    if holds {
        Ok(())
    } else {
        Err(Error::manifest(field, problem))
    }
}

fn require_distinct<'a>(field: &str, names: impl IntoIterator<Item = &'a String>) -> Result<()> {
    let mut seen = HashSet::new();
    names
        .into_iter()
        .try_for_each(|name| require(seen.insert(name), field, format!("`{name}` stands twice")))
}

impl Manifest {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        // The version comes first: a newer format would otherwise fail on some unknown key.
        let table: toml::Table = toml::from_str(text)?;
        if let Some(format) = table.get("format").and_then(toml::Value::as_integer) {
            let problem =
                format!("this Tactus reads format {FORMAT}, not {format}; upgrade Tactus");
            require(format == FORMAT, "format", problem)?;
        }

        let manifest: Self = toml::from_str(text)?;
        manifest.check()?;
        Ok(manifest)
    }

    fn check(&self) -> Result<()> {
        self.timing.check()?;
        self.state.check("state")?;
        self.action.check("action")?;
        let problem = "is missing; say what the actions mean, such as kind = \"absolute\"";
        require(self.action.kind.is_some(), "action.kind", problem)?;
        require(
            self.state.kind.is_none(),
            "state.kind",
            "only actions have a kind; remove it",
        )?;

        require(
            !self.cameras.is_empty(),
            "cameras",
            "needs at least one camera",
        )?;
        require_distinct("cameras", self.cameras.iter().map(|camera| &camera.name))?;
        self.cameras.iter().try_for_each(CameraSpec::check)?;

        require_distinct("memory", self.memory.iter().map(|memory| &memory.input))?;
        let has_graph = self.memory.is_empty() || self.graphs.remember.is_some();
        require(has_graph, "graphs.remember", "is needed by [[memory]]")?;

        let SamplerSpec::Euler {
            steps,
            noise_time,
            clamp,
        } = self.sampler;
        require(
            (1..=1000).contains(&steps),
            "sampler.steps",
            "must be from 1 to 1000",
        )?;
        require(noise_time <= 1, "sampler.noise_time", "must be 0 or 1")?;
        require(
            clamp.is_none_or(|limit| limit > 0.0),
            "sampler.clamp",
            "must be above 0",
        )?;

        self.files.keys().try_for_each(|file| {
            let inside = (Path::new(file).components()).all(|c| matches!(c, Component::Normal(_)));
            require(
                inside,
                "files",
                format!("`{file}` leaves the bundle's folder"),
            )
        })
    }
}

impl Timing {
    /// Seconds between ticks.
    pub fn period(&self) -> f64 {
        1.0 / self.rate_hz
    }

    fn check(&self) -> Result<()> {
        let rate = (0.1..=200.0).contains(&self.rate_hz);
        require(rate, "timing.rate_hz", "must be from 0.1 to 200")?;
        let execute = (1..=self.horizon).contains(&self.execute);
        let problem = format!("must be from 1 to the horizon, {}", self.horizon);
        require(execute, "timing.execute", problem)?;
        let steps = (1..=MAX_STEPS).contains(&self.max_steps);
        require(
            steps,
            "timing.max_steps",
            format!("must be from 1 to {MAX_STEPS}"),
        )
    }
}

impl Channels {
    pub(crate) fn normalise(&self, values: &[f64], into: &mut [f32]) {
        for (channel, (value, out)) in values.iter().zip(into).enumerate() {
            *out = ((value - self.offset[channel]) / self.scale[channel]) as f32;
        }
    }

    pub(crate) fn denormalise(&self, values: &[f32]) -> Vec<f64> {
        (values.iter().zip(&self.scale).zip(&self.offset))
            .map(|((&value, scale), offset)| f64::from(value) * scale + offset)
            .collect()
    }

    fn check(&self, table: &str) -> Result<()> {
        let count = self.names.len();
        require(
            count > 0,
            &format!("{table}.names"),
            "needs at least one name",
        )?;
        require_distinct(&format!("{table}.names"), &self.names)?;

        for (key, length) in [
            ("units", self.units.len()),
            ("offset", self.offset.len()),
            ("scale", self.scale.len()),
        ] {
            let problem = format!("has {length} entries for {count} names; give one for each");
            require(length == count, &format!("{table}.{key}"), problem)?;
        }

        for ((name, offset), scale) in self.names.iter().zip(&self.offset).zip(&self.scale) {
            let problem = format!("{name} has {offset}; it must be a finite number");
            require(offset.is_finite(), &format!("{table}.offset"), problem)?;
            let problem = format!(
                "{name} has {scale}; it must be finite and above 0, also if {name} never moved"
            );
            require(
                scale.is_finite() && *scale > 0.0,
                &format!("{table}.scale"),
                problem,
            )?;
        }
        Ok(())
    }
}

impl CameraSpec {
    /// Bytes in one prepared image.
    pub fn prepared_len(&self) -> usize {
        self.size[0] as usize * self.size[1] as usize * 3
    }

    pub(crate) fn check(&self) -> Result<()> {
        let field = |key: &str| format!("cameras.{}.{key}", self.name);

        for (key, sides) in [("source", self.source), ("size", self.size)] {
            let fits = sides.iter().all(|side| (1..=MAX_IMAGE_SIDE).contains(side));
            require(
                fits,
                &field(key),
                format!("sides must be from 1 to {MAX_IMAGE_SIDE}"),
            )?;
        }

        let [x, y, width, height] = self.crop;
        let inside = width > 0
            && height > 0
            && x.saturating_add(width) <= self.source[0]
            && y.saturating_add(height) <= self.source[1];
        let problem = format!("x, y, width and height must lie within {:?}", self.source);
        require(inside, &field("crop"), problem)
    }
}
