//! The page and its files, which are built into the binary.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{Html, IntoResponse};

use super::Console;

macro_rules! files {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("page/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files!(
    "style.css",
    "main.js",
    "api.js",
    "dom.js",
    "charts.js",
    "memory.js",
    "cameras.js",
    "controls.js",
    "labels.js",
    "live.js",
    "sessions.js",
    "episode.js"
);

/// The import map gives each module's address the token.
pub(super) async fn page(State(console): State<Arc<Console>>) -> Html<String> {
    let token = &console.guard.token;
    let imports: serde_json::Map<_, _> = (FILES.iter())
        .map(|(name, _)| {
            (
                format!("./{name}"),
                format!("./{name}?token={token}").into(),
            )
        })
        .collect();
    Html(
        include_str!("page/index.html")
            .replace(
                "$imports",
                &serde_json::json!({"imports": imports}).to_string(),
            )
            .replace("$nonce", &console.guard.nonce)
            .replace("$token", token),
    )
}

pub(super) async fn file(Path(wanted): Path<String>) -> Result<impl IntoResponse, StatusCode> {
    let (name, text) = FILES
        .iter()
        .find(|(name, _)| *name == wanted)
        .ok_or(StatusCode::NOT_FOUND)?;
    let kind = match name.ends_with(".css") {
        true => "text/css; charset=utf-8",
        false => "text/javascript; charset=utf-8",
    };
    Ok(([(CONTENT_TYPE, kind)], *text))
}
