//! `policy.toml`: what a bundle says about itself, and the checks that need no graph.

use std::collections::{BTreeMap, HashSet};
use std::path::{Component, Path};

use serde::{Deserialize, Serialize};

use crate::language::LanguageSpec;
use crate::memory::MemorySpec;
use crate::sampler::SamplerSpec;
use crate::{Channels, Error, Reduction, Result};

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
    /// The external weight files of each graph that has any.
    #[serde(default)]
    pub(crate) weights: BTreeMap<String, Vec<String>>,
    pub(crate) language: Option<LanguageSpec>,
    #[serde(default)]
    pub(crate) memory: Vec<MemorySpec>,
    pub(crate) sampler: SamplerSpec,
    #[serde(rename = "precision")]
    pub reduction: Option<Reduction>,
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
    /// Ticks from one step of memory to the next.
    #[serde(default = "one")]
    pub stride: u32,
    /// Only so many steps of memory before each plan are observed. Unset, all are.
    pub looks: Option<u32>,
    /// Rows that the sampler gives before the chunk.
    #[serde(default)]
    pub past: u32,
    /// The policy tells time by its steps, so they may never pause.
    #[serde(default = "yes")]
    pub measures_time: bool,
}

pub(crate) fn one() -> u32 {
    1
}

fn yes() -> bool {
    true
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
    pub instruct: Option<String>,
    pub encode: Option<String>,
    pub remember: Option<String>,
    pub time: Option<String>,
    pub condition: Option<String>,
    pub denoise: String,
}

pub(crate) fn require(holds: bool, field: &str, problem: impl Into<String>) -> Result<()> {
    if holds {
        Ok(())
    } else {
        Err(Error::manifest(field, problem))
    }
}

pub(crate) fn require_distinct<'a>(
    field: &str,
    names: impl IntoIterator<Item = &'a String>,
) -> Result<()> {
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

    pub fn reads_language(&self) -> bool {
        self.language.is_some()
    }

    pub(crate) fn reads_cache(&self, graph: &str) -> bool {
        self.graphs.remember.as_deref() == Some(graph)
            && (self.memory.iter()).any(|spec| matches!(spec, MemorySpec::Cache { .. }))
    }

    fn check(&self) -> Result<()> {
        self.timing.check()?;
        self.state.check_as_state()?;
        self.action.check_as_action()?;

        require(
            !self.cameras.is_empty(),
            "cameras",
            "needs at least one camera",
        )?;
        require_distinct("cameras", self.cameras.iter().map(|camera| &camera.name))?;
        self.cameras.iter().try_for_each(CameraSpec::check)?;

        require_distinct("memory", self.memory.iter().map(|spec| spec.ends().0))?;
        self.memory.iter().try_for_each(MemorySpec::check)?;
        let has_graph = self.memory.is_empty() || self.graphs.remember.is_some();
        require(has_graph, "graphs.remember", "is needed by [[memory]]")?;

        if let Some(looks) = self.timing.looks {
            let within = |spec: &MemorySpec| matches!(spec, MemorySpec::Window { length, .. } if *length <= looks);
            let problem = "must be at least 1, and every memory a window of at most that length";
            require(
                looks > 0 && self.memory.iter().all(within),
                "timing.looks",
                problem,
            )?;
        }

        self.language.iter().try_for_each(LanguageSpec::check)?;
        let together = self.language.is_some() == self.graphs.instruct.is_some();
        let problem = "and [language] need each other; give both or neither";
        require(together, "graphs.instruct", problem)?;

        self.sampler.check()?;
        self.reduction
            .iter()
            .try_for_each(|reduction| reduction.check(self))?;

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

    /// Whether the policy looks on this step, given the step from which its next plan is due.
    pub fn looks_on(&self, step: u32, next_plan: u32) -> bool {
        let reach = self
            .looks
            .map_or(u32::MAX, |looks| (looks - 1).saturating_mul(self.stride));
        step.is_multiple_of(self.stride) && step.saturating_add(reach) >= next_plan
    }

    /// Steps of memory in the longest episode.
    pub(crate) fn max_memory_steps(&self) -> u32 {
        self.max_steps.div_ceil(self.stride)
    }

    fn check(&self) -> Result<()> {
        let rate = (0.1..=200.0).contains(&self.rate_hz);
        require(rate, "timing.rate_hz", "must be from 0.1 to 200")?;
        let execute = (1..=self.horizon).contains(&self.execute);
        let problem = format!("must be from 1 to the horizon, {}", self.horizon);
        require(execute, "timing.execute", problem)?;
        let problem = format!("must divide timing.execute, {}", self.execute);
        require(
            self.execute.is_multiple_of(self.stride),
            "timing.stride",
            problem,
        )?;
        let steps = (1..=MAX_STEPS).contains(&self.max_steps);
        require(
            steps,
            "timing.max_steps",
            format!("must be from 1 to {MAX_STEPS}"),
        )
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
