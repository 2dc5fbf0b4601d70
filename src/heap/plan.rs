//! From a builder to a heap: checking the attributes, then furnishing a record.

use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};

use super::builder::HeapBuilder;
use super::config::{Config, Growth, Location};
use super::error::{AllocCause, AllocError, HeapError};
use super::handle::Heap;
use super::page::Page;
use super::record::{HEAPS, HeapCore};
use super::{for_signals, standard};
use crate::os::thread::ThreadId;
use crate::space::{MAX_BYTES, Run, SLICE};

/// Bounds the stack that a call on a nested heap uses.
const MAX_DEPTH: usize = 32;
const SIGNAL_SLICES: usize = (256 << 10) / SLICE;
const SIGNAL_LANES: usize = 8;

/// Attributes that agree with each other.
pub(crate) struct Plan {
    pub(crate) config: Config,
    limit: Option<usize>,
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
        if initial > Some(MAX_BYTES) {
            return Err(AllocError::from(AllocCause::TooLarge).into());
        }
        conflict(config.soft_limit > Some(most), "soft_limit is above limit")?;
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
    // The record of that slice is in use, by the page that the area lies in.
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
            ..Config::DEFAULT
        };
        Plan {
            config,
            limit: None,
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
        // SAFETY: the record is ours, and new.
        unsafe { self.configure(core) };
        core.open();
        let heap = Heap::counted(core);
        self.furnish(core)?;
        Ok(heap)
    }

    /// # Safety
    ///
    /// This is the heap's only configuration, and it has served no allocation.
    pub(super) unsafe fn configure(&mut self, core: &'static HeapCore) {
        // Lending slices is a use of the standard heap.
        let settled = |parent: Heap| match standard::settle(parent.core()) {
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
        core.supply.set_limit(self.limit);
        if core.lineage().any(HeapCore::is_bounded_tenant) {
            core.note_bounded();
        }
    }

    /// Gives a configured heap its first memory and lanes.
    pub(super) fn furnish(&self, core: &'static HeapCore) -> Result<(), AllocError> {
        if let Some(area) = self.area {
            core.adopt_area(area)?;
        } else if self.initial_slices > 0 {
            core.reserve(self.initial_slices).or_else(|_| {
                self.config.parent.inspect(|parent| parent.relieve());
                core.reserve(self.initial_slices)
            })?;
        }
        if self.config.for_signals {
            for _ in 0..SIGNAL_LANES {
                // SAFETY: a new lane is held by its maker.
                unsafe { core.add_lane()?.release() };
            }
            for_signals::offer_for_signals(core);
        }
        Ok(())
    }
}
