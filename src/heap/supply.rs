//! Where a heap's slices come from, and what they count against.
//!
//! A heap looks first in its *extents*, the regions that are its own until it
//! ends: its area or initial memory, and all that it retains. Beyond those it
//! asks its *source*, which is its parent or the shared space. `held` counts
//! everything that it has from its source, and its area.

use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::checked;
use super::config::Growth;
use super::error::{AllocCause, AllocError};
use super::page::Page;
use super::record::HeapCore;
use crate::os::checker::{self, Event, span};
use crate::os::memory;
use crate::space::{self, MAX_BYTES, Region, RegionList, Return, Run, SLICE, map};
use crate::sync::heap::AtomicPtr;
use crate::sync::plain::AtomicUsize;
use crate::sync::relaxed::{Address, Flag, raw};

const NO_LIMIT: usize = usize::MAX;

pub(super) struct Supply {
    held: AtomicUsize,
    peak: AtomicUsize,
    limit: AtomicUsize,
    /// What is left of the last growth step, noted in the record of its first slice.
    spare: AtomicPtr<Page>,
    extents: RegionList,
    /// Whether the first extent is a user's area, and the map entry that it hides.
    has_area: Flag,
    hidden_bin: Address,
    hidden_page: Address,
}

impl Supply {
    pub(super) const fn new() -> Self {
        Self {
            held: AtomicUsize::new(0),
            peak: AtomicUsize::new(0),
            limit: AtomicUsize::new(NO_LIMIT),
            spare: AtomicPtr::new(ptr::null_mut()),
            extents: RegionList::new(),
            has_area: Flag::zero(),
            hidden_bin: Address::zero(),
            hidden_page: Address::zero(),
        }
    }

    pub(super) fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    pub(super) fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }

    pub(super) fn has_area(&self) -> bool {
        self.has_area.get()
    }

    pub(super) fn limit(&self) -> Option<usize> {
        Some(self.limit.load(Relaxed)).filter(|&limit| limit != NO_LIMIT)
    }

    pub(super) fn set_limit(&self, limit: Option<usize>) {
        self.limit.store(limit.unwrap_or(NO_LIMIT), Relaxed);
    }

    /// Returns the new total.
    fn charge(&self, bytes: usize) -> Result<usize, AllocError> {
        let limit = self.limit.load(Relaxed);
        let add = |held: usize| held.checked_add(bytes).filter(|&held| held <= limit);
        let before = self.held.fetch_update(Relaxed, Relaxed, add);
        Ok(before.map_err(|_| AllocCause::Limit)? + bytes)
    }

    fn note_peak(&self, held: usize) {
        if held > self.peak() {
            self.peak.fetch_max(held, Relaxed);
        }
    }

    fn swap_spare(&self, new: Option<Run>) -> Option<Run> {
        // ORDERING: each swap pairs with the next, which then sees the note and owns the run.
        let old = self.spare.swap(raw(new.map(Page::describing)), AcqRel);
        // SAFETY: the word is null or a record, which is never unmapped.
        unsafe { old.as_ref() }.map(Page::run)
    }
}

impl HeapCore {
    /// Takes a run for a page.
    pub(super) fn take(&'static self, slices: usize) -> Result<Run, AllocError> {
        self.take_as(slices, Return::Whole)
    }

    /// A heap within another recurses through here, so each step has a small frame of its own.
    fn take_as(&'static self, slices: usize, comes_back: Return) -> Result<Run, AllocError> {
        if let Some(run) = self.take_from_extents(slices) {
            return Ok(run);
        }
        let Growth::By(bytes) = self.config().growth else {
            return Err(AllocCause::Exhausted.into());
        };
        let step = bytes.min(MAX_BYTES).div_ceil(SLICE);
        if self.config().retains {
            self.take_from_new_extent(step, slices)
        } else if step > slices {
            self.take_from_step(step, slices)
        } else {
            self.take_from_source(slices, comes_back)
        }
    }

