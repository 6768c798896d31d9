//! Tells new frames from old ones by their numbers. librealsense repeats a stream's last frame
//! whenever another stream has a new one.

pub struct Counter {
    last: Option<u64>,
    /// The numbers start again at any time, as in a bag that repeats.
    loops: bool,
    /// No frame has been admitted since the camera was started again.
    restarted: bool,
}

impl Counter {
    pub fn new(loops: bool) -> Self {
        Self {
            last: None,
            loops,
            restarted: false,
        }
    }

    /// A camera counts afresh after a restart, so its next number may be lower.
    pub fn restart(&mut self) {
        self.restarted = true;
    }

    /// Whether this frame is new. If so, it is old from now on.
    pub fn admit(&mut self, number: u64) -> bool {
        let may_go_back = self.loops || self.restarted;
        let new = self
            .last
            .is_none_or(|last| number > last || (number < last && may_go_back));

        if new {
            self.last = Some(number);
            self.restarted = false;
        }
        new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admitted(counter: &mut Counter, numbers: &[u64]) -> Vec<u64> {
        let numbers = numbers.iter().copied();
        numbers.filter(|number| counter.admit(*number)).collect()
    }

    #[test]
    fn a_restart_allows_one_step_back_but_not_the_last_frame_again() {
        let mut counter = Counter::new(false);
        assert_eq!(admitted(&mut counter, &[0, 0, 7, 6, 8]), [0, 7, 8]);
        counter.restart();
        assert_eq!(admitted(&mut counter, &[8, 2, 1, 2, 3]), [2, 3]);
    }

    #[test]
    fn a_loop_goes_back_but_never_stands_still() {
        let mut counter = Counter::new(true);
        assert_eq!(admitted(&mut counter, &[1, 2, 2, 1, 1, 2]), [1, 2, 1, 2]);
    }
}
