//! Prints a command's one result, as text or as JSON.

use std::cell::Cell;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use serde_json::json;

use crate::messages::Outcome;
use crate::statistics::wilson95;

pub struct Output {
    json: bool,
    printed: Cell<bool>,
}

impl Output {
    pub fn new(json: bool) -> Self {
        Self {
            json,
            printed: Cell::new(false),
        }
    }

    pub fn is_json(&self) -> bool {
        self.json
    }

    pub fn result(&self, value: &impl Serialize, text: String) -> Result<()> {
        self.printed.set(true);
        let text = if self.json {
            serde_json::to_string(value)?
        } else {
            plain(&text)
        };
        Ok(writeln!(std::io::stdout(), "{text}")?)
    }

    pub fn failure(&self, error: &anyhow::Error) {
        let message = format!("{error:#}");
        progress(&format!("error: {}", message.trim_end()));
        if self.json && !self.printed.get() {
            self.result(&json!({"error": message}), String::new()).ok();
        }
    }

    /// The result of some simulated episodes. `text` follows the score.
    pub fn episodes(&self, outcomes: &[Outcome], text: &str) -> Result<()> {
        let successes = outcomes
            .iter()
            .filter(|outcome| outcome.success == Some(true))
            .count();
        let episodes = outcomes.len();
        let interval @ [low, high] = wilson95(successes, episodes);
        let sureness = match episodes {
            0 | 1 => String::new(),
            _ => format!(" (95 % interval: {:.1} to {:.1} %)", low * 1e2, high * 1e2),
        };
        self.result(
            &json!({
                "episodes": episodes,
                "successes": successes,
                "wilson95": interval,
                "results": outcomes,
            }),
            format!("{successes} of {episodes} episodes succeeded{sureness}{text}"),
        )
    }
}

/// A line on standard error. Unlike `eprintln!` it survives a closed pipe: an arm may be moving.
pub fn progress(line: &str) {
    writeln!(std::io::stderr(), "{}", plain(line)).ok();
}

/// Text from a file or a peer must not steer the terminal.
pub fn plain(text: &str) -> String {
    text.replace(
        |letter: char| letter.is_control() && !"\n\t".contains(letter),
        "\u{fffd}",
    )
}

/// A line on a terminal that is drawn anew with each message.
pub fn live_line() -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_msg}").expect("the template is valid");
    ProgressBar::no_length().with_style(style)
}

/// One line on how an episode went.
pub fn headline(outcome: &Outcome) -> String {
    let verdict = match outcome.success {
        _ if outcome.fault => "fault",
        Some(true) => "success",
        Some(false) => "failure",
        None => "ended",
    };
    let wait = (outcome.waited_s).map_or(String::new(), |seconds| {
        format!(" (a wait of {seconds:.1} s)")
    });
    format!(
        "episode {} (seed {}): {verdict} after {} ticks: {}{wait}",
        outcome.episode, outcome.seed, outcome.ticks, outcome.reason
    )
}

/// A path as a shell needs it, and as short as it can be.
pub fn shell_word(path: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    let short = path.strip_prefix(here).unwrap_or(path).to_string_lossy();
    shlex::try_quote(&short).map_or_else(|_| short.to_string(), String::from)
}
