//! What a heap and a lane keep for sampling.

use core::sync::atomic::Ordering::Relaxed;

use super::heap::HeapCore;
use crate::sync::plain::{AtomicU64, AtomicUsize};
use crate::sync::relaxed::{Link, Word};

/// The step of SplitMix64.
const STEP: u64 = 0x9E37_79B9_7F4A_7C15;

/// A heap's part. A stale reference may read it.
pub(crate) struct Sampler {
    /// The mean number of bytes between samples, or zero if the heap is not sampled.
    pub(crate) interval: Word,
    /// The heap that this one is within.
    pub(crate) outer: Link<HeapCore>,
    /// How many of the heap's own blocks are samples.
    pub(crate) live: AtomicUsize,
    random: AtomicU64,
}

impl Sampler {
    pub(super) const fn new() -> Self {
        Self {
            interval: Word::zero(),
            outer: Link::none(),
            live: AtomicUsize::new(0),
            random: AtomicU64::new(0),
        }
    }

    /// The seed makes heaps differ from each other, and a program's runs alike.
    pub(super) fn start(&self, interval: usize, outer: Option<&'static HeapCore>, seed: u64) {
        self.interval.set(interval);
        self.outer.set(outer);
        self.random.store(mix(seed), Relaxed);
    }

    /// Draws how many bytes pass before the next sampled one. The distribution is geometric.
    #[inline(never)]
    pub(crate) fn draw(&self) -> usize {
        let bits = mix(self.random.fetch_add(STEP, Relaxed));
        let uniform = ((bits >> 11) + 1) as f64 / (1_u64 << 53) as f64;
        (-libm::log(uniform) * self.interval.get() as f64) as usize
    }
}

fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    bits ^ bits >> 31
}

/// A lane's part, which only its holder writes.
pub(crate) struct Countdown {
    /// The gate of the sampled heap that `left` was drawn for, when nothing else bars the fast path.
    pub(crate) gate: Word,
    /// The bytes that the lane may serve before its next sample.
    pub(crate) left: Word,
}
