//! `tactus run`: the daemon as a service.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use tokio::signal::unix::{SignalKind, signal};

use crate::config::Config;
use crate::onnx_runtime;
use crate::recording::Session;
use crate::rig::Rig;
use crate::runners::live::Daemon;

#[derive(clap::Args)]
pub struct Args {
    /// The rig's TOML file
    #[arg(long, value_name = "FILE")]
    config: PathBuf,

    /// Run episodes on live sensors, and send no command to any arm
    #[arg(long)]
    dry_run: bool,

    /// Tighten the velocity, acceleration and jerk limits to this share, from 0.01 to 1
    #[arg(long, value_name = "SHARE")]
    speed_scale: Option<f64>,
}

impl Args {
    pub fn rig(&self) -> Result<Rig> {
        let mut config = Config::read(&self.config)?;
        config.safety.dry_run |= self.dry_run;
        if let Some(scale) = self.speed_scale {
            let most = config.safety.speed_scale;
            ensure!(
                scale <= most,
                "--speed-scale can only tighten the rig's safety.speed_scale, {most}"
            );
            config.safety.speed_scale = scale;
        }
        Ok(Rig::new(config)?)
    }
}

/// Whether the process was started with SIGHUP ignored, as `nohup` does.
fn outlives_terminal() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.is_some_and(|mask| u64::from_str_radix(mask.trim(), 16).is_ok_and(|mask| mask & 1 == 1))
}

/// Completes on Ctrl-C, on SIGTERM, or when the terminal goes away. Listening starts at the call.
pub fn interrupted() -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hang_up = signal(if outlives_terminal() {
        SignalKind::terminate()
    } else {
        SignalKind::hangup()
    })?;

    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hang_up.recv() => {}
        }
    })
}

pub async fn run(args: Args) -> Result<()> {
    let rig = args.rig()?;
    let config = rig.config.clone();
    let bundle = config.open_bundle()?;

    let session = || {
        let session = (config
            .recording
            .folder()
            .and_then(|folder| Session::dated(&folder)))
        .map_err(|error| config.error("recording.dir", format!("{error:#}")))?;
        tracing::info!("recording to {}", session.folder().display());
        Ok(session)
    };
    let daemon = Daemon::start(
        rig,
        bundle,
        &onnx_runtime::load(config.policy.backend)?,
        session,
    )
    .await?;

    let interrupted = interrupted()?;
    tracing::info!(
        "robot `{}` is idle at {}",
        config.robot,
        config.zenoh.listen.join(", ")
    );
    interrupted.await;
    daemon.shut_down().await
}
