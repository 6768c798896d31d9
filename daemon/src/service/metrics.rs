//! The status's figures in Prometheus's text format, if the rig asks for them.

use std::fmt::Write;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use tokio::net::TcpListener;

use crate::bus::NewestStatus;
use crate::control::supervisor::State;
use crate::messages::Status;
use crate::rig::Rig;
use crate::timings::Summary;

const STATES: [State; 5] = [
    State::Idle,
    State::Homing,
    State::Running,
    State::Stopping,
    State::Fault,
];

/// Labels after the robot's, and a value. Names in a rig need no escaping.
type Samples = Vec<(String, f64)>;

fn one(value: impl Into<f64>) -> Samples {
    vec![(String::new(), value.into())]
}

fn quantiles(times: Summary) -> Samples {
    [
        ("0.5", times.p50_ms),
        ("0.99", times.p99_ms),
        ("1", times.worst_ms),
    ]
    .map(|(share, ms)| (format!(",quantile=\"{share}\""), ms / 1e3))
    .into()
}

fn text(status: &Status) -> String {
    let figures = &status.figures;
    let states = STATES.map(|state| {
        (
            format!(",state=\"{state}\""),
            f64::from(state == status.state),
        )
    });
    let ages =
        (figures.frame_age_ms.iter()).map(|(name, ms)| (format!(",camera=\"{name}\""), ms / 1e3));
    let round_trip = figures
        .link_round_trip_ms
        .map_or(Vec::new(), |ms| one(ms / 1e3));

    let families = [
        (
            "state",
            "1 for the state that the robot is in",
            states.into(),
        ),
        (
            "episodes_total",
            "Episodes started",
            one(status.episode as f64),
        ),
        ("stops_total", "Stop commands", one(status.stops as f64)),
        (
            "episode_ticks",
            "Ticks of the running or last episode",
            one(status.tick),
        ),
        (
            "episode_overruns",
            "Its ticks that began over a period late",
            one(figures.overruns),
        ),
        (
            "episode_late_plans",
            "Its plans that came late",
            one(figures.late_plans),
        ),
        (
            "episode_reused_frames",
            "Its frames that stood in for late ones",
            one(figures.reused_frames),
        ),
        (
            "episode_limited_ticks",
            "Its ticks with a limited setpoint",
            one(figures.limited_ticks),
        ),
        (
            "limited",
            "1 while a limit shapes the setpoints",
            one(status.limited),
        ),
        (
            "tick_lateness_seconds",
            "From a tick's instant to its work",
            quantiles(figures.tick_lateness),
        ),
        (
            "tick_seconds",
            "A tick's work",
            quantiles(figures.tick_time),
        ),
        (
            "plan_seconds",
            "A plan's work",
            quantiles(figures.plan_time),
        ),
        (
            "servo_lateness_seconds",
            "From an arm's state to its servo's waking",
            quantiles(status.servo_lateness),
        ),
        (
            "frame_age_seconds",
            "Since a camera's newest frame",
            ages.collect(),
        ),
        (
            "recorder_backlog_ticks",
            "Ticks that wait for the disk",
            one(figures.recorder_backlog),
        ),
        (
            "recorded_bytes",
            "What the recordings take",
            one(figures.recorded_bytes as f64),
        ),
        (
            "recording_budget_bytes",
            "What they may take",
            one(figures.recording_budget_bytes as f64),
        ),
        (
            "link_round_trip_seconds",
            "To the arm host and back",
            round_trip,
        ),
        (
            "refused_joint_commands_total",
            "Refused by the arm host",
            one(figures.refused_joint_commands as f64),
        ),
    ];

    let mut text = String::new();
    for (name, help, samples) in families {
        let kind = match &samples[..] {
            [(labels, _), ..] if labels.starts_with(",quantile") => "summary",
            _ if name.ends_with("_total") => "counter",
            _ => "gauge",
        };
        writeln!(
            text,
            "# HELP tactus_{name} {help}\n# TYPE tactus_{name} {kind}"
        )
        .ok();
        for (labels, value) in samples {
            writeln!(
                text,
                "tactus_{name}{{robot=\"{}\"{labels}}} {value}",
                status.robot
            )
            .ok();
        }
    }
    text
}

pub async fn serve(rig: &Rig, status: NewestStatus) -> Result<()> {
    let Some(address) = rig.metrics_address() else {
        return Ok(());
    };
    let listener = (TcpListener::bind(address).await).with_context(|| {
        format!("cannot offer metrics at {address}; choose another port in [metrics]")
    })?;

    let page = async move || {
        (
            [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
            text(&status.get()),
        )
    };
    let routes = Router::new().route("/metrics", get(move || async move { page().await }));
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}
