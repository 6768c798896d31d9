//! Logs go to standard error, or with their fields to the journal if that is where it leads.

use std::io::IsTerminal;

use tracing_subscriber::fmt::format::debug_fn;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

fn stderr_is_journal() -> bool {
    rustix::fs::fstat(std::io::stderr()).is_ok_and(|file| {
        std::env::var("JOURNAL_STREAM") == Ok(format!("{}:{}", file.st_dev, file.st_ino))
    })
}

/// With `news`, each change of the daemon's state is logged.
pub fn start(news: bool) {
    let streams = if news { "info" } else { "warn" };
    let quiet = format!("error,ort=off,zenoh=off,tactus=info,tactus::bus::status={streams}");
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| quiet.into());

    let journal = (stderr_is_journal()
        .then(tracing_journald::layer)
        .and_then(Result::ok))
    .map(|journal| journal.with_field_prefix(None));
    // A message says in words whatever its fields hold.
    let message = debug_fn(|line, field, value| match field.name() {
        "message" => write!(line, "{value:?}"),
        _ => Ok(()),
    });
    let text = journal.is_none().then(|| {
        (fmt::layer().fmt_fields(message))
            .with_writer(std::io::stderr)
            .with_ansi(std::io::stderr().is_terminal())
            .with_target(false)
            .log_internal_errors(false)
    });
    tracing_subscriber::registry()
        .with(filter)
        .with(journal)
        .with(text)
        .init();
}
