//! A short bank of whole tokens, and a long bank of summaries whose closest neighbours merge.
//!
//! With no long bank it is a FIFO or a window, and with no short bank it only merges.

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The first and last tick that a token covers.
pub type Span = [u32; 2];

/// What a bank gave up to make room for one token.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Consolidation {
    pub memory: String,
    /// The tokens that left the short bank and became one token of the long bank.
    pub summarised: Vec<Span>,
    pub dropped: Vec<Span>,
    pub merged: Option<Merge>,
    /// Both banks afterwards, oldest first.
    pub long: Vec<Span>,
    pub short: Vec<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Merge {
    /// The older token's place in the long bank.
    pub place: usize,
    pub ticks: [Span; 2],
    pub similarity: f64,
    /// Another pair was more similar, by less than rounding can tell.
    #[serde(skip)]
    pub near_tie: bool,
}

/// The ticks that each token of a bank or a window covers, oldest first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Coverage {
    pub memory: String,
    pub long: Vec<Span>,
    pub short: Vec<Span>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Capacity {
    pub short: usize,
    pub long: usize,
    /// How many tokens leave a full short bank together.
    pub group: usize,
}

/// The pair that the next insertion merges, if its similarity is this near to the best.
#[derive(Clone, Copy)]
pub(crate) struct Preference {
    pub place: usize,
    pub within: f64,
}

pub(crate) struct Bank {
    pub name: String,
    capacity: Capacity,
    width: usize,
    /// The long bank, the short bank, then zeros up to the capacity.
    pub tokens: Vec<f32>,
    pub mask: Vec<f32>,
    spans: Vec<Span>,
    /// How many of the tokens are the long bank's.
    long: usize,
    pub preferred: Option<Preference>,
}

fn cosine(a: &[f32], b: &[f32]) -> f64 {
    let dot = |a: &[f32], b: &[f32]| -> f64 {
        (a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b))).sum()
    };
    let norm = |token| dot(token, token).sqrt().max(1e-8);
    dot(a, b) / (norm(a) * norm(b))
}

impl Bank {
    pub fn new(name: &str, capacity: Capacity, width: usize) -> Self {
        let rows = capacity.short + capacity.long;
        Self {
            name: name.into(),
            capacity,
            width,
            tokens: vec![0.0; rows * width],
            mask: vec![0.0; rows],
            spans: Vec::with_capacity(rows),
            long: 0,
            preferred: None,
        }
    }

    pub fn clear(&mut self) {
        self.tokens.fill(0.0);
        self.mask.fill(0.0);
        self.spans.clear();
        self.long = 0;
    }

    pub fn coverage(&self) -> Coverage {
        Coverage {
            memory: self.name.clone(),
            long: self.spans[..self.long].to_vec(),
            short: self.spans[self.long..].to_vec(),
        }
    }

    /// `tokens` must be as long as the bank's own.
    pub fn restore(&mut self, tokens: &[f32], coverage: &[Coverage]) -> Result<()> {
        let Capacity { short, long, .. } = self.capacity;
        let own = (coverage.iter())
            .find(|own| {
                own.memory == self.name && own.long.len() <= long && own.short.len() <= short
            })
            .ok_or_else(|| Error::Input(format!("the snapshot does not fit `{}`", self.name)))?;

        self.clear();
        self.tokens.copy_from_slice(tokens);
        self.spans.extend(own.long.iter().chain(&own.short));
        self.mask[..self.spans.len()].fill(1.0);
        self.long = own.long.len();
        Ok(())
    }

    /// Takes a token as a window does: the first one fills every place.
    pub fn slide(&mut self, token: &[f32], tick: u32) {
        if !self.spans.is_empty() {
            self.remove(0, 1);
        }
        while self.spans.len() < self.capacity.short {
            self.put(self.spans.len(), token, [tick, tick]);
        }
    }

    /// `summarise` makes one token of the group that leaves the short bank.
    pub fn insert(
        &mut self,
        token: &[f32],
        tick: u32,
        summarise: impl FnOnce(&[f32]) -> Result<Vec<f32>>,
    ) -> Result<Option<Consolidation>> {
        let Capacity { short, long, group } = self.capacity;
        let preferred = self.preferred.take();
        let mut event = Consolidation::default();

        if short == 0 {
            event.merged = self.keep_long(token, [tick, tick], preferred);
        } else {
            if self.spans.len() - self.long == short {
                let leaving = self.spans[self.long..][..group].to_vec();
                if long == 0 {
                    self.remove(0, group);
                    event.dropped = leaving;
                } else {
                    let summary = summarise(self.rows(self.long, group))?;
                    self.remove(self.long, group);
                    let span = [leaving[0][0], leaving[group - 1][1]];
                    event.merged = self.keep_long(&summary, span, preferred);
                    event.summarised = leaving;
                }
            }
            self.put(self.spans.len(), token, [tick, tick]);
        }

        Ok((event != Consolidation::default()).then(|| {
            let Coverage {
                memory,
                long,
                short,
            } = self.coverage();
            Consolidation {
                memory,
                long,
                short,
                ..event
            }
        }))
    }

    fn keep_long(
        &mut self,
        token: &[f32],
        span: Span,
        preferred: Option<Preference>,
    ) -> Option<Merge> {
        let merged = (self.long == self.capacity.long).then(|| self.merge(preferred));
        self.put(self.long, token, span);
        self.long += 1;
        merged
    }

