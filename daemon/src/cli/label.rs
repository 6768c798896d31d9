//! `tactus label`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::output::{Output, shell_word};
use super::target::Target;
use crate::messages::{Command, LabelOptions, Verdict};
use crate::recording::labels;

#[derive(clap::Args)]
pub struct Args {
    label: Verdict,

    /// The episode's .mcap file [default: the daemon's last episode]
    file: Option<PathBuf>,

    /// The last stage that was reached
    #[arg(long, value_name = "NAME")]
    stage: Option<String>,

    /// [default: the episode's last note]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    note: Option<String>,

    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args, output: &Output) -> Result<()> {
    let Args {
        label,
        file,
        stage,
        note,
        target,
    } = args;
    let mut options = LabelOptions {
        label,
        stage,
        note,
        recording: None,
    };

    // Another host's recordings are not here at all.
    let whole = file.as_deref().map(std::path::absolute).transpose()?;
    let through_daemon = |whole: &PathBuf| match whole.exists() {
        true => !labels::may_add(whole),
        false => target.is_named(),
    };
    let recording = match whole {
        Some(whole) if !through_daemon(&whole) => labels::add(&whole, &options).map(|_| whole)?,
        whole => {
            options.recording = whole.filter(|whole| whole.exists()).or(file);
            anyhow::ensure!(
                options.recording.iter().all(|path| path.to_str().is_some()),
                "the path is not UTF-8"
            );
            let (client, _) = target.choose().await?;
            let last = client
                .send(Command::Label(options.clone()))
                .await?
                .last_episode;
            (options
                .recording
                .or(last.and_then(|outcome| outcome.recording)))
            .unwrap_or_default()
        }
    };
    output.result(
        &json!({"recording": recording.to_string_lossy(), "label": label}),
        format!("{} is labelled {label}", shell_word(&recording)),
    )
}
