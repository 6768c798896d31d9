//! Where each side of a rig listens. Whatever reaches beyond this machine needs mutual TLS.

use std::net::SocketAddr;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Rig;
use super::section::{Checked, Section};
use crate::config::Config;
use crate::sockets::{self, DEFAULT_ENDPOINT, UNIX};

/// The process that a rig is read for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    /// `tactus run`, which has the arms too unless the rig names an arm host.
    #[default]
    Policy,
    /// `tactus arm`.
    Arm,
}

/// QUIC carries TLS. Zenoh 1.10's own `tls/` link reads and writes one stream from two threads at
/// once, which drops connections and crashes the process.
pub fn is_tls(endpoint: &str) -> bool {
    endpoint.starts_with("quic/")
}

fn is_local(endpoint: &str) -> bool {
    match endpoint.strip_prefix("tcp/") {
        Some(address) => (address.replacen("localhost:", "127.0.0.1:", 1).parse())
            .is_ok_and(|address: SocketAddr| address.ip().is_loopback()),
        None => endpoint.starts_with(UNIX),
    }
}

/// `credentials` are the keys that TLS needs here, each with whether it is set.
fn check_endpoints(
    top: &Section<'_>,
    (key, endpoints): (&str, &[String]),
    credentials: &[(&str, bool)],
) -> Checked {
    let problem = "needs an endpoint, or nobody can stop the arm";
    top.require(!endpoints.is_empty(), key, problem)?;

    for endpoint in endpoints {
        // After these Zenoh would take settings, such as one that turns mutual TLS off.
        let problem = format!("`{endpoint}` may hold neither `#` nor `?`");
        top.require(!endpoint.contains(['#', '?']), key, problem)?;
        let problem = format!(
            "`{endpoint}` is not local, and whoever reaches it can move the arm; use \
             unixsock-stream/PATH or tcp/127.0.0.1:PORT, or have `tactus certify` set up mutual TLS \
             on quic/IP:PORT"
        );
        top.require(is_local(endpoint) || is_tls(endpoint), key, problem)?;

        for (name, is_set) in credentials.iter().filter(|_| is_tls(endpoint)) {
            let problem = format!("is missing, and `{endpoint}` needs it; run `tactus certify`");
            top.require(*is_set, name, problem)?;
        }

        // Zenoh would delete whatever is in the socket's place.
        let there = endpoint.strip_prefix(UNIX).map(std::fs::symlink_metadata);
        let taken = there.is_some_and(|file| file.is_ok_and(|file| !file.file_type().is_socket()));
        let problem =
            format!("`{endpoint}` names a file that is not a socket; choose another path");
        top.require(!taken, key, problem)?;
    }
    Ok(())
}

pub(super) fn check(config: &Config) -> Checked {
    let (top, access) = (Section::top(config), &config.access);
    let ours = ("access.credentials", access.credentials.is_some());
    if let Some(listen) = &config.zenoh.listen {
        check_endpoints(&top, ("zenoh.listen", listen), &[ours])?;
    }

    if let Some(host) = &config.arm_host {
        let theirs = ("arm_host.credentials", host.credentials.is_some());
        let endpoint = std::slice::from_ref(&host.endpoint);
        check_endpoints(&top, ("arm_host.endpoint", endpoint), &[ours, theirs])?;
        if let Some(listen) = &host.listen {
            check_endpoints(&top, ("arm_host.listen", listen), &[theirs])?;
        }
    }

    let holders = config.arm_host.iter().flat_map(|host| &host.holders);
    for name in [&access.watch, &access.stop, &access.drive]
        .into_iter()
        .flatten()
        .chain(holders)
    {
        top.require(!name.trim().is_empty(), "access", "a name is empty")?;
    }

    for (key, address) in [
        ("metrics.listen", config.metrics.listen),
        ("metrics.arm_host_listen", config.metrics.arm_host_listen),
    ] {
        let local = address.is_none_or(|address| address.ip().is_loopback());
        let problem = "must be on loopback, such as 127.0.0.1:9464, since metrics have no TLS";
        top.require(local, key, problem)?;
    }
    Ok(())
}

impl Rig {
    /// The same rig, as `tactus arm` sees it.
    pub fn for_arm_host(self) -> Checked<Self> {
        let problem = "is missing; give its `endpoint`, or run `tactus certify --arm-host ADDRESS`";
        Section::top(&self.config).require(self.config.arm_host.is_some(), "arm_host", problem)?;
        Ok(Self {
            side: Side::Arm,
            ..self
        })
    }

    /// Where the arms are, unless this process has them.
    pub fn remote_arms(&self) -> Option<&str> {
        let host = self.config.arm_host.as_ref();
        host.filter(|_| self.side == Side::Policy)
            .map(|host| host.endpoint.as_str())
    }

    /// The key in the rig that says where this process listens.
    pub fn listen_key(&self) -> &'static str {
        match self.side {
            Side::Policy => "zenoh.listen",
            Side::Arm => "arm_host",
        }
    }

    /// The endpoints that the rig names for this process, and whether it also needs a socket of
    /// its own: somebody at this machine must be able to stop the arm.
    pub fn listeners(&self) -> (Vec<String>, bool) {
        let config = &self.config;
        match (self.side, &config.arm_host, &config.zenoh.listen) {
            (Side::Arm, Some(host), _) => {
                let only = || vec![host.endpoint.clone()];
                (host.listen.clone().unwrap_or_else(only), true)
            }
            (.., Some(named)) => (named.clone(), !named.iter().any(|each| is_local(each))),
            (_, None, None) if !self.has_real_arm() && sockets::chosen_folder().is_none() => {
                (vec![DEFAULT_ENDPOINT.into()], false)
            }
            _ => (Vec::new(), true),
        }
    }

    /// This process's credentials, with their key in the rig.
    pub fn credentials(&self) -> Option<(&'static str, &Path)> {
        let (key, file) = match self.side {
            Side::Policy => ("access.credentials", &self.config.access.credentials),
            Side::Arm => (
                "arm_host.credentials",
                &self.config.arm_host.as_ref()?.credentials,
            ),
        };
        Some((key, file.as_deref()?))
    }

    pub fn metrics_address(&self) -> Option<SocketAddr> {
        match self.side {
            Side::Policy => self.config.metrics.listen,
            Side::Arm => self.config.metrics.arm_host_listen,
        }
    }
}
