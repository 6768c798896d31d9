//! `tactus check`: tries everything that a run needs, and moves nothing.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use crossbeam::channel::never;
use serde::Serialize;
use tactus_drivers::clock;
use tactus_models::{Bundle, Policy};

use super::arms;
use super::brain::{fit_pacing, load_for};
use super::cameras::{self, Sighting, Sources};
use super::link::holder;
use super::referee::Referee;
use super::threads::Threads;
use crate::bus;
use crate::config::RecordingConfig;
use crate::control::frames::{check_rate, frame_rate};
use crate::control::homing::check_at_home;
use crate::control::joints::ArmReport;
use crate::onnx_runtime;
use crate::recording::{Session, Space};
use crate::rig::{Rig, RigArm, Side};
use crate::runners::arm::wire;
use crate::runners::measure::rehearse;
use crate::tap::{Tap, tap};

/// How long devices are watched, and ticks timed.
const WATCH_S: f64 = 2.0;
const FIRST_FRAME_PATIENCE_S: f64 = 5.0;
const MIN_FREE_BYTES: u64 = 1_000_000_000;

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: String,
    pub ok: bool,
    /// What was found or, on a failure, the cause and the fix.
    pub detail: String,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    /// Notes a check, and passes on what it made if it passed.
    fn keep<T>(&mut self, check: &str, result: Result<(String, T)>) -> Option<T> {
        let (detail, made) = match result {
            Ok((detail, made)) => (detail, Some(made)),
            Err(error) => (format!("{error:#}"), None),
        };
        self.0.push(Finding {
            check: check.into(),
            ok: made.is_some(),
            detail,
        });
        made
    }

    fn note(&mut self, check: &str, result: Result<String>) {
        self.keep(check, result.map(|detail| (detail, ())));
    }
}

/// A rig that can do without a privilege passes, and still hears how to get it.
fn privilege(rig: &Rig, granted: Result<(), String>) -> Result<String> {
    match granted {
        Ok(()) => Ok("granted".into()),
        Err(fix) if rig.needs_real_time() => Err(anyhow!("not granted; {fix}")),
        Err(fix) => Ok(format!("not granted, which this rig accepts; {fix}")),
    }
}

fn load(rig: &Rig) -> Result<(String, (Bundle, Policy))> {
    let runtime = onnx_runtime::load(rig.config.policy.backend)?;
    let bundle = rig.config.open_bundle()?;
    let policy = load_for(rig, &bundle, &runtime)?;

    let detail = format!(
        "{} fits the rig, and matches PyTorch on the back end `{}`",
        bundle.manifest.name,
        runtime.backend()
    );
    Ok((detail, (bundle, policy)))
}

fn time_policy(rig: &Rig, bundle: &Bundle, policy: &mut Policy) -> Result<String> {
    let (timing, began) = (&bundle.manifest.timing, clock::now());
    let stages = rehearse(
        policy,
        &bundle.manifest,
        rig.cadence(timing)?.into(),
        |tick| tick <= timing.execute || clock::now().since(began) < WATCH_S,
    )?;

    let pacing = fit_pacing(rig, timing, &stages)?;
    Ok(format!(
        "tick {}; plan {}; period {:.1} ms; cadence {}; delay_ticks {}",
        stages.tick.summary(),
        stages.plan.summary(),
        timing.period() * 1e3,
        pacing.cadence,
        pacing.delay_ticks
    ))
}

fn judge_arm(arm: &RigArm, opened: arms::Opened, reports: &[ArmReport]) -> Result<String> {
    let description = opened.description;
    opened
        .refusal
        .map_or(Ok(()), Err)
        .context(description.clone())?;
    let last = (reports
        .last()
        .filter(|last| clock::now().since(last.at) < 0.5))
    .with_context(|| format!("{description} sends no state; check its connection"))?;
    if let Some(fault) = last
        .fault
        .clone()
        .or(arm.envelope.check_start(&last.measured).err())
    {
        return Err(anyhow!(arm.describe(&fault)));
    }

    let rate = (reports.len() - 1) as f64 / last.at.since(reports[0].at);
    let pose = check_at_home(std::slice::from_ref(arm), &[last]).map_or_else(
        |away| format!("{away}, so send `home` before `start`"),
        |()| "at home".into(),
    );
    Ok(format!("{description}; {rate:.0} states a second; {pose}"))
}

