//! A region: a range of slices, handed out in runs from an atomic bitmap.
//!
//! # Invariants
//!
//! - Whoever set a slice's `used` bit owns the slice, and alone changes its `dirty` bit.
//! - A slice whose `dirty` bit is clear reads as zero.
//! - The `used` bits past the region's end are set.

use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::{iter, ptr, slice};

use super::slab::{Place, Record, Slab};
use super::{Run, SLICE};
use crate::os::memory::{self, Purger};
use crate::sync::heap;
use crate::sync::plain::{AtomicPtr, AtomicU64};
use crate::sync::relaxed::{Address, Link, Word, raw};

const INLINE_WORDS: usize = 64;

/// The most slices that a region can have without mapping its bitmap.
pub(super) const INLINE_SLICES: usize = INLINE_WORDS * 64;

static REGIONS: Slab<Region> = Slab::new();

/// The state of 64 slices.
struct Bits {
    used: heap::AtomicU64,
    dirty: AtomicU64,
}

#[repr(C)]
pub(crate) struct Region {
    next: AtomicPtr<Region>,
    /// A hint: the last search for a run of this length failed. Zero if none has.
    pub(super) too_long: Word,
    start: Address,
    slices: Word,
    /// The bitmap, if it is too big for `inline`.
    mapped: Address,
    /// The heap whose private extent this is. Null in the shared space.
    pub(crate) owner: Address,
    /// The region that an extent was cut from.
    source: Link<Region>,
    place: Place,
    inline: [Bits; INLINE_WORDS],
}

// SAFETY: every field is an atomic for which zero is valid.
unsafe impl Record for Region {
    fn place(&self) -> &Place {
        &self.place
    }
}

