//! `tactus what-if`.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tactus_models::{Backend, Bundle, Threads};

use super::output::Output;
use super::replay::Engine;
use super::values;
use crate::export::write_whole;
use crate::plot::{self, Panel};
use crate::recording::Playback;
use crate::runners::comparison::Tolerance;
use crate::runners::recompute::{bundle_of, policy_of};
use crate::runners::what_if::{Blank, Changes, Graft, WhatIf, what_if};
use crate::verified;

const OPEN_LOOP: &str =
    "Open-loop: the observations stay as recorded, whatever these actions would have led to.";
const PLOT_WIDTH: usize = 48;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true).args([
    "bundle", "backend", "seed", "instruction", "sampler", "clear_memory", "memory_from", "blank_camera", "blank_ticks",
]))]
pub struct Args {
    /// An episode's .mcap file
    file: PathBuf,

    /// Another bundle, or the recording's own if it has moved
    #[arg(long, value_name = "DIR")]
    bundle: Option<PathBuf>,

    /// cpu, openvino, cuda or tensorrt
    #[arg(long)]
    backend: Option<Backend>,

    /// Other noise
    #[arg(long)]
    seed: Option<u64>,

    /// Another instruction
    #[arg(long, value_name = "TEXT")]
    instruction: Option<String>,

    /// Keys of the bundle's [sampler] to change, such as kind=ddim,steps=10
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = parse_key)]
    sampler: Vec<(String, toml::Value)>,

    /// Empty the memory just before this tick
    #[arg(long, value_name = "TICK", conflicts_with = "memory_from")]
    clear_memory: Option<u32>,

    /// Put in the memory of this other episode
    #[arg(long, value_name = "FILE", requires = "at")]
    memory_from: Option<PathBuf>,

    /// The tick just before which that happens
    #[arg(long, value_name = "TICK", requires = "memory_from")]
    at: Option<u32>,

    /// The other episode's tick [default: the same]
    #[arg(long, value_name = "TICK", requires = "memory_from")]
    their_tick: Option<u32>,

    /// Make this camera's pictures black
    #[arg(long, value_name = "NAME")]
    blank_camera: Vec<String>,

    /// Make the pictures of these ticks black, such as 0-40; with --blank-camera, only its
    #[arg(long, value_name = "TICKS", value_parser = values::ticks)]
    blank_ticks: Option<RangeInclusive<u32>>,

    /// Draw both courses of each joint
    #[arg(long, value_name = "FILE", value_parser = values::file("svg"))]
    plot: Option<PathBuf>,
}

fn parse_key(text: &str) -> Result<(String, toml::Value), &'static str> {
    let (key, value) = text
        .split_once('=')
        .ok_or("give a key and its value, such as steps=10")?;
    Ok((
        key.trim().into(),
        value.trim().parse().unwrap_or(value.trim().into()),
    ))
}

impl Args {
    fn changes(&self) -> Changes {
        let blanks = self.blank_ticks.is_some() || !self.blank_camera.is_empty();
        Changes {
            seed: self.seed,
            instruction: self.instruction.clone(),
            memory: self.clear_memory.or(self.at).map(|at| Graft {
                at,
                from: self
                    .memory_from
                    .clone()
                    .map(|file| (file, self.their_tick.unwrap_or(at))),
            }),
            blank: blanks.then(|| Blank {
                cameras: self.blank_camera.clone(),
                ticks: self.blank_ticks.clone().unwrap_or(0..=u32::MAX),
            }),
        }
    }
}

fn describe(found: &WhatIf) -> String {
    let mut lines = vec![OPEN_LOOP.to_owned()];
    lines.push(match found.first_change {
        Some(tick) => format!(
            "Of {} ticks, tick {tick} is the first whose action changes.",
            found.ticks
        ),
        None => format!(
            "In {} ticks, no action changes by more than {}.",
            found.ticks, found.tolerance
        ),
    });

    let width = found
        .joints
        .iter()
        .map(|joint| joint.name.chars().count())
        .fold(5, usize::max);
    if found.joints.iter().any(|joint| joint.largest_change > 0.0) {
        lines.push(format!(
            "\n{:width$}  largest change  at tick  change, from tick 0 to {}",
            "joint",
            found.ticks - 1
        ));
        for joint in &found.joints {
            let alike = found.joints.iter().filter(|other| other.unit == joint.unit);
            let full = alike.map(|other| other.largest_change).fold(0.0, f64::max);
            let bars = plot::sparkline(&joint.gaps().collect::<Vec<_>>(), full, PLOT_WIDTH);
            let digits = if full < 1e-3 { 8 } else { 4 };
            lines.push(format!(
                "{:width$}  {:10.digits$} {:3}  {:7}  |{bars}|",
                joint.name, joint.largest_change, joint.unit, joint.at_tick
            ));
        }
    }
    lines.extend(
        found
            .incomplete
            .iter()
            .map(|why| format!("incomplete: {why}")),
    );
    lines.join("\n")
}

/// Open-loop, two courses stay close, so each joint's change has a panel of its own.
fn draw(found: &WhatIf) -> String {
    let gaps: Vec<Vec<_>> = found
        .joints
        .iter()
        .map(|joint| joint.gaps().collect())
        .collect();
    let panels = found.joints.iter().zip(&gaps).flat_map(|(joint, gaps)| {
        [
            Panel {
                name: format!("{}, {}", joint.name, joint.unit),
                lines: vec![&joint.recorded, &joint.changed],
            },
            Panel {
                name: format!("its change, {}", joint.unit),
                lines: vec![&[], &[], gaps],
            },
        ]
    });
    plot::lines(
        OPEN_LOOP,
        &["recorded", "what-if", "change"],
        &panels.collect::<Vec<_>>(),
    )
    .into_string()
}

pub fn run(args: Args, output: &Output) -> Result<()> {
    let mut playback = Playback::open(&args.file)?;
    let engine = Engine {
        bundle: Vec::new(),
        backend: args.backend,
    };
    let runtime = engine.runtime(playback.header())?;
    let bundle = match &args.bundle {
        Some(folder) => Bundle::open(folder)?,
        None => bundle_of(&playback, &[])?,
    };
    ensure!(
        args.instruction.is_none() || bundle.manifest.reads_language(),
        "--instruction: this policy reads no language"
    );

    let mut policy = verified::load(&runtime, &bundle, Threads::default())?;
    if !args.sampler.is_empty() {
        (policy.change_sampler(&runtime, &bundle, args.sampler.iter().cloned().collect()))
            .context("--sampler")?;
    }
    let tolerance = Tolerance::between(
        &policy_of(playback.header())?.platform,
        &runtime,
        &bundle.manifest,
    );
    let found = what_if(
        &mut playback,
        (&bundle, &mut policy),
        &args.changes(),
        tolerance.widest(),
    )?;

    if let Some(path) = &args.plot {
        write_whole(path, |path| Ok(std::fs::write(path, draw(&found))?))?;
    }
    output.result(&found, describe(&found))?;
    ensure!(!found.damaged, "{}", found.incomplete.unwrap_or_default());
    Ok(())
}
