//! The heaps that an arena has [moved out of](super::eval).
//!
//! It keeps each for its values until the next reset, and then for `finalize_all` while a block lives.

use core::cmp::Reverse;
use std::collections::VecDeque;

use crate::heap::{Cursors, Heap, in_library};

/// A reset looks at the new ones, and at this many of the others in turn.
const OLD_PER_RESET: usize = 4;

#[derive(Default)]
pub(super) struct FormerHeaps {
    /// The next to look at is in front.
    heaps: VecDeque<Heap>,
    new: usize,
}

impl FormerHeaps {
    pub(super) fn add(&mut self, heap: Heap) {
        in_library(|| self.heaps.push_front(heap));
        self.new += 1;
    }

    /// These and `own`, newest first, unless there are none of these.
    pub(super) fn with(&self, own: &Heap) -> Option<Vec<Heap>> {
        self.heaps.front()?;
        let mut heaps: Vec<_> = in_library(|| self.heaps.iter().chain([own]).cloned().collect());
        heaps.sort_unstable_by_key(|heap| Reverse(heap.core().serial()));
        Some(heaps)
    }

    /// Lets go of heaps in which no block lives. The last handle gives their pages back.
    ///
    /// # Safety
    ///
    /// Every eval of the arena has ended, and none of its values is used again.
    pub(super) unsafe fn prune(&mut self) {
        let count = (core::mem::take(&mut self.new) + OLD_PER_RESET).min(self.heaps.len());
        for _ in 0..count {
            let Some(heap) = self.heaps.pop_front() else {
                break;
            };
            if heap.core().refs.is_sole_handle() {
                // SAFETY: an entry that ended abroad holds a handle while its thread may use the cursors.
                unsafe { Cursors::of(heap.core()).recycle(0) };
            }
            if heap.core().has_counted_blocks() {
                // It has just left the queue, so this allocates nothing.
                self.heaps.push_back(heap);
            }
        }
    }
}
