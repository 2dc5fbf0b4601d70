//! `_heap_attr`, and the builder that it stands for.

use core::ffi::{c_char, c_int, c_uint};
use core::mem::MaybeUninit;
use core::ops::Range;
use core::{ptr, slice};

use tenure::__private::smallest_fixed_heap;
use tenure::{Checks, Growth, Heap, HeapBuilder, Location};

use crate::failure::Failure;

const VERSION: c_int = 1;

const SHARED: c_int = 0x01;
const ZERO: c_int = 0x02;
const NOUSAGE: c_int = 0x04;
const NOABEND: c_int = 0x08;
const RETAIN: c_int = 0x10;
const SIGOK: c_int = 0x20;
const ALL_FLAGS: c_int = SHARED | ZERO | NOUSAGE | NOABEND | RETAIN | SIGOK;

const BELOW: c_char = 1;
const ANY: c_char = 2;
const ABOVE: c_char = 3;
const RESIDENT: c_char = 4;

const DEFAULT_BYTES: c_uint = 4096;
const SLICE_BYTES: usize = 16 << 10;
const SHARED_SUBPOOL: c_int = 131;
const UNSHARED_SUBPOOL: c_int = 13;

/// `_heap_attr`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Attributes {
    version: c_int,
    flags: c_int,
    area: *mut c_char,
    initial: c_uint,
    overflow: c_uint,
    subpool: c_int,
    amode: c_char,
}

// SAFETY: this is a description; only the heap that it builds touches `area`.
unsafe impl Send for Attributes {}
// SAFETY: as above.
unsafe impl Sync for Attributes {}

impl Attributes {
    pub(crate) const ZEROS: Self = Self {
        version: 0,
        flags: 0,
        area: ptr::null_mut(),
        initial: 0,
        overflow: 0,
        subpool: 0,
        amode: 0,
    };

    const DEFAULTS: Self = Self {
        version: VERSION,
        initial: DEFAULT_BYTES,
        overflow: DEFAULT_BYTES,
        ..Self::ZEROS
    };

    pub(crate) fn is_shared(&self) -> bool {
        self.has(SHARED)
    }

    /// The addresses of the area, if there is one.
    pub(crate) fn area(&self) -> Option<Range<usize>> {
        let start = self.area.addr();
        (start != 0).then(|| start..start.saturating_add(self.initial as usize))
    }

    fn has(&self, flag: c_int) -> bool {
        self.flags & flag != 0
    }

    /// These attributes, if `hpcreate` may take them.
    pub(crate) fn for_create(self) -> Result<Self, Failure> {
        let failure = Failure::invalid(c"initial must be above 0");
        (self.initial > 0).then_some(self).ok_or(failure)
    }

    /// These attributes as `_heapdef` means them: shared, and growing.
    pub(crate) fn for_standard(mut self) -> Self {
        self.flags |= SHARED;
        if self.overflow == 0 {
            self.overflow = DEFAULT_BYTES;
        }
        self
    }

    /// These attributes as `hpgetattr` shows them.
    pub(crate) fn filled_in(mut self) -> Self {
        self.version = VERSION;
        if self.initial == 0 {
            self.initial = DEFAULT_BYTES;
        }
        if self.subpool == 0 {
            self.subpool = match self.is_shared() {
                true => SHARED_SUBPOOL,
                false => UNSHARED_SUBPOOL,
            };
        }
        self
    }

    /// # Safety
    ///
    /// `area` is null, or has `initial` bytes that nothing else uses while the heap lives.
    pub(crate) unsafe fn builder(&self, checks: Checks) -> Result<HeapBuilder, Failure> {
        if !(0..=VERSION).contains(&self.version) {
            return Err(Failure::invalid(c"version is unknown: start from hpattr"));
        }
        if self.has(!ALL_FLAGS) {
            return Err(Failure::invalid(c"flags has a bit that is no HPATTR_ flag"));
        }
        let subpool = u8::try_from(self.filled_in().subpool)
            .map_err(|_| Failure::invalid(c"subpool must be from 0 to 255"))?;
        let location = match self.amode {
            0 => Location::Anywhere,
            BELOW => Location::Below16M,
            ANY | RESIDENT => Location::Below2G,
            ABOVE => Location::Above2G,
            _ => {
                return Err(Failure::invalid(
                    c"amode is neither 0 nor an HPLOC_ location",
                ));
            }
        };
        let growth = match self.overflow {
            0 => Growth::Fixed,
            bytes => Growth::By(bytes as usize),
        };
        let builder = Heap::builder()
            .shared(self.is_shared())
            .zeroed(self.has(ZERO))
            .in_usage(!self.has(NOUSAGE))
            .checks(if self.has(NOABEND) {
                Checks::Off
            } else {
                checks
            })
            .retain(self.has(RETAIN))
            .for_signals(self.has(SIGOK))
            .growth(growth)
            .subpool(subpool)
            .location(location);
        let bytes = self.initial as usize;
        if self.area.is_null() {
            // Below 16 MiB there is no room to set a page aside for each size.
            let takes_pages_ahead = growth == Growth::Fixed && location != Location::Below16M;
            return Ok(match bytes {
                0 => builder,
                ..SLICE_BYTES if takes_pages_ahead => smallest_fixed_heap(builder),
                _ => builder.initial(bytes),
            });
        }
        let area = self.area.cast::<MaybeUninit<u8>>();
        // SAFETY: the caller lends these bytes for as long as the heap can reach them.
        Ok(builder.area(unsafe { slice::from_raw_parts_mut(area, bytes) }))
    }
}

#[unsafe(no_mangle)]
extern "C" fn hpattr(attributes: Option<&mut MaybeUninit<Attributes>>) {
    if let Some(attributes) = attributes {
        attributes.write(Attributes::DEFAULTS);
    }
}
