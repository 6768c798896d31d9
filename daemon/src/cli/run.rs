//! `tactus run` and `tactus arm`: the daemon as a service.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use tokio::signal::unix::{SignalKind, signal};

use crate::config::Config;
use crate::onnx_runtime;
use crate::recording::Session;
use crate::rig::Rig;
use crate::runners::live::{ArmHost, Daemon};
use crate::service::{last_run, systemd, vitals};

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

/// Completes on Ctrl-C, on SIGTERM, when the terminal goes away, or after a thread's panic.
/// Listening starts at the call.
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
            () = vitals::panicked() => {}
        }
    })
}

/// A panic outweighs however the shutdown went.
pub fn unless_panicked(closed: Result<()>) -> Result<()> {
    match vitals::panic() {
        Some(cause) => bail!("{cause}; please report this"),
        None => closed,
    }
}

/// Tells whoever waits that the daemon is ready, and in the end awaits `shut_down`.
async fn serve(
    robot: &str,
    endpoints: &str,
    interrupted: impl Future<Output = ()>,
    shut_down: impl Future<Output = Result<()>>,
) -> Result<()> {
    last_run::expect(None);
    tracing::info!(robot, "robot `{robot}` is idle at {endpoints}");
    systemd::ready();

    interrupted.await;
    let closed = tokio::join!(shut_down, async { systemd::stopping() }).0;
    if vitals::alarm().is_none() {
        last_run::end_in_order();
    }
    unless_panicked(closed)
}

pub async fn run(args: Args) -> Result<()> {
    let rig = args.rig()?;
    let (config, side) = (rig.config.clone(), rig.side);
    let bundle = config.open_bundle()?;

    let (mut made, mut signals) = (None, None);
    let session = || {
        // Until here a signal just ends the load. From here an arm may be open, and must brake.
        signals = Some(interrupted()?);
        let unusable = |error| config.error("recording.dir", format!("{error:#}"));
        let folder = config.recording.folder().map_err(unusable)?;
        Session::open(&folder).map_err(unusable)?;
        last_run::claim(&folder, &config.robot, side)?;

        let session = Session::dated(&folder).map_err(unusable)?;
        tracing::info!("recording to {}", session.folder().display());
        made = Some(session.folder().to_owned());
        Ok(session)
    };
    let runtime = onnx_runtime::load(config.policy.backend)?;
    let daemon = Daemon::start(rig, bundle, &runtime, session)
        .await
        .inspect_err(|_| {
            // It holds no episode, and systemd may try again every few seconds.
            made.map(std::fs::remove_dir_all);
        })?;
    let interrupted = signals.expect("a daemon that has started has a session");
    let endpoints = daemon.endpoints.clone();
    serve(&config.robot, &endpoints, interrupted, daemon.shut_down()).await
}

pub async fn arm(args: Args) -> Result<()> {
    let rig = args.rig()?.for_arm_host()?;
    let robot = rig.config.robot.clone();
    let interrupted = interrupted()?;
    let host = ArmHost::start(rig).await?;
    let endpoints = host.endpoints.clone();
    serve(&robot, &endpoints, interrupted, host.shut_down()).await
}
