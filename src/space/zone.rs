//! Zones: the parts of the address space, each with its own regions.

use core::ptr::{self, NonNull};

use super::region::{INLINE_SLICES, Region, RegionList};
use super::{HUGE_PAGE, Run, SLICE, map};
use crate::os::checker::{self, Event, span};
use crate::os::memory::{self, Purger};
use crate::sync::relaxed::Word;

const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;

/// Systems keep the addresses below this unmapped. It is a multiple of every page size.
const LOWEST: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Zone {
    Anywhere,
    /// Anywhere, on huge pages if the system has them.
    Dense,
    Below16M,
    From16MTo2G,
    Above2G,
}

const ZONES: usize = Zone::Above2G as usize + 1;

static REGIONS: [RegionList; ZONES] = [const { RegionList::new() }; ZONES];

/// The zone of the latest claim, whose idle slices are the likeliest to be wanted.
static LATEST: Word = Word::zero();

impl Zone {
    /// Purges the idle slices of every zone after the first `keep`, and tells `purged` as it goes.
    pub(super) fn purge_beyond(mut keep: usize, mut purged: impl FnMut(usize)) {
        let (is_all, latest) = (keep == 0, LATEST.get());
        let purger = Purger::probe();
        for zone in (0..ZONES).map(|step| (latest + step) % ZONES) {
            for region in REGIONS[zone].iter() {
                let reach = region.reach();
                let mut slices = region.purge_beyond(&mut keep, purger);
                if (slices > 0 || is_all) && zone == Self::Dense as usize {
                    slices += thin_out(region, reach, purger);
                }
                purged(slices);
            }
        }
    }

    /// Takes a run from the oldest region that has room, or from a new one.
    /// Also says how many of its slices were zero.
    pub(super) fn claim(self, slices: usize) -> Option<(Run, usize)> {
        if LATEST.get() != self as usize {
            LATEST.set(self as usize);
        }
        let mut claimed = self.claim_mapped(slices, claim_as_hinted);
        if claimed.is_none() {
            claimed = self.grow(slices);
        }
        if claimed.is_none() {
            claimed = self.claim_mapped(slices, Region::claim);
        }
        claimed
    }

    fn claim_mapped(
        self,
        slices: usize,
        claim: impl Fn(&'static Region, usize) -> Option<(Run, usize)>,
    ) -> Option<(Run, usize)> {
        for region in REGIONS[self as usize].iter() {
            let claimed = claim(region, slices);
            if claimed.is_some() {
                return claimed;
            }
        }
        None
    }

    /// Takes a run from a new region.
    #[cold]
    fn grow(self, slices: usize) -> Option<(Run, usize)> {
        let whole = self.map_region(slices)?;
        let Some(region) = Region::over(whole, ptr::null_mut()) else {
            // SAFETY: nobody else has seen the mapping.
            unsafe { memory::unmap(whole.start, whole.bytes()) };
            return None;
        };
        // Elsewhere, one small block must not make a whole huge page resident.
        memory::advise_huge_pages(whole.start, whole.bytes(), self == Self::Dense);
        let claimed = region.claim(slices);
        REGIONS[self as usize].append(region);
        claimed
    }

    /// Maps about as much as the zone has, or as near as the system allows, but at least `slices`.
    fn map_region(self, slices: usize) -> Option<Run> {
        let (least, most) = match self {
            Self::Below16M => (MIB / SLICE, 4 * MIB / SLICE),
            _ => (8 * MIB / SLICE, INLINE_SLICES),
        };
        let total: usize = REGIONS[self as usize].iter().map(Region::slices).sum();
        let mut wanted = total.clamp(least, most).max(slices);
        loop {
            match self.map(wanted) {
                None if wanted > slices => wanted = (wanted / 2).max(slices),
                outcome => return outcome,
            }
        }
    }

    /// Maps at least this many slices, as whole OS pages that the page map covers.
    pub(super) fn map(self, slices: usize) -> Option<Run> {
        let align = memory::page_size().max(SLICE);
        let bytes = (slices * SLICE).next_multiple_of(align);
        let start = match self {
            Self::Anywhere => memory::map_aligned(bytes, align),
            Self::Dense => memory::map_aligned(bytes, HUGE_PAGE),
            Self::Below16M => memory::map_within(LOWEST..16 * MIB, bytes, LOWEST),
            Self::From16MTo2G => memory::map_within(16 * MIB..2 * GIB, bytes, 4 * MIB),
            Self::Above2G => map_high(bytes, align),
        }?;
        if !map::cover(start, bytes) {
            // SAFETY: nobody else has seen the mapping.
            unsafe { memory::unmap(start, bytes) };
            return None;
        }
        checker::tell(Event::Mapped(span(start.as_ptr(), bytes)));
        Some(Run {
            start,
            slices: bytes / SLICE,
            region: None,
            is_zero: true,
        })
    }
}

/// Claims a run, unless the region is known to have none so long.
fn claim_as_hinted(region: &'static Region, slices: usize) -> Option<(Run, usize)> {
    if (1..=slices).contains(&region.too_long.get()) {
        return None;
    }
    let claimed = region.claim(slices);
    if claimed.is_some() {
        return claimed;
    }
    // The hint goes up before the second look, so a racing release is rarely missed.
    region.too_long.set(slices);
    region.claim(slices).inspect(|_| region.too_long.set(0))
}

/// Keeps huge pages from undoing a purge of a dense region, whose dirty slices ended at `reach`.
///
/// The last huge page made clean slices resident. And the kernel would fill each hole again,
/// so only the part that is now wholly clean may go on getting huge pages.
/// Returns how many dirty slices it purged, which only a race leaves there.
fn thin_out(region: &'static Region, reach: usize, purger: Purger) -> usize {
    let rounded = |slices: usize| {
        slices
            .next_multiple_of(HUGE_PAGE / SLICE)
            .min(region.slices())
    };
    let purged = region.purge(reach..rounded(reach), purger);
    let (holed, clean) = region.whole().split(rounded(region.reach()));
    memory::advise_huge_pages(holed.start, holed.bytes(), false);
    if let Some(clean) = clean {
        memory::advise_huge_pages(clean.start, clean.bytes(), true);
    }
    purged
}

/// Kernels map high by default, but emulators and checkers may not.
fn map_high(bytes: usize, align: usize) -> Option<NonNull<u8>> {
    let start = memory::map_aligned(bytes, align)?;
    if start.addr().get() >= 2 * GIB {
        return Some(start);
    }
    // SAFETY: nobody else has seen the mapping.
    unsafe { memory::unmap(start, bytes) };
    memory::map_within(2 * GIB..64 * GIB, bytes, 64 * MIB)
}
