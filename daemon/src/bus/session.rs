//! Zenoh sessions. None discovers anybody, or dials an endpoint that it was not given.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use zenoh::Session;

use super::{Credentials, access, zenoh_error};
use crate::rig::{Rig, Side, is_tls};
use crate::sockets;

/// A variable that must be set before the first session. A link's messages are handled on one of
/// these threads, so links that flood or stall leave some free for a stop.
pub const ENVIRONMENT: (&str, &str) = ("ZENOH_RUNTIME", "(rx: (worker_threads: 8))");

/// The largest message that a peer may send.
const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// A peer that leaves its answers unread for this long is disconnected.
const STALLED_AFTER_US: u32 = 1_000_000;
/// A silent link between the two hosts is given up after this long, and then dialled again.
const HOST_LINK_LEASE_MS: u32 = 2000;

pub(super) fn no_scouting() -> Value {
    json!({"multicast": {"enabled": false}, "gossip": {"enabled": false}, "delay": 0})
}

fn settings(mode: &str, credentials: Option<&Credentials>) -> Value {
    json!({
        "mode": mode,
        "listen": {"endpoints": []},
        "scouting": no_scouting(),
        "transport": {
            "unicast": {"open_timeout": 2000},
            "link": {
                "rx": {"max_message_size": MAX_MESSAGE_BYTES},
                "tx": {"queue": {"congestion_control": {"block": {"wait_before_close": STALLED_AFTER_US}}}},
                "tls": credentials.map_or(json!({}), Credentials::settings),
            },
        },
    })
}

async fn open(settings: Value) -> Result<Session> {
    let config = zenoh::Config::from_json5(&settings.to_string()).map_err(zenoh_error)?;
    zenoh::open(config).await.map_err(zenoh_error)
}

/// The rig's credentials for this process, if any of the endpoints needs them.
fn credentials_for(rig: &Rig, endpoints: &[String]) -> Result<Option<Credentials>> {
    let needed = endpoints.iter().any(|endpoint| is_tls(endpoint));
    let read = |(key, file)| {
        Credentials::read(file).map_err(|error| rig.config.error(key, format!("{error:#}")))
    };
    Ok(rig.credentials().filter(|_| needed).map(read).transpose()?)
}

fn check_host(rig: &Rig, credentials: &Credentials) -> Result<()> {
    let host = (rig.config.arm_host.as_ref()).filter(|_| rig.side == Side::Arm);
    let problem = match (&credentials.endpoint, host) {
        _ if credentials.tls.listen_certificate_base64.is_none() => "it cannot serve".into(),
        (Some(theirs), Some(host)) if *theirs != host.endpoint => format!("it is for {theirs}"),
        _ => return Ok(()),
    };
    let key = rig.credentials().map_or("", |(key, _)| key);
    let problem =
        format!("is not this host's file: {problem}; run `tactus certify` with its address");
    Err(rig.config.error(key, problem).into())
}

pub(super) async fn connect(endpoint: &str, credentials: Option<&Credentials>) -> Result<Session> {
    let mut settings = settings("client", credentials);
    settings["connect"] = json!({"endpoints": [endpoint]});
    open(settings).await
}

/// A session that keeps dialling the arm host. It is apart from the operators' one, so that nothing
/// is passed between the two.
pub async fn dial_arm_host(rig: &Rig, endpoint: &str) -> Result<Session> {
    let credentials = credentials_for(rig, &[endpoint.into()])?;
    let mut settings = settings("peer", credentials.as_ref());
    settings["transport"]["link"]["tx"]["lease"] = HOST_LINK_LEASE_MS.into();
    settings["connect"] = json!({
        "endpoints": [endpoint],
        "retry": {"period_init_ms": 100, "period_max_ms": 500},
    });
    (open(settings).await).map_err(|error| {
        rig.config
            .error("arm_host.endpoint", error.to_string())
            .into()
    })
}

/// The daemon's session, and the endpoints at which it listens.
pub async fn listen(rig: &Rig) -> Result<(Session, String)> {
    let (mut endpoints, needs_socket) = rig.listeners();
    let socket =
        (needs_socket.then(|| sockets::prepare(&rig.config.robot, rig.side))).transpose()?;
    endpoints.extend(socket.as_deref().map(sockets::endpoint));
    endpoints.dedup();

    let credentials = credentials_for(rig, &endpoints)?;
    let mut settings = settings("peer", credentials.as_ref());
    settings["listen"]["endpoints"] = json!(endpoints);
    // An answer has its query's priority, and may wait for the peer. It must not do so in the queue
    // that commands, setpoints or the status take.
    settings["qos"]["network"] = json!([
        {"messages": ["query"], "flows": ["ingress"], "overwrite": {"priority": "interactive_low"}},
    ]);
    if let Some(credentials) = &credentials {
        check_host(rig, credentials)?;
        settings["access_control"] = access::control(rig);
    }
    if rig.side == Side::Arm {
        settings["transport"]["link"]["tx"]["lease"] = HOST_LINK_LEASE_MS.into();
    }

    let endpoints = endpoints.join(", ");
    let session = open(settings).await.with_context(|| {
        format!(
            "cannot listen on {endpoints}; if another daemon is there, stop it, or choose another \
             endpoint ({}, or --listen for the demo)",
            rig.listen_key()
        )
    })?;
    socket.as_deref().map(sockets::open_to_group).transpose()?;
    Ok((session, endpoints))
}
