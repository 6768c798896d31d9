//! A wait-free queue from one thread to another.
//!
//! Crossbeam's queues spin while the other end is half-way through an operation. If that end is a
//! slower thread that has just been pre-empted, a real-time thread would spin for it. These do not.

pub struct Source<T>(rtrb::Producer<T>);
pub struct Tap<T>(rtrb::Consumer<T>);

pub fn tap<T>(capacity: usize) -> (Source<T>, Tap<T>) {
    let (producer, consumer) = rtrb::RingBuffer::new(capacity);
    (Source(producer), Tap(consumer))
}

impl<T> Source<T> {
    /// Drops the value if there is no room.
    pub fn try_push(&mut self, value: T) {
        self.0.push(value).ok();
    }

    pub fn is_full(&self) -> bool {
        self.0.is_full()
    }
}

impl<T> Tap<T> {
    /// Everything that is waiting, oldest first.
    pub fn drain(&mut self) -> impl Iterator<Item = T> {
        std::iter::from_fn(|| self.0.pop().ok())
    }
}