    fn take_from_extents(&self, slices: usize) -> Option<Run> {
        for extent in self.supply.extents.iter() {
            if let Some((run, _)) = extent.claim(slices) {
                return Some(run);
            }
        }
        None
    }

    fn take_from_new_extent(&'static self, step: usize, slices: usize) -> Result<Run, AllocError> {
        // Steps that grow with the heap keep the list of extents short.
        let step = step.max(self.supply.held() / SLICE / 8);
        self.step_from_source(step, slices, Return::Whole)
            .and_then(|whole| {
                let extent = self.new_extent(whole)?;
                let claimed = extent.claim(slices);
                self.supply.extents.append(extent);
                Ok(claimed.ok_or(AllocCause::OutOfMemory)?.0)
            })
    }

    fn take_from_step(&'static self, step: usize, slices: usize) -> Result<Run, AllocError> {
        let whole = match self.take_spare(slices) {
            Some(spare) => Ok(spare),
            None => self.step_from_source(step, slices, Return::InParts),
        };
        whole.map(|whole| {
            let (run, rest) = whole.split(slices);
            self.replace_spare(rest);
            run
        })
    }

    /// The rest of the last growth step. If it is shorter than `slices`, it goes back instead.
    fn take_spare(&'static self, slices: usize) -> Option<Run> {
        let spare = self.supply.swap_spare(None)?;
        if spare.slices < slices {
            // SAFETY: the swap made the run ours.
            unsafe { self.give_to_source(spare) };
            return None;
        }
        Some(spare)
    }

    /// Takes `step` slices, or as near as it can but at least `slices`.
    fn step_from_source(
        &'static self,
        mut step: usize,
        slices: usize,
        comes_back: Return,
    ) -> Result<Run, AllocError> {
        loop {
            match self.take_from_source(step.max(slices), comes_back) {
                Err(_) if step > slices => step /= 2,
                outcome => return outcome,
            }
        }
    }

    fn take_from_source(
        &'static self,
        slices: usize,
        comes_back: Return,
    ) -> Result<Run, AllocError> {
        let held = self.supply.charge(slices * SLICE)?;
        let outcome = match self.config().parent {
            Some(parent) => parent.take_as(slices, comes_back),
            None => self.take_from_space(held - slices * SLICE, slices, comes_back),
        };
        match outcome {
            Ok(run) => {
                self.supply.note_peak(held);
                self.prefault_if_asked(run);
            }
            Err(_) => _ = self.supply.held.fetch_sub(slices * SLICE, Relaxed),
        }
        outcome
    }

    fn take_from_space(
        &self,
        held: usize,
        slices: usize,
        comes_back: Return,
    ) -> Result<Run, AllocError> {
        for &zone in self.config().location.zones(held) {
            if let Some(run) = space::claim(zone, slices, comes_back) {
                return Ok(run);
            }
        }
        Err(AllocCause::OutOfMemory.into())
    }

    fn prefault_if_asked(&self, run: Run) {
        if self.config().prefaults {
            // SAFETY: the run is ours, and holds nothing yet.
            unsafe { memory::prefault(run.start, run.bytes()) };
        }
    }

    /// Gives back a run that [`Self::take`] gave.
    ///
    /// # Safety
    ///
    /// The run is not used again.
    pub(super) unsafe fn give_back(&'static self, run: Run) {
        // SAFETY: the caller gives the run up, and it goes back where it came from.
        unsafe {
            match run
                .region
                .filter(|region| region.owner.get() == self.as_owner())
            {
                Some(extent) => extent.release(run),
                None => self.give_to_source(run),
            }
        }
    }

    unsafe fn give_to_source(&'static self, run: Run) {
        // SAFETY: the caller gives the run up, and it came from the source.
        unsafe {
            match self.config().parent {
                Some(parent) => parent.give_back(run),
                None => space::release(run),
            }
        }
        self.supply.held.fetch_sub(run.bytes(), Relaxed);
    }

