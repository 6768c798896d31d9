//! The operator's page. It reaches the robot only as any Zenoh client does, so the control loop
//! never waits for it.

mod archive;
mod assets;
mod guard;
mod hub;
mod link;
mod orders;
mod socket;

pub use link::Dial;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use serde_json::json;
use tokio::net::TcpListener;

use self::archive::Archive;
use self::guard::Guard;
use self::hub::Hub;
use crate::trials::Plan;

pub struct Console {
    guard: Guard,
    hub: Arc<Hub>,
    archive: Archive,
    plan: Option<Plan>,
}

/// Listening, and yet to serve.
pub struct Door {
    listener: TcpListener,
    guard: Guard,
}

/// Reaches the page as text.
struct Failure(anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (StatusCode::BAD_REQUEST, format!("{:#}", self.0)).into_response()
    }
}

impl Door {
    pub async fn open(address: SocketAddr) -> Result<Self> {
        let listener = (TcpListener::bind(address).await)
            .with_context(|| format!("the console cannot listen on {address}; choose another address, such as 127.0.0.1:0"))?;
        Ok(Self {
            guard: Guard::new(listener.local_addr()?)?,
            listener,
        })
    }

    /// With the token.
    pub fn address(&self) -> String {
        self.guard.address()
    }

    /// With no `recordings`, they are where the daemon has its own.
    pub async fn serve(
        self,
        dial: impl Dial,
        recordings: Option<PathBuf>,
        plan: Option<Plan>,
    ) -> Result<()> {
        let console = Arc::new(Console {
            guard: self.guard,
            hub: Arc::default(),
            archive: Archive::new(recordings),
            plan,
        });
        console.hub.heard().plan = json!(
            console
                .plan
                .as_ref()
                .map(|plan| json!({"name": plan.name, "error": "It has not been listed yet."}))
        );
        let routes = Router::new()
            .route("/", get(assets::page))
            .route("/{file}", get(assets::file))
            .route("/live", get(socket::open))
            .route("/stop", post(orders::stop))
            .route("/sessions", get(archive::sessions))
            .route("/session", get(archive::session))
            .route("/report", get(archive::report))
            .route("/episode", get(archive::episode))
            .route("/frame", get(archive::frame))
            .route("/explain", post(archive::explain))
            .route("/label", post(archive::label))
            .layer(from_fn_with_state(console.clone(), guard::admit))
            .with_state(console.clone());

        let listener = self
            .listener
            .tap_io(|stream| drop(stream.set_nodelay(true)));
        tokio::select! {
            served = axum::serve(listener, routes) => Ok(served?),
            never = link::keep(&console.hub, dial) => never,
            never = orders::follow_plan(&console) => never,
        }
    }
}
