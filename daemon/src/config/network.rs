//! The tables of a configuration file that say who may reach the robot, and where its arms are.

use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The name in the certificate that `tactus certify` makes for `tactus run`.
pub const POLICY_HOST: &str = "policy-host";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ZenohConfig {
    pub listen: Option<Vec<String>>,
}

/// Each role lists certificates' common names, and includes the roles before it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct AccessConfig {
    /// Those of `tactus run`.
    pub credentials: Option<PathBuf>,
    pub watch: Vec<String>,
    pub stop: Vec<String>,
    pub drive: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ArmHostConfig {
    /// Where `tactus run` finds `tactus arm`.
    pub endpoint: String,
    /// Where `tactus arm` listens, if not just there.
    pub listen: Option<Vec<String>>,
    pub credentials: Option<PathBuf>,
    /// The certificates that may hold the arms.
    #[serde(default = "policy_host")]
    pub holders: Vec<String>,
}

fn policy_host() -> Vec<String> {
    vec![POLICY_HOST.into()]
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MetricsConfig {
    pub listen: Option<SocketAddr>,
    /// The same for `tactus arm`.
    pub arm_host_listen: Option<SocketAddr>,
}
