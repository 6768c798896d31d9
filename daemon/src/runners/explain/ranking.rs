//! Which spans of cells are masked, and which of them are reported.
//!
//! A cue is often in view for a while, and masking a part of it then changes nothing, so spans of
//! many lengths are tried.

use std::ops::Range;

const RANKED: usize = 5;
/// Of the first span's score. A span below it is neither listed nor joined to another.
const LISTED_FROM: f64 = 0.1;
/// Spans of over half the history count only if no shorter one has this much of their effect. It
/// is small because a policy without its cue may guess right, and then changes its plan little.
const SUFFICES_FROM: f64 = 0.05;
/// A joined span is at most one of so many parts of the history.
const JOINED_PARTS: usize = 4;
/// In normalised units, where actions span about 2.
const ROUNDING: f64 = 1e-4;

/// Of 1, 2, 3, 4, 6, 8, 12 ... cells. Those of one length overlap by about half.
pub(super) fn spans(cells: usize) -> Vec<Range<usize>> {
    let lengths =
        (1..=cells).filter(|length| [1, 3].contains(&(length >> length.trailing_zeros())));
    let of_length = |length: usize| {
        (0..=cells - length)
            .step_by((length / 2).max(1))
            .map(move |first| first..first + length)
    };
    lengths.flat_map(of_length).collect()
}

/// The best spans that do not overlap. An event may straddle two, so short neighbours are joined.
pub(super) fn rank(mut scored: Vec<(Range<usize>, f64)>, cells: usize) -> Vec<(Range<usize>, f64)> {
    scored.retain(|(_, size)| *size > ROUNDING);

    // Masking most of a history tells little, unless nothing less changes the plan.
    let largest = |short: bool| {
        let sizes = scored
            .iter()
            .filter(|(span, _)| (2 * span.len() <= cells) == short);
        sizes.map(|(_, size)| *size).fold(0.0, f64::max)
    };
    if largest(true) >= SUFFICES_FROM * largest(false) {
        scored.retain(|(span, _)| 2 * span.len() <= cells);
    }
    // Of two spans that change the plan alike, the shorter says more.
    for (span, size) in &mut scored {
        *size /= (span.len() as f64).sqrt();
    }

    scored.sort_by(|a, b| b.1.total_cmp(&a.1));
    let least = scored.first().map_or(0.0, |(_, best)| best * LISTED_FROM);
    let mut apart: Vec<(Range<usize>, f64)> = Vec::new();
    for (span, score) in scored.into_iter().filter(|(_, score)| *score > least) {
        if (apart.iter()).all(|(known, _)| known.end <= span.start || span.end <= known.start) {
            apart.push((span, score));
        }
    }

    let mut ranking = Vec::new();
    while ranking.len() < RANKED && !apart.is_empty() {
        let (mut span, score) = apart.remove(0);
        while let Some(place) = apart.iter().position(|(other, _)| {
            (other.end == span.start || span.end == other.start)
                && span.len() + other.len() <= cells / JOINED_PARTS
        }) {
            let (other, _) = apart.remove(place);
            span = span.start.min(other.start)..span.end.max(other.end);
        }
        ranking.push((span, score));
    }
    ranking
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranked(effect: impl Fn(&Range<usize>) -> f64) -> Vec<Range<usize>> {
        let scored = spans(16)
            .into_iter()
            .map(|span| (span.clone(), effect(&span)));
        rank(scored.collect(), 16)
            .into_iter()
            .map(|(span, _)| span)
            .collect()
    }

    #[test]
    fn cue_in_any_one_cell_is_all_that_is_listed() {
        for cell in 0..16 {
            let found = ranked(|span| f64::from(span.contains(&cell)));
            assert_eq!(found, std::slice::from_ref(&(cell..cell + 1)));
        }
        assert!(ranked(|_| ROUNDING / 2.0).is_empty());
    }

    #[test]
    fn cue_that_stays_in_view_gets_the_shortest_span_that_hides_it() {
        for (seen_until, end) in [(3, 3), (5, 6), (11, 12), (13, 16)] {
            let found = ranked(|span| f64::from(span.start == 0 && span.end >= seen_until));
            assert_eq!(found, std::slice::from_ref(&(0..end)));
        }
    }

    #[test]
    fn event_over_several_cells_is_one_span_and_a_later_one_is_another() {
        let of_cell = |cell| match cell {
            2 => 4.0,
            3 | 4 => 0.6,
            9 => 1.0,
            _ => 0.0,
        };
        let found = ranked(|span| span.clone().map(of_cell).fold(0.0, f64::max));
        assert_eq!(found, [2..5, 9..10]);
    }
}
