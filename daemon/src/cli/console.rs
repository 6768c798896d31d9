//! `tactus console`.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;

use super::output::Output;
use super::run::interrupted;
use super::target::Target;
use crate::console::Door;
use crate::trials::Plan;

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7450";

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve the page; beyond loopback it can only watch and stop
    #[arg(long, value_name = "ADDRESS", default_value = DEFAULT_ADDRESS)]
    bind: SocketAddr,

    /// The folder of recordings [default: the daemon's, or else your data folder's]
    #[arg(long, value_name = "DIR")]
    recordings: Option<PathBuf>,

    /// Run the trials of this plan
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,

    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args, output: &Output) -> Result<()> {
    let plan = args.plan.as_deref().map(Plan::read).transpose()?;
    if let Some(folder) = &args.recordings {
        ensure!(
            folder.is_dir(),
            "--recordings: {} is not a folder",
            folder.display()
        );
    }
    let (door, interrupted) = (Door::open(args.bind).await?, interrupted()?);
    output.result(&json!({"address": door.address()}), door.address())?;

    let dial = async |robot: Option<&str>| args.target.for_robot(robot).choose().await;
    tokio::select! {
        served = door.serve(dial, args.recordings.clone(), plan) => served,
        () = interrupted => Ok(()),
    }
}