impl Region {
    /// Makes a region, all free, out of a run.
    pub(crate) fn over(run: Run, owner: *mut u8) -> Option<&'static Self> {
        let region = REGIONS.take()?;
        region.mapped.set(ptr::null_mut());
        if run.slices > INLINE_SLICES {
            let Some(bitmap) = memory::map_sparse(bitmap_slices(run.slices) * SLICE) else {
                REGIONS.give_back(region);
                return None;
            };
            region.mapped.set(bitmap.as_ptr());
        }
        region.next.store(ptr::null_mut(), Relaxed);
        region.too_long.set(0);
        region.start.set(run.start.as_ptr());
        region.slices.set(run.slices);
        region.owner.set(owner);
        region.source.set(run.region);
        for (bits, mask) in region.spans(0..run.slices) {
            bits.used.store(!mask, Relaxed);
            bits.dirty
                .store(if run.is_zero { 0 } else { mask }, Relaxed);
        }
        Some(region)
    }

    /// Ends the region, and gives back the run that it was made from.
    ///
    /// # Safety
    ///
    /// Nothing uses the region again.
    pub(crate) unsafe fn dissolve(&'static self) -> Run {
        let whole = Run {
            region: self.source.get(),
            ..self.whole()
        };
        if let Some(start) = NonNull::new(self.mapped.get()) {
            let bitmap = Run {
                start,
                slices: bitmap_slices(whole.slices),
                region: None,
                is_zero: false,
            };
            // SAFETY: `over` made it a mapping of its own, and the caller is its last user.
            unsafe { super::release(bitmap) };
        }
        REGIONS.give_back(self);
        whole
    }

    pub(crate) fn slices(&self) -> usize {
        self.slices.get()
    }

    pub(super) fn whole(&'static self) -> Run {
        self.run(0..self.slices.get(), false)
    }

    /// Where the dirty slices end.
    pub(super) fn reach(&self) -> usize {
        let mut words = self
            .bitmap()
            .iter()
            .map(|bits| bits.dirty.load(Relaxed))
            .enumerate();
        let last = words.rfind(|&(_, dirty)| dirty != 0);
        last.map_or(0, |(word, dirty)| {
            (word + 1) * 64 - dirty.leading_zeros() as usize
        })
    }

    /// Takes the lowest free run of this length. Also says how many of its slices were zero.
    pub(crate) fn claim(&'static self, slices: usize) -> Option<(Run, usize)> {
        loop {
            let first = self.find(slices)?;
            if self.try_own(first..first + slices) {
                return Some(self.make_dirty(first..first + slices));
            }
        }
    }

    /// The run of a range that the caller owns, and how many of its slices were zero.
    fn make_dirty(&'static self, range: Range<usize>) -> (Run, usize) {
        let slices = range.len();
        let mut zero = 0;
        for (bits, mask) in self.spans(range.clone()) {
            let clean = mask & !bits.dirty.load(Relaxed);
            if clean != 0 {
                bits.dirty.fetch_or(clean, Relaxed);
                zero += clean.count_ones() as usize;
            }
        }
        (self.run(range, zero == slices), zero)
    }

    /// Frees a claimed run, or any part of one.
    ///
    /// # Safety
    ///
    /// The caller owns the run, which is in this region, and does not use it again.
    pub(crate) unsafe fn release(&self, run: Run) {
        let first = (run.start.addr().get() - self.start.get().addr()) / SLICE;
        self.disown(first..first + run.slices);
    }

    /// Purges the free, dirty slices after the first `keep`, which it counts
    /// down. Returns how many it purged.
    pub(super) fn purge_beyond(&'static self, keep: &mut usize, purger: Purger) -> usize {
        let mut purged = 0;
        for (word, bits) in self.bitmap().iter().enumerate() {
            let mut free = !bits.used.load(Relaxed);
            let idle = free & bits.dirty.load(Relaxed);
            if let Some(rest) = keep.checked_sub(idle.count_ones() as usize) {
                *keep = rest;
                continue;
            }
            *keep = 0;
            while free & idle != 0 {
                let first = free.trailing_zeros() as usize;
                let length = (free >> first).trailing_ones() as usize;
                let mask = mask_of(first, length);
                free &= !mask;
                if mask & idle != 0 {
                    let first = word * 64 + first;
                    purged += self.purge(first..first + length, purger);
                }
            }
        }
        purged
    }

    /// Purges a range if it is free. Returns how many of its slices were dirty.
    pub(super) fn purge(&'static self, range: Range<usize>, purger: Purger) -> usize {
        // A region of the shared space starts on an OS page.
        let step = memory::page_size().div_ceil(SLICE);
        let range = range.start.next_multiple_of(step)..range.end / step * step;
        if range.is_empty() || !self.try_own(range.clone()) {
            return 0;
        }
        let run = self.run(range.clone(), false);
        let mut purged = 0;
        // SAFETY: the slices are whole OS pages, were free, and are ours for now.
        if unsafe { purger.purge(run.start, run.bytes()) } {
            for (bits, mask) in self.spans(range.clone()) {
                purged += (bits.dirty.fetch_and(!mask, Relaxed) & mask).count_ones() as usize;
            }
        }
        self.disown(range);
        purged
    }

    fn find(&self, slices: usize) -> Option<usize> {
        // The free slices that end the words already seen.
        let mut carried = 0;
        for (word, bits) in self.bitmap().iter().enumerate() {
            let used = bits.used.load(Relaxed);
            if used == u64::MAX {
                carried = 0;
                continue;
            }
            if carried + used.trailing_zeros() as usize >= slices {
                return Some(word * 64 - carried);
            }
            let starts = run_starts(!used, slices);
            if starts != 0 {
                return Some(word * 64 + starts.trailing_zeros() as usize);
            }
            carried = used.leading_zeros() as usize + if used == 0 { carried } else { 0 };
        }
        None
    }

    /// Sets every `used` bit of the range, or none.
    fn try_own(&self, range: Range<usize>) -> bool {
        let mut owned = range.start..range.start;
        for (bits, mask) in self.spans(range) {
            let take = |used| (used & mask == 0).then_some(used | mask);
            // ORDERING: Acquire pairs with the Release in `disown`: the last owner's writes are over.
            if bits.used.fetch_update(Acquire, Relaxed, take).is_err() {
                self.disown(owned);
                return false;
            }
            owned.end += mask.count_ones() as usize;
        }
        true
    }

    fn disown(&self, range: Range<usize>) {
        for (bits, mask) in self.spans(range) {
            // ORDERING: Release pairs with the Acquire in `try_own`.
            bits.used.fetch_and(!mask, Release);
        }
        if self.too_long.get() != 0 {
            self.too_long.set(0);
        }
    }

    /// The words that a range of slices touches, each with the range's bits in it.
    fn spans(&self, mut range: Range<usize>) -> impl Iterator<Item = (&Bits, u64)> {
        let bitmap = self.bitmap();
        iter::from_fn(move || {
            let (word, first) = (range.start / 64, range.start % 64);
            let length = range.len().min(64 - first);
            range.start += length;
            let bits = bitmap.get(word).filter(|_| length > 0)?;
            Some((bits, mask_of(first, length)))
        })
    }

    fn bitmap(&self) -> &[Bits] {
        let mapped = NonNull::new(self.mapped.get());
        let first = mapped.map_or(self.inline.as_ptr(), |bitmap| bitmap.as_ptr().cast());
        // SAFETY: `over` chose whichever has a word for every 64 slices.
        unsafe { slice::from_raw_parts(first, self.slices.get().div_ceil(64)) }
    }

    fn run(&'static self, range: Range<usize>, is_zero: bool) -> Run {
        Run {
            // SAFETY: the range lies in the region, whose start is not null.
            start: unsafe { NonNull::new_unchecked(self.start.get().add(range.start * SLICE)) },
            slices: range.len(),
            region: Some(self),
            is_zero,
        }
    }
}

