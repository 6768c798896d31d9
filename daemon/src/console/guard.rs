//! Who may ask: only the holder of the printed address, and no other site in their browser.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::{Result, ensure};
use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName, HeaderValue};
use axum::http::uri::Authority;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use rustix::rand::{GetRandomFlags, getrandom};
use sha2::{Digest, Sha256};

use super::Console;

/// The token is in every address and in no cookie: a browser gives cookies to any port of a host,
/// and so to other local users.
pub(super) struct Guard {
    bound: SocketAddr,
    pub token: String,
    /// Marks the page's own inline script.
    pub nonce: String,
    policy: HeaderValue,
}

fn secret() -> Result<String> {
    let mut bytes = [0; 16];
    let filled = getrandom(&mut bytes, GetRandomFlags::empty())?;
    ensure!(
        filled == bytes.len(),
        "the system gave too few random bytes"
    );
    Ok(hex::encode(bytes))
}

impl Guard {
    pub fn new(bound: SocketAddr) -> Result<Self> {
        let nonce = secret()?;
        let policy = format!(
            "default-src 'none'; script-src 'self' 'nonce-{nonce}'; style-src 'self' 'unsafe-inline'; \
             img-src 'self' data: blob:; connect-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
        );
        Ok(Self {
            bound,
            token: secret()?,
            nonce,
            policy: policy.parse()?,
        })
    }

    pub fn address(&self) -> String {
        format!("http://{}/?token={}", self.bound, self.token)
    }

    /// Beyond loopback the token travels in the clear, so a page can only watch and stop.
    pub fn may_drive(&self) -> bool {
        self.bound.ip().is_loopback()
    }

    pub fn check_may_drive(&self) -> Result<()> {
        ensure!(
            self.may_drive(),
            "beyond loopback the console can only watch and stop; reach it through `ssh -L`"
        );
        Ok(())
    }

    /// Any other name could be a stranger's that points here. The port may be a tunnel's.
    fn is_own(&self, host: &str) -> bool {
        host.parse::<Authority>().is_ok_and(|authority| {
            let name = authority.host();
            let number = name.trim_matches(['[', ']']).parse::<IpAddr>();
            name == "localhost"
                || number.is_ok_and(|number| number.is_loopback() || !self.may_drive())
        })
    }

    fn check(&self, request: &Request) -> Result<(), &'static str> {
        let headers = request.headers();
        let host = headers
            .get(header::HOST)
            .and_then(|host| host.to_str().ok());
        let host = host
            .filter(|host| self.is_own(host))
            .ok_or("use the address that the console printed, or `localhost`")?;

        // A browser leaves the origin out only of plain reads.
        let reads = request.method() == Method::GET && !headers.contains_key(header::UPGRADE);
        if !headers
            .get(header::ORIGIN)
            .map_or(reads, |origin| *origin == format!("http://{host}"))
        {
            return Err("only the console's own page may ask this");
        }

        // Comparing hashes takes no time that tells of the token.
        let given = request
            .uri()
            .query()
            .unwrap_or_default()
            .split('&')
            .find_map(|pair| pair.strip_prefix("token="));
        (given.map(Sha256::digest) == Some(Sha256::digest(&self.token)))
            .then_some(())
            .ok_or("the token is missing or old; open the address that the console printed")
    }
}

pub(super) async fn admit(
    State(console): State<Arc<Console>>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match console.guard.check(&request) {
        Ok(()) => next.run(request).await,
        Err(reason) => return (StatusCode::FORBIDDEN, reason).into_response(),
    };
    let headers = response.headers_mut();
    headers.insert(
        header::CONTENT_SECURITY_POLICY,
        console.guard.policy.clone(),
    );
    for (name, value) in [
        // With `no-referrer`, a browser would also hide the origin of the page's own requests.
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (
            HeaderName::from_static("cross-origin-resource-policy"),
            "same-origin",
        ),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
    response
}
