//! Values that count their own lives.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static MADE: AtomicUsize = AtomicUsize::new(0);
static DROPPED: AtomicUsize = AtomicUsize::new(0);

/// Notices a second drop, and a read after the first.
#[derive(Debug)]
pub struct Counted {
    number: usize,
    inverse: usize,
}

impl Counted {
    pub fn new() -> Self {
        let number = MADE.fetch_add(1, Relaxed);
        Self {
            number,
            inverse: !number,
        }
    }

    #[track_caller]
    pub fn assert_whole(&self) {
        assert_eq!(self.number, !self.inverse);
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.assert_whole();
        // SAFETY: the field is ours. Volatile keeps the store, which nothing should ever read.
        unsafe { (&raw mut self.inverse).write_volatile(self.number) };
        DROPPED.fetch_add(1, Relaxed);
    }
}

/// Checks that each value has been dropped, and returns how many there were.
#[track_caller]
pub fn assert_all_dropped() -> usize {
    let made = MADE.load(Relaxed);
    assert_eq!(DROPPED.load(Relaxed), made);
    made
}
