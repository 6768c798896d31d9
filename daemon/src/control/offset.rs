//! How far another host's clock is ahead of ours, from messages that go there and back.

use std::collections::VecDeque;

use tactus_drivers::clock::Stamp;

/// The quickest round trip of this time decides. A slower one was queued, one way or the other.
const WINDOW_S: f64 = 2.0;
const FIRST_SAMPLES: usize = 10;
/// Seconds a second by which the offset may move. It is well above any crystal's drift, and it
/// keeps a trajectory from jumping in time.
const SLEW: f64 = 0.005;
/// What a crystal may drift within the window.
const DRIFT_S: f64 = 0.001;

struct Sample {
    at: Stamp,
    offset: f64,
    round_trip: f64,
}

#[derive(Default)]
pub struct ClockOffset {
    /// Each is quicker than all that follow it.
    candidates: VecDeque<Sample>,
    count: usize,
    seconds: f64,
}

impl ClockOffset {
    /// We sent a message, they received it and answered, and the answer arrived.
    pub fn add(&mut self, sent: Stamp, (received, answered): (Stamp, Stamp), arrived: Stamp) {
        let sample = Sample {
            at: arrived,
            offset: (received.since(sent) + answered.since(arrived)) / 2.0,
            round_trip: arrived.since(sent) - answered.since(received),
        };
        let elapsed = self
            .candidates
            .back()
            .map_or(0.0, |last| arrived.since(last.at));
        self.candidates
            .retain(|old| old.round_trip < sample.round_trip && arrived.since(old.at) < WINDOW_S);
        self.candidates.push_back(sample);

        let (best, step) = (&self.candidates[0], SLEW * elapsed.max(0.0));
        let slewed =
            (self.seconds()).map_or(best.offset, |old| best.offset.clamp(old - step, old + step));
        // An offset that a round trip proves wrong, as after a start behind a queue, goes at once.
        let doubt = best.round_trip.max(0.0) / 2.0 + DRIFT_S;
        self.seconds = slewed.clamp(best.offset - doubt, best.offset + doubt);
        self.count += 1;
    }

    /// Their time less ours, right to within a round trip or so. `None` for the first few samples.
    pub fn seconds(&self) -> Option<f64> {
        (self.count >= FIRST_SAMPLES).then_some(self.seconds)
    }

    /// The quickest of late.
    pub fn round_trip(&self) -> f64 {
        self.candidates.front().map_or(0.0, |best| best.round_trip)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn offset_from_behind_a_queue_is_mended_by_the_first_quick_trip() {
        let (mut offset, at) = (ClockOffset::default(), |seconds| Stamp(0).plus(seconds));
        for _ in 0..FIRST_SAMPLES {
            offset.add(at(0.0), (at(0.3), at(0.3)), at(0.301));
        }
        assert!(offset.seconds().unwrap() > 0.14);

        offset.add(at(0.31), (at(0.3105), at(0.3105)), at(0.311));
        assert!(offset.seconds().unwrap().abs() < 0.002);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(0), ..Default::default() })]

        #[test]
        fn follows_a_drifting_clock_through_queues_and_never_jumps(
            ahead in -1e9..1e9f64,
            drift in -5e-4..5e-4f64,
            queued in prop::collection::vec((0.0..0.05f64, any::<bool>()), 500),
        ) {
            let theirs = |ours: f64| Stamp(0).plus(ahead).plus(ours * (1.0 + drift));
            let (mut offset, mut last) = (ClockOffset::default(), None::<f64>);

            for (index, (wait, outward)) in queued.into_iter().enumerate() {
                // One message in eight finds no queue.
                let wait = if index % 8 == 0 { 0.0 } else { wait };
                let (out, back) = if outward { (wait, 0.0) } else { (0.0, wait) };
                let arrived = 0.02 * index as f64;
                let there = arrived - 0.001 - back;
                let ours = |seconds| Stamp(0).plus(seconds);
                offset.add(ours(there - 0.001 - out), (theirs(there), theirs(there)), ours(arrived));

                if let Some(seconds) = offset.seconds() {
                    prop_assert!((seconds - ahead - drift * arrived).abs() < 0.002);
                    prop_assert!((seconds - last.unwrap_or(seconds)).abs() < 1.1 * SLEW * 0.02);
                }
                last = offset.seconds();
            }
            prop_assert!(last.is_some() && (offset.round_trip() - 0.002).abs() < 1e-5);
        }
    }
}
