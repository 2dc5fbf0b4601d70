//! From a builder to a heap: checking the attributes, then furnishing a record.

use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};

use super::builder::HeapBuilder;
use super::heap::Heap;
use super::standard;
use crate::heap::backing;
use crate::heap::base::error::{AllocCause, AllocError, HeapError};
use crate::heap::base::options::{Growth, Location};
use crate::heap::bump::cursors::Cursors;
use crate::heap::meta::config::Config;
use crate::heap::meta::heap::{HEAPS, HeapCore};
use crate::heap::meta::page::Page;
use crate::heap::meta::{builtin, offers};
use crate::heap::ownership::relief;
use crate::heap::page::records;
use crate::os::thread::ThreadId;
use crate::space::{MAX_BYTES, Run, SLICE};

/// Bounds the stack that a call on a nested heap uses.
const MAX_DEPTH: usize = 32;
const SIGNAL_SLICES: usize = (256 << 10) / SLICE;
/// The calls that a sealed heap is prepared for at once.
const SIGNAL_CALLS: usize = 8;

/// Attributes that agree with each other.
pub(crate) struct Plan {
    pub(crate) config: Config,
    limit: Option<usize>,
    soft_limit: Option<usize>,
    initial_slices: usize,
    area: Option<Run>,
    parent: Option<Heap>,
}

impl HeapBuilder {
    pub(crate) fn plan(self) -> Result<Plan, HeapError> {
        let Self {
            mut config,
            name_error,
            subpool,
            initial,
            limit,
            soft_limit,
            area,
            parent,
        } = self;
        let invalid = |is_wrong, what| {
            if is_wrong {
                Err(HeapError::Invalid(what))
            } else {
                Ok(())
            }
        };
        let conflict = |is_wrong, what| {
            if is_wrong {
                Err(HeapError::Conflict(what))
            } else {
                Ok(())
            }
        };
        let most = limit.unwrap_or(usize::MAX);

        name_error.map_or(Ok(()), |what| invalid(true, what))?;
        invalid(initial == Some(0), "initial is zero")?;
        invalid(
            config.growth == Growth::By(0),
            "the growth step is zero; Growth::Fixed never grows",
        )?;
        #[cfg(feature = "profile")]
        invalid(config.sample_every == Some(0), "sample_every is zero")?;
        if initial > Some(MAX_BYTES) {
            return Err(AllocError::from(AllocCause::TooLarge).into());
        }
        conflict(soft_limit > Some(most), "soft_limit is above limit")?;
        conflict(
            config.growth == Growth::Fixed
                && initial.is_none()
                && area.is_none()
                && !config.for_signals,
            "Growth::Fixed needs initial or area",
        )?;

        let mut initial_slices = match initial {
            Some(bytes) => bytes.div_ceil(SLICE),
            None if config.for_signals => SIGNAL_SLICES.min(most / SLICE).max(1),
            None => 0,
        };
        let area = match area {
            Some(area) => {
                conflict(parent.is_some(), "a heap cannot have both area and within")?;
                conflict(
                    initial > Some(area.len()),
                    "initial is larger than the area",
                )?;
                let run = whole_slices(area)?;
                let (start, allowed) = (run.start.addr().get(), config.location.addresses());
                conflict(
                    start < allowed.start || start + run.bytes() > allowed.end,
                    "the area is outside the location",
                )?;
                conflict(run.bytes() > most, "the area is larger than limit")?;
                initial_slices = 0;
                Some(run)
            }
            None => None,
        };
        conflict(
            initial_slices * SLICE > most,
            "initial, rounded up to 16 KiB, is above limit",
        )?;

        if let Some(parent) = &parent {
            let (wanted, given) = (config.location.addresses(), parent.core().config().location);
            let is_inside =
                wanted.start <= given.addresses().start && given.addresses().end <= wanted.end;
            conflict(
                !is_inside,
                "location does not hold for the heap that this one is within",
            )?;
            invalid(
                parent.core().lineage().count() >= MAX_DEPTH,
                "within nests more than 32 heaps deep",
            )?;
            if config.location == Location::Anywhere {
                config.location = given;
            }
        }
        config.subpool = subpool.unwrap_or(match config.is_shared {
            true => Config::SHARED_SUBPOOL,
            false => Config::UNSHARED_SUBPOOL,
        });
        Ok(Plan {
            config,
            limit,
            soft_limit,
            initial_slices,
            area,
            parent,
        })
    }
}

