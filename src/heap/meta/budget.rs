//! How much memory a heap holds, and how much it may.

use core::ptr;
use core::sync::atomic::Ordering::Relaxed;

use super::page::Page;
use crate::heap::base::error::{AllocCause, AllocError};
use crate::space::RegionList;
use crate::sync::heap::AtomicPtr;
use crate::sync::plain::AtomicUsize;
use crate::sync::relaxed::{Address, Flag, Word};

const NO_LIMIT: usize = usize::MAX;

pub(crate) struct Budget {
    pub(crate) held: AtomicUsize,
    pub(crate) peak: AtomicUsize,
    limit: AtomicUsize,
    soft_limit: AtomicUsize,
    /// What is left of the last growth step, noted in a page's record.
    pub(crate) spare: AtomicPtr<Page>,
    pub(crate) extents: RegionList,
    /// Whether the first extent is a user's area, and the map entry that it hides.
    pub(crate) has_area: Flag,
    pub(crate) hidden_bin: Word,
    pub(crate) hidden_page: Address,
}

impl Budget {
    pub(crate) const fn new() -> Self {
        Self {
            held: AtomicUsize::new(0),
            peak: AtomicUsize::new(0),
            limit: AtomicUsize::new(NO_LIMIT),
            soft_limit: AtomicUsize::new(NO_LIMIT),
            spare: AtomicPtr::new(ptr::null_mut()),
            extents: RegionList::new(),
            has_area: Flag::zero(),
            hidden_bin: Word::zero(),
            hidden_page: Address::zero(),
        }
    }

    #[inline]
    pub(crate) fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    pub(crate) fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }

    pub(crate) fn has_area(&self) -> bool {
        self.has_area.get()
    }

    pub(crate) fn limit(&self) -> Option<usize> {
        Some(self.limit.load(Relaxed)).filter(|&limit| limit != NO_LIMIT)
    }

    pub(crate) fn set_limit(&self, limit: Option<usize>) {
        self.limit.store(limit.unwrap_or(NO_LIMIT), Relaxed);
    }

    #[inline]
    pub(crate) fn soft_limit(&self) -> Option<usize> {
        Some(self.soft_limit.load(Relaxed)).filter(|&limit| limit != NO_LIMIT)
    }

    pub(crate) fn set_soft_limit(&self, limit: Option<usize>) {
        self.soft_limit.store(limit.unwrap_or(NO_LIMIT), Relaxed);
    }

    /// Returns the new total.
    pub(crate) fn charge(&self, bytes: usize) -> Result<usize, AllocError> {
        let limit = self.limit.load(Relaxed);
        let add = |held: usize| held.checked_add(bytes).filter(|&held| held <= limit);
        let before = self.held.fetch_update(Relaxed, Relaxed, add);
        Ok(before.map_err(|_| AllocCause::Limit)? + bytes)
    }

    pub(crate) fn note_peak(&self, held: usize) {
        if held > self.peak() {
            self.peak.fetch_max(held, Relaxed);
        }
    }

    /// The room under the limit.
    pub(crate) fn room(&self) -> usize {
        self.limit.load(Relaxed).saturating_sub(self.held())
    }

    pub(crate) fn has_spare(&self) -> bool {
        !self.spare.load(Relaxed).is_null()
    }
}
