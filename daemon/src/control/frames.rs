//! One camera's recent frames, and the choice of the frame that shows a tick's instant.

use std::collections::VecDeque;

use tactus_drivers::clock::Stamp;

use super::beat::BACKLOG_LIMIT_S;

/// How long a tick waits for a frame.
const FRAME_WAIT_S: f64 = 0.15;

/// A camera slower than this share of its setting is refused.
const MIN_RATE_SHARE: f64 = 0.8;

/// Frames a second, from the median interval so that one hiccup does not count.
pub fn frame_rate(captured: impl Iterator<Item = Stamp> + Clone) -> Option<f64> {
    let mut intervals: Vec<_> = captured
        .clone()
        .zip(captured.skip(1))
        .map(|(a, b)| b.since(a))
        .collect();
    intervals.sort_by(f64::total_cmp);
    intervals
        .get(intervals.len() / 2)
        .map(|median| 1.0 / median)
}

pub fn check_rate(measured: f64, fps: f64) -> Result<(), String> {
    if measured >= MIN_RATE_SHARE * fps {
        return Ok(());
    }
    Err(format!(
        "it delivers {measured:.1} frames a second, not {fps:.0}; add light, fix its exposure, use a USB 3 port, or correct `fps`"
    ))
}

#[derive(Debug, PartialEq)]
pub enum Choice<'a, F> {
    /// A better frame may still come.
    Wait,
    Take {
        captured: Stamp,
        frame: &'a F,
        /// No frame of this instant came, so an older one stands in.
        reused: bool,
    },
    Stale,
}

pub struct FrameHistory<F> {
    frames: VecDeque<(Stamp, F)>,
    frame_period: f64,
    tick_period: f64,
    /// Seconds by which this camera's frames follow the grid.
    phase: f64,
    /// The capture time of the previous tick's frame, and whether that was reused.
    last: Option<(Stamp, bool)>,
}

impl<F> FrameHistory<F> {
    pub fn new(fps: f64) -> Self {
        Self {
            frames: VecDeque::new(),
            frame_period: 1.0 / fps,
            tick_period: 0.0,
            phase: 0.0,
            last: None,
        }
    }

    pub fn newest(&self) -> Option<Stamp> {
        self.frames.back().map(|(captured, _)| *captured)
    }

    /// Refuses a camera that has slowed down, as one does in dim light.
    pub fn check_rate(&self) -> Result<(), String> {
        let rate = frame_rate(self.frames.iter().map(|(captured, _)| *captured));
        rate.map_or(Ok(()), |rate| check_rate(rate, 1.0 / self.frame_period))
    }

    /// Keeps a frame, unless it is one delivered again or is stamped in the future.
    pub fn push(&mut self, now: Stamp, captured: Stamp, frame: F) {
        if captured <= now && Some(captured) > self.newest() {
            self.frames.push_back((captured, frame));
        }

        let keep = BACKLOG_LIMIT_S + FRAME_WAIT_S + self.frame_period;
        while self.frames.len() > 1 && now.since(self.frames[0].0) > keep {
            self.frames.pop_front();
        }
    }

    /// Aims each tick at this camera's own phase. Otherwise a camera half a frame off the grid
    /// would be picked now early and now late, as its stamps jitter.
    pub fn begin(&mut self, start: Stamp, tick_period: f64) {
        self.tick_period = tick_period;
        let offset = self.newest().map_or(0.0, |newest| newest.since(start));
        self.phase = offset - (offset / self.frame_period).round() * self.frame_period;
        self.last = None;
    }

    /// `waited` is the time in seconds since the tick first asked.
    pub fn choose(&self, instant: Stamp, waited: f64) -> Choice<'_, F> {
        let target = instant.plus(self.phase);
        let arrived = self.newest() >= Some(target.plus(-self.frame_period / 2.0));
        if !arrived && waited < FRAME_WAIT_S {
            return Choice::Wait;
        }

        let window = (0.6 * self.tick_period).min(1.5 * self.frame_period);
        let distance = |captured: Stamp| captured.since(target).abs();
        let unused = |captured: Stamp| self.last.is_none_or(|(last, _)| captured > last);

        let fresh = (self.frames.iter())
            .filter(|(captured, _)| unused(*captured) && distance(*captured) <= window)
            .min_by(|a, b| distance(a.0).total_cmp(&distance(b.0)));
        let stand_in = (self
            .frames
            .iter()
            .rfind(|(captured, _)| *captured <= target))
        .filter(|_| self.last.is_some_and(|(_, reused)| !reused));

        match fresh.or(stand_in) {
            Some((captured, frame)) => Choice::Take {
                captured: *captured,
                frame,
                reused: fresh.is_none(),
            },
            None => Choice::Stale,
        }
    }

    /// Notes that a tick took the frame that `choose` offered.
    pub fn took(&mut self, captured: Stamp, reused: bool) {
        self.last = Some((captured, reused));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICK: f64 = 1.0 / 15.0;

    fn at(seconds: f64) -> Stamp {
        Stamp(1_000_000_000).plus(seconds)
    }

    /// For each tick, the number of its frame and whether it was reused, until the camera is stale.
    fn watch(ticks: u32, captured: impl Fn(u32) -> Option<f64>) -> Vec<(u32, bool)> {
        let mut history = FrameHistory::new(30.0);
        let (mut taken, mut next) = (Vec::new(), 0);
        for tick in 0..ticks {
            let instant = at(f64::from(tick) * TICK);
            let now = instant.plus(FRAME_WAIT_S);
            while at(f64::from(next) / 30.0) < now.plus(-0.03) {
                captured(next).inspect(|&time| history.push(now, at(time), next));
                next += 1;
                if next == 1 {
                    history.begin(at(0.0), TICK);
                }
            }

            let Choice::Take {
                captured,
                frame,
                reused,
            } = history.choose(instant, FRAME_WAIT_S)
            else {
                break;
            };
            taken.push((*frame, reused));
            history.took(captured, reused);
        }
        taken
    }

    #[test]
    fn still_scene_for_30_s_gives_every_tick_its_own_frame_despite_phase_and_jitter() {
        let jitter = |frame: u32| f64::from(frame * 7 % 5) * 0.001 - 0.002;
        let taken = watch(450, |frame| {
            Some(f64::from(frame) / 30.0 + 0.0165 + jitter(frame))
        });

        assert_eq!(
            taken,
            (0..450).map(|tick| (2 * tick, false)).collect::<Vec<_>>()
        );
    }

    #[test]
    fn late_frame_is_reused_once_and_then_the_camera_is_stale() {
        let taken = watch(10, |frame| (frame <= 4).then_some(f64::from(frame) / 30.0));

        assert_eq!(taken, [(0, false), (2, false), (4, false), (4, true)]);
    }

    #[test]
    fn repeated_and_future_frames_never_pass_as_fresh() {
        for bad_stamp in [4.0 / 30.0, 60.0] {
            let stamp = |frame| {
                if frame <= 4 {
                    f64::from(frame) / 30.0
                } else {
                    bad_stamp
                }
            };

            assert_eq!(watch(10, |frame| Some(stamp(frame)))[3..], [(4, true)]);
        }
    }

    #[test]
    fn tick_waits_for_a_frame_that_may_still_come() {
        let mut history = FrameHistory::new(30.0);
        history.push(at(0.0), at(0.0), ());

        assert_eq!(history.choose(at(TICK), 0.1), Choice::Wait);
    }
}