fn judge_camera(fps: f64, sightings: &mut Tap<Sighting>) -> Result<String> {
    let (began, mut stamps, mut error) = (clock::now(), Vec::new(), None);
    let watched = |stamps: &[clock::Stamp]| {
        stamps
            .first()
            .is_some_and(|first| clock::now().since(*first) > WATCH_S)
    };
    while !watched(&stamps) && clock::now().since(began) < FIRST_FRAME_PATIENCE_S + WATCH_S {
        for sighting in sightings.drain() {
            error = sighting.map(|frame| stamps.push(frame.captured)).err();
        }
        std::thread::sleep(Duration::from_millis(20));
    }

    error.map_or(Ok(()), Err)?;
    let rate =
        frame_rate(stamps.iter().copied()).context("it sends no frames; check its connection")?;
    check_rate(rate, fps).map_err(anyhow::Error::msg)?;
    Ok(format!("{rate:.1} frames a second, of {fps} asked"))
}

fn check_disk(recording: &RecordingConfig) -> Result<String> {
    let folder = Session::open(&recording.folder()?)?.folder().to_owned();
    let space = Space::new(&folder, recording.budget());
    space.check().map_err(anyhow::Error::msg)?;

    let detail = format!(
        "{:.1} GB free in {}",
        space.free() as f64 / 1e9,
        folder.display()
    );
    ensure!(
        space.free() >= MIN_FREE_BYTES,
        "only {detail}; free at least 1 GB, or change recording.dir"
    );
    Ok(format!(
        "{detail}; {:.1} of {} GB used",
        space.used() as f64 / 1e9,
        recording.budget_gb
    ))
}

/// The gate stays closed and no command is made, so no arm is ever engaged.
async fn check_arms(findings: &mut Findings, threads: &mut Threads, rig: &Rig, sources: &Sources) {
    let opened: Vec<_> = match rig.remote_arms() {
        None => (wire(rig, "check").2.into_iter())
            .map(|port| arms::spawn(threads, port, &sources.zenoh))
            .collect(),
        Some(endpoint) => {
            let taken = bus::dial_arm_host(rig, endpoint).await.and_then(|link| {
                let (arms, round_trip) =
                    holder::spawn(threads, (rig, &link), Arc::default(), never(), drop)?;
                Ok((
                    format!(
                        "{endpoint}; {:.2} ms there and back",
                        round_trip.load() * 1e3
                    ),
                    arms,
                ))
            });
            findings
                .keep("arm_host", taken)
                .into_iter()
                .flatten()
                .map(Ok)
                .collect()
        }
    };

    clock::sleep_until(clock::now().plus(WATCH_S / 2.0));
    let mut filmed = Vec::new();
    for (opened, arm) in opened.into_iter().zip(&rig.arms) {
        let judged = opened.and_then(|(opened, [mut reports, for_scene])| {
            filmed.push(for_scene);
            judge_arm(arm, opened, &reports.drain().collect::<Vec<_>>())
        });
        findings.note(&format!("arms.{}", arm.name), judged);
    }
    if let Err(error) = Referee::spawn(threads, rig, filmed, sources.scene.clone()) {
        findings.note("sim.task", Err(error));
    }
}

fn check_cameras(findings: &mut Findings, threads: &mut Threads, rig: &Rig, sources: &Sources) {
    // All cameras film at once, since they may share a USB bus.
    let filming: Vec<_> = (rig.cameras.iter())
        .map(|camera| {
            let (mut source, sightings) = tap(1024);
            let opened = cameras::spawn(threads, camera, sources, move |sighting| {
                source.try_push(sighting)
            });
            (camera, opened.map(|()| sightings))
        })
        .collect();
    for ((name, camera), sightings) in filming {
        let judged = sightings.and_then(|mut sightings| judge_camera(camera.fps, &mut sightings));
        findings.note(&format!("cameras.{name}"), judged);
    }
}

pub async fn preflight(rig: &Rig) -> Result<Vec<Finding>> {
    let (mut findings, mut threads) = (Findings::default(), Threads::default());

    for (what, granted) in threads.claim_privileges()? {
        findings.note(what, privilege(rig, granted));
    }
    let mut loaded = None;
    if rig.side == Side::Policy {
        findings.note("disk", check_disk(&rig.config.recording));
        loaded = findings.keep("policy", load(rig));
    }

    // A daemon that holds the endpoint holds the devices too, and must not lose them to this check.
    let listening = bus::listen(rig)
        .await
        .map(|(zenoh, endpoints)| (endpoints, zenoh));
    if let Some(zenoh) = findings.keep("zenoh", listening) {
        let sources = Sources {
            scene: Arc::default(),
            zenoh: zenoh.clone(),
        };
        check_arms(&mut findings, &mut threads, rig, &sources).await;
        if rig.side == Side::Policy {
            check_cameras(&mut findings, &mut threads, rig, &sources);
        }
        if let Some((bundle, mut policy)) = loaded {
            findings.note("latency", time_policy(rig, &bundle, &mut policy));
        }
        threads.end();
        zenoh.close().await.ok();
    }
    Ok(findings.0)
}
