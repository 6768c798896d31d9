//! A host's or a person's key and certificate, in a file that is also a Zenoh configuration.

use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// PEM in Base64, under Zenoh's names. It has no `Debug`, so that no key gets into a log.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tls {
    pub root_ca_certificate_base64: String,
    pub connect_certificate_base64: String,
    pub connect_private_key_base64: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listen_certificate_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listen_private_key_base64: Option<String>,
}

#[derive(Clone)]
pub struct Credentials {
    /// The daemon that they were made for.
    pub endpoint: Option<String>,
    pub tls: Tls,
}

impl Credentials {
    pub fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path)
            .with_context(|| format!("cannot read {}", path.display()))?;
        let context = || format!("{} is not a file from `tactus certify`", path.display());
        let config: Value = text
            .trim_start_matches('\u{feff}')
            .parse()
            .with_context(context)?;

        Ok(Self {
            endpoint: config["connect"]["endpoints"][0].as_str().map(Into::into),
            tls: Tls::deserialize(&config["transport"]["link"]["tls"])
                .ok()
                .with_context(context)?,
        })
    }

    /// Zenoh's `transport.link.tls`. Both ends must always show a certificate.
    pub(super) fn settings(&self) -> Value {
        let mut settings = json!(self.tls);
        settings["enable_mtls"] = true.into();
        settings
    }

    /// The file's content.
    pub fn to_json(&self) -> Value {
        json!({
            "mode": "client",
            "connect": {"endpoints": self.endpoint.as_slice()},
            "scouting": super::session::no_scouting(),
            "transport": {"link": {"tls": self.settings()}},
        })
    }
}