/// Regions in the order that they were added.
pub(crate) struct RegionList(AtomicPtr<Region>);

impl RegionList {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &'static Region> + use<> {
        iter::successors(follow(&self.0), |region| follow(&region.next))
    }

    pub(crate) fn append(&self, region: &'static Region) {
        let mut end = &self.0;
        // ORDERING: Release pairs with the Acquire in `follow`, and in a failed exchange here.
        // No model can check it, for shared regions are added once in a process, not once in an execution.
        while let Err(taken) =
            end.compare_exchange(ptr::null_mut(), raw(Some(region)), AcqRel, Acquire)
        {
            // SAFETY: the pointer is not null, and regions are never unmapped.
            end = unsafe { &(*taken).next };
        }
    }

    /// Empties a list that nobody else is using, and yields what it held.
    pub(crate) fn drain(&self) -> impl Iterator<Item = &'static Region> + use<> {
        // `successors` reads each link before it yields the region that holds it.
        let regions = self.iter();
        self.0.store(ptr::null_mut(), Relaxed);
        regions
    }
}

fn follow(link: &AtomicPtr<Region>) -> Option<&'static Region> {
    // ORDERING: Acquire pairs with the exchange in `append`, and shows the region's fields.
    // No model can check it, as there.
    // SAFETY: regions are never unmapped.
    unsafe { link.load(Acquire).as_ref() }
}

/// The slices that the bitmap of this many takes.
fn bitmap_slices(slices: usize) -> usize {
    (slices.div_ceil(64) * size_of::<Bits>()).div_ceil(SLICE)
}

/// `length` set bits from `first` up. `length` is from 1 to 64.
fn mask_of(first: usize, length: usize) -> u64 {
    (u64::MAX >> (64 - length)) << first
}

/// The bits of `free` at which `length` set bits begin.
fn run_starts(mut free: u64, length: usize) -> u64 {
    let mut covered = 1;
    while covered < length && free != 0 {
        let step = covered.min(length - covered).min(32);
        free &= free >> step;
        covered += step;
    }
    free
}

#[cfg(all(test, not(tenure_model)))]
mod tests {
    use super::*;

    /// The bitmap against a plain first-fit search, with runs that cross words.
    #[test]
    fn claims_are_first_fit() {
        const SLICES: usize = 300;
        let start = memory::map_aligned(512 * SLICE, SLICE).unwrap();
        let whole = Run {
            start,
            slices: SLICES,
            region: None,
            is_zero: true,
        };
        let region = Region::over(whole, ptr::null_mut()).unwrap();
        let (mut used, mut touched) = ([false; SLICES], [false; SLICES]);
        let mut runs: Vec<Run> = Vec::new();
        let first_of = |run: &Run| (run.start.addr().get() - start.addr().get()) / SLICE;
        let mut seed = 7_usize;
        for _ in 0..4000 {
            seed = seed
                .wrapping_mul(6364136223846793005)
                .wrapping_add(1442695040888963407);
            let random = seed >> 33;
            if random % 5 < 2 && !runs.is_empty() {
                let run = runs.swap_remove(random / 5 % runs.len());
                used[first_of(&run)..][..run.slices].fill(false);
                // SAFETY: the run was claimed above, and is released once.
                unsafe { region.release(run) };
                continue;
            }
            let slices = 1 + random / 5 % if random & 1024 == 0 { 6 } else { 140 };
            let expected = used.windows(slices).position(|run| !run.contains(&true));
            let claimed = region.claim(slices).map(|(run, _)| run);
            assert_eq!(claimed.as_ref().map(first_of), expected);
            if let (Some(run), Some(first)) = (claimed, expected) {
                assert_eq!(run.is_zero, !touched[first..][..slices].contains(&true));
                used[first..][..slices].fill(true);
                touched[first..][..slices].fill(true);
                runs.push(run);
            }
        }
    }
}
