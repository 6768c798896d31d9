//! Man pages and shell completions, made from the command line's own help.

use std::path::Path;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;

use super::Cli;
use super::output::Output;

pub fn pages(folder: &Path, output: &Output) -> Result<()> {
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), folder))
        .with_context(|| format!("cannot write to {}", folder.display()))?;
    let folder = folder.display().to_string();
    output.result(
        &json!({"folder": folder}),
        format!("the man pages are in {folder}"),
    )
}

pub fn completions(shell: Shell, output: &Output) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "tactus", &mut script);
    let script = String::from_utf8(script)?;
    output.result(&json!({"script": script}), script)
}
