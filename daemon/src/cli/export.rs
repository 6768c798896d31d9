//! `tactus export`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressIterator;
use serde_json::json;

use super::output::{Output, shell_word};
use super::values;
use crate::export::lerobot::Dataset;
use crate::export::video;
use crate::recording::{Playback, Standing, Synopsis, episodes_in};
use crate::words::count;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("format").required(true).args(["video", "lerobot"]))]
pub struct Args {
    /// An episode's .mcap file, or for --lerobot a folder of them
    source: PathBuf,

    /// Write the cameras side by side, one frame a tick
    #[arg(long, value_name = "FILE", value_parser = values::file("mp4"))]
    video: Option<PathBuf>,

    /// Write a LeRobot v3 dataset into this new folder
    #[arg(long, value_name = "DIR")]
    lerobot: Option<PathBuf>,

    /// Also export failures, faults and void episodes
    #[arg(long, conflicts_with = "video")]
    all: bool,
}

fn film(file: &Path, path: &Path, output: &Output) -> Result<()> {
    ensure!(
        !file.is_dir(),
        "--video is for one episode, and {} is a folder",
        file.display()
    );
    let mut playback = Playback::open(file)?;
    video::write(&mut playback, path)?;

    let (frames, incomplete) = (playback.ticks(), playback.flaw().map(ToString::to_string));
    let mut text = format!("{} has {frames} frames", shell_word(path));
    text.extend(incomplete.iter().map(|why| format!("\nincomplete: {why}")));
    output.result(&json!({"frames": frames, "incomplete": incomplete}), text)?;
    (playback.flaw().filter(|flaw| flaw.is_damage())).map_or(Ok(()), |flaw| bail!("{flaw}"))
}

fn dataset(args: &Args, folder: &Path, output: &Output) -> Result<()> {
    let (mut wanted, mut left_out) = (Vec::new(), Vec::new());
    for file in episodes_in(&args.source)? {
        match Synopsis::read(&file) {
            Ok(episode) if episode.ticks == 0 => left_out.push((file, "it has no ticks".into())),
            Ok(episode)
                if args.all
                    || matches!(episode.result, Standing::Success | Standing::Unlabelled) =>
            {
                wanted.push(episode)
            }
            Ok(episode) => {
                left_out.push((file, format!("it counts as {}; see --all", episode.result)))
            }
            Err(error) => left_out.push((file, format!("{error:#}"))),
        }
    }
    let first = wanted.first().with_context(|| {
        format!(
            "there is nothing to export; of the first episode, {}",
            left_out[0].1
        )
    })?;

    let mut dataset = Dataset::create(folder, Playback::open(&first.recording)?.header().clone())?;
    let mut exported = Vec::new();
    for episode in wanted.iter().progress() {
        match dataset.add(episode)? {
            Some(flaw) => left_out.push((episode.recording.clone(), flaw.to_string())),
            None => exported.push(episode.recording.to_string_lossy()),
        }
    }
    let frames = dataset.frames();
    dataset.finish()?;

    let mut lines: Vec<_> = left_out
        .iter()
        .map(|(file, why)| format!("left out {}: {why}", shell_word(file)))
        .collect();
    lines.push(format!(
        "{} has {} and {}",
        shell_word(folder),
        count(exported.len(), "episode"),
        count(frames, "frame")
    ));
    let left_out: Vec<_> = left_out
        .iter()
        .map(|(file, why)| json!({"recording": file.to_string_lossy(), "reason": why}))
        .collect();
    output.result(&json!({"episodes": exported.len(), "frames": frames, "recordings": exported, "left_out": left_out}), lines.join("\n"))
}

pub async fn run(args: Args, output: &Output) -> Result<()> {
    let interrupted = super::run::interrupted()?;
    tokio::spawn(async {
        interrupted.await;
        crate::export::cancel();
    });

    match (&args.video, &args.lerobot) {
        (Some(path), _) => film(&args.source, path, output),
        (None, folder) => dataset(
            &args,
            folder.as_ref().expect("one of the two is required"),
            output,
        ),
    }
}
