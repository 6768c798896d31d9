//! Kinds of value that several commands' options take.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use clap::builder::{PathBufValueParser, TypedValueParser};

/// A file to write. With its ending required, a slip of the hand cannot replace a recording.
pub fn file(extension: &'static str) -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(move |path| {
        let fits = path
            .extension()
            .is_some_and(|own| own.eq_ignore_ascii_case(extension));
        fits.then_some(path)
            .ok_or(format!("give a name that ends in .{extension}"))
    })
}

pub fn ticks(text: &str) -> Result<RangeInclusive<u32>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let last = match last.trim() {
        "" => Ok(u32::MAX),
        last => last.parse(),
    };
    let range = first
        .trim()
        .parse()
        .ok()
        .zip(last.ok())
        .map(|(first, last)| first..=last);
    (range.filter(|range| !range.is_empty()))
        .ok_or("give a tick or a span of ticks, such as 120, 120-150 or 120-")
}