    /// How much the heap can grow by before a limit, or a heap that never grows, stops it.
    pub(super) fn sure_room(&'static self) -> usize {
        let room = |heap: &HeapCore| match heap.config().growth {
            Growth::Fixed => 0,
            Growth::By(_) => heap
                .supply
                .limit
                .load(Relaxed)
                .saturating_sub(heap.supply.held()),
        };
        self.lineage().map(room).min().unwrap_or(0)
    }

    /// This heap, then each that it is within.
    pub(super) fn lineage(&'static self) -> impl Iterator<Item = &'static Self> {
        core::iter::successors(Some(self), |heap| heap.config().parent)
    }

    /// Gives back the unused part of the last growth step.
    pub(super) fn release_spare(&'static self) {
        if !self.supply.spare.load(Relaxed).is_null() {
            self.replace_spare(None);
        }
    }

    fn replace_spare(&'static self, new: Option<Run>) {
        if let Some(old) = self.supply.swap_spare(new) {
            // SAFETY: the swap made the run ours.
            unsafe { self.give_to_source(old) };
        }
    }

    fn new_extent(&'static self, run: Run) -> Result<&'static Region, AllocError> {
        Region::over(run, self.as_owner()).ok_or_else(|| {
            // SAFETY: the run was never used.
            unsafe { self.give_to_source(run) };
            AllocCause::OutOfMemory.into()
        })
    }

    /// Gives a new heap its initial memory.
    pub(super) fn reserve(&'static self, slices: usize) -> Result<(), AllocError> {
        let extent = self.new_extent(self.take_from_source(slices, Return::Whole)?)?;
        self.supply.extents.append(extent);
        Ok(())
    }

    /// Gives a new heap a user's memory, which is the heap's until it ends.
    pub(super) fn adopt_area(&'static self, area: Run) -> Result<(), AllocError> {
        let entry =
            map::cover(area.start, area.bytes()).then(|| map::entry(area.start.addr().get()));
        let entry = entry.flatten().ok_or(AllocCause::OutOfMemory)?;
        self.supply.note_peak(self.supply.charge(area.bytes())?);
        let extent = Region::over(area, self.as_owner()).ok_or(AllocCause::OutOfMemory)?;
        checked::adopting_area(area.start.addr().get());
        // An area that lies in a heap lies in one block, so one entry stands for all its slices.
        self.supply.hidden_bin.set(entry.bin.get());
        self.supply.hidden_page.set(entry.page.get());
        map::fill(
            area.start.addr().get(),
            area.slices,
            ptr::null_mut(),
            ptr::null_mut(),
        );
        self.supply.has_area.set(true);
        self.prefault_if_asked(area);
        self.supply.extents.append(extent);
        Ok(())
    }

    /// Gives everything back. A second call finds nothing.
    ///
    /// # Safety
    ///
    /// The heap has no page left, and serves no allocation again.
    pub(super) unsafe fn release_supply(&'static self) {
        let supply = &self.supply;
        self.release_spare();
        for extent in supply.extents.drain() {
            // SAFETY: no page is left in the extent.
            let run = unsafe { extent.dissolve() };
            if supply.has_area.get() {
                supply.has_area.set(false);
                checker::tell(Event::Allowed(span(run.start.as_ptr(), run.bytes())));
                map::fill(
                    run.start.addr().get(),
                    run.slices,
                    supply.hidden_bin.get(),
                    supply.hidden_page.get(),
                );
                map::depart();
            } else {
                // SAFETY: as above, and the run came from the source.
                unsafe { self.give_to_source(run) };
            }
        }
        supply.held.store(0, Relaxed);
        supply.peak.store(0, Relaxed);
    }

    fn as_owner(&self) -> *mut u8 {
        raw(Some(self)).cast()
    }
}
