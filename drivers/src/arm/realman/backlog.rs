//! Bounds the pass-through that the controller has not read yet.
//!
//! Frames get no reply, and a successful send only means that the kernel has them. So a query, the
//! probe, follows them now and then. Its reply shows that all before it has left our socket's
//! buffer, the network and the controller's buffer. Ages are in cycles, so they also count frames.

pub struct Backlog {
    limit: u32,
    /// The age of the oldest frame that no reply has confirmed.
    oldest: Option<u32>,
    probing: bool,
    /// The age of the oldest frame that was sent after the unanswered probe.
    behind_probe: Option<u32>,
}

impl Backlog {
    pub fn new(limit: u32) -> Self {
        Self {
            limit,
            oldest: None,
            probing: false,
            behind_probe: None,
        }
    }

    pub fn frame_sent(&mut self) {
        self.oldest.get_or_insert(0);
        if self.probing {
            self.behind_probe.get_or_insert(0);
        }
    }

    /// Whether to send a probe now. It then counts as sent.
    pub fn take_probe(&mut self) -> bool {
        let due = !self.probing && self.oldest.is_some_and(|age| age >= self.limit / 4);
        self.probing |= due;
        due
    }

    /// Starts a cycle, before which a probe may have been `answered`. False if over the limit.
    pub fn next_cycle(&mut self, answered: bool) -> bool {
        if answered && self.probing {
            self.probing = false;
            self.oldest = self.behind_probe.take();
        }
        for age in self.oldest.iter_mut().chain(&mut self.behind_probe) {
            *age += 1;
        }
        self.oldest.is_none_or(|age| age < self.limit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of `frames` are sent, and whether all stays well, if replies take `delay` cycles.
    fn stream(frames: u32, delay: u32) -> (u32, bool) {
        let mut backlog = Backlog::new(10);
        let mut reply_at = None;
        for cycle in 0..frames + 100 {
            if !backlog.next_cycle(reply_at == Some(cycle)) {
                return (cycle.min(frames), false);
            }
            if cycle < frames {
                backlog.frame_sent();
            }
            if backlog.take_probe() {
                reply_at = Some(cycle + delay);
            }
        }
        (frames, true)
    }

    #[test]
    fn replies_within_half_the_limit_keep_the_stream_going() {
        for delay in 1..=5 {
            assert_eq!(stream(1000, delay), (1000, true));
        }
    }

    #[test]
    fn no_more_frames_than_the_limit_go_unconfirmed() {
        assert_eq!(stream(1000, 5000), (10, false));
    }

    #[test]
    fn last_frame_of_a_motion_is_confirmed_too() {
        assert_eq!(stream(1, 5000), (1, false));
    }
}