fn whole_slices(area: &'static mut [MaybeUninit<u8>]) -> Result<Run, HeapError> {
    let (length, start) = (area.len(), NonNull::from(area).cast::<u8>());
    let address = start.addr().get();
    let mut first = address.next_multiple_of(SLICE);
    // That slice's entry must go on leading to the block that the area lies in.
    if Page::holding(first).is_some_and(|page| page.start().addr() == first) {
        first += SLICE;
    }
    match (address + length).saturating_sub(first) / SLICE {
        0 => Err(HeapError::AreaTooSmall),
        slices => Ok(Run {
            // SAFETY: at least one slice of the area lies beyond this offset.
            start: unsafe { start.add(first - address) },
            slices,
            region: None,
            is_zero: false,
        }),
    }
}

impl Heap {
    /// The heap of a new arena, which takes its pages from `parent`.
    pub(crate) fn for_arena(parent: &Heap) -> Result<Self, AllocError> {
        let config = Config {
            location: parent.core().config().location,
            subpool: Config::UNSHARED_SUBPOOL,
            is_tracked: true,
            is_arena: true,
            // SAFETY: the `Arena` and each thread that entered it held a handle, so all are done.
            when_orphaned: Some(|heap| unsafe { Cursors::of(heap).recycle(0) }),
            ..Config::DEFAULT
        };
        Plan {
            config,
            limit: None,
            soft_limit: None,
            initial_slices: 0,
            area: None,
            parent: Some(parent.clone()),
        }
        .assemble()
    }
}

impl Plan {
    /// Builds the heap, without registering its name.
    pub(crate) fn build(self) -> Result<Heap, HeapError> {
        Ok(self.assemble()?)
    }

    fn assemble(mut self) -> Result<Heap, AllocError> {
        let core = HEAPS.take().ok_or(AllocCause::OutOfMemory)?;
        core.renew();
        core.bump.rewind();
        // SAFETY: the record is ours, and new.
        unsafe { self.configure(core) };
        core.refs.open();
        let heap = Heap::counted(core);
        self.furnish(core)?;
        Ok(heap)
    }

    /// # Safety
    ///
    /// This is the heap's only configuration, and it has served no allocation.
    pub(crate) unsafe fn configure(&mut self, core: &'static HeapCore) {
        // Lending slices is a use of the standard heap.
        let settled = |parent: Heap| match builtin::settle(parent.core()) {
            same if ptr::eq(same, parent.core()) => parent.into_core(),
            _ => standard::library().clone().into_core(),
        };
        self.config.parent = self.parent.take().map(settled);
        // SAFETY: the caller's conditions are the same.
        unsafe { core.configure(self.config) };
        core.creator.set(if self.config.is_shared {
            0
        } else {
            ThreadId::current().get()
        });
        core.budget.set_limit(self.limit);
        core.budget.set_soft_limit(self.soft_limit);
        let has_step = matches!(self.config.growth, Growth::By(step) if step > SLICE);
        for outer in core.lineage().skip(1).filter(|_| !self.config.is_arena) {
            outer.has_inner.set(true);
            if has_step {
                outer.has_stepping_inner.set(true);
            }
        }
        if core.lineage().any(HeapCore::is_bounded_tenant) {
            core.note_bounded();
        }
    }

    /// Gives a configured heap its first memory.
    pub(crate) fn furnish(&self, core: &'static HeapCore) -> Result<(), AllocError> {
        if let Some(area) = self.area {
            backing::adopt_area(core, area)?;
        } else if self.initial_slices > 0 {
            let reserve = || backing::reserve(core, self.initial_slices);
            let source = self.config.parent.unwrap_or(core);
            relief::with_relief(source, self.initial_slices * SLICE, reserve)?;
        }
        if self.config.is_sealed() {
            records::reserve(core, core.budget.held() / SLICE + SIGNAL_CALLS)?;
        }
        #[cfg(feature = "profile")]
        if self.config.sample_every.is_some() {
            crate::heap::sample::prepare();
        }
        if self.config.for_signals {
            offers::offer(core);
        }
        Ok(())
    }
}