    fn merge(&mut self, preferred: Option<Preference>) -> Merge {
        let similarities: Vec<_> = (0..self.long - 1)
            .map(|place| cosine(self.rows(place, 1), self.rows(place + 1, 1)))
            .collect();
        let best = (1..similarities.len()).fold(0, |best, place| {
            match similarities[place] > similarities[best] {
                true => place,
                false => best,
            }
        });
        let close = |Preference { place, within }: &Preference| {
            (similarities.get(*place)).is_some_and(|own| similarities[best] - own <= *within)
        };
        let place = preferred.filter(close).map_or(best, |pair| pair.place);

        let (older, newer) = self.tokens[place * self.width..].split_at_mut(self.width);
        for (older, newer) in older.iter_mut().zip(newer) {
            *older = 0.5 * *older + 0.5 * *newer;
        }
        let ticks = [self.spans[place], self.spans[place + 1]];
        self.spans[place][1] = ticks[1][1];
        self.remove(place + 1, 1);
        self.long -= 1;

        Merge {
            place,
            ticks,
            similarity: similarities[place],
            near_tie: place != best,
        }
    }

    fn rows(&self, first: usize, count: usize) -> &[f32] {
        &self.tokens[first * self.width..][..count * self.width]
    }

    fn remove(&mut self, first: usize, count: usize) {
        let rest = &mut self.tokens[first * self.width..];
        rest[..count * self.width].fill(0.0);
        rest.rotate_left(count * self.width);
        self.spans.drain(first..first + count);
        self.mask[self.spans.len()..].fill(0.0);
    }

    fn put(&mut self, place: usize, token: &[f32], span: Span) {
        self.mask[self.spans.len()] = 1.0;
        self.spans.insert(place, span);
        let moved = &mut self.tokens[place * self.width..self.spans.len() * self.width];
        moved.rotate_right(self.width);
        moved[..self.width].copy_from_slice(token);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn bank(short: usize, long: usize, group: usize) -> Bank {
        Bank::new("bank", Capacity { short, long, group }, 2)
    }

    /// Inserts the unit vector at this angle. A group's summary is its first token.
    fn insert(bank: &mut Bank, tick: u32, angle: f32) -> Option<Consolidation> {
        let token = [angle.cos(), angle.sin()];
        (bank.insert(&token, tick, |group| Ok(group[..2].to_vec()))).unwrap()
    }

    #[test]
    fn memoact_sizes_follow_the_paper_and_the_first_merge_is_at_the_31st_token() {
        let mut bank = bank(6, 8, 3);
        let (mut sizes, mut merges) = (vec![(0, 0)], Vec::new());
        for n in 1..=37 {
            merges
                .extend(insert(&mut bank, n, n as f32).and_then(|event| event.merged.and(Some(n))));
            sizes.push((bank.spans.len() - bank.long, bank.long));
        }

        assert_eq!(
            [6, 7, 9, 10, 28, 30].map(|n| sizes[n]),
            [(6, 0), (4, 1), (6, 1), (4, 2), (4, 8), (6, 8)]
        );
        assert_eq!(merges, [31, 34, 37]);
    }

    #[test]
    fn closest_neighbours_become_their_mean_and_the_newcomer_is_no_candidate() {
        let mut bank = bank(0, 3, 1);
        for (tick, angle) in [(0, 0.0), (4, 1.0), (8, 1.5)] {
            assert_eq!(insert(&mut bank, tick, angle), None);
        }
        let event = insert(&mut bank, 12, 1.5).unwrap();

        assert_eq!(event.merged.unwrap().ticks, [[4, 4], [8, 8]]);
        assert_eq!(event.long, [[0, 0], [4, 8], [12, 12]]);
        assert_eq!(bank.tokens[2], 0.5 * 1f32.cos() + 0.5 * 1.5f32.cos());
    }

    #[test]
    fn tie_goes_to_the_older_pair_and_a_preference_counts_only_in_a_near_tie() {
        for (angles, preferred, place, near_tie) in [
            ([0.0, 0.0, 0.0], None, 0, false),
            ([0.0, 1.0, 2.000_005], Some(1), 1, true),
            ([0.0, 1.0, 2.001], Some(1), 0, false),
            ([0.0, 0.0, 0.0], Some(2), 0, false),
        ] {
            let mut bank = bank(0, 3, 1);
            for angle in angles {
                insert(&mut bank, 0, angle);
            }
            bank.preferred = preferred.map(|place| Preference {
                place,
                within: 1e-5,
            });
            let merge = insert(&mut bank, 1, 0.0).unwrap().merged.unwrap();

            assert_eq!((merge.place, merge.near_tie), (place, near_tie));
        }
    }

    #[test]
    fn window_starts_full_of_its_first_token() {
        let mut window = bank(3, 0, 1);
        window.slide(&[1.0, 2.0], 0);
        window.slide(&[3.0, 4.0], 1);

        assert_eq!(window.tokens, [1.0, 2.0, 1.0, 2.0, 3.0, 4.0]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn every_tick_is_in_exactly_one_token_or_was_declared_dropped(
            (short, group) in (0..7_usize).prop_flat_map(|short| (Just(short), 1..=short.max(1))),
            long in prop_oneof![Just(0), 2..9_usize],
            angles in prop::collection::vec(0.0..6.0_f32, 1..80),
        ) {
            prop_assume!(short + long > 0);
            let (mut bank, mut dropped) = (bank(short, long, group), Vec::new());
            for (tick, &angle) in (0..).zip(&angles) {
                dropped.extend(insert(&mut bank, tick, angle).unwrap_or_default().dropped);

                let covered = dropped.iter().chain(&bank.spans).flat_map(|&[a, b]| a..=b);
                prop_assert!(covered.eq(0..=tick));
                let held = bank.spans.len();
                prop_assert!((0..short + long).all(|row| bank.mask[row] == f32::from(row < held)));
                prop_assert!(bank.tokens[2 * held..].iter().all(|&value| value == 0.0));
            }
            prop_assert!(long == 0 || dropped.is_empty());
        }
    }
}
