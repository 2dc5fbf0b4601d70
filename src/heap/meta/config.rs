//! A heap's attributes, which never change once it is built.

use super::heap::HeapCore;
use crate::heap::base::block::Key;
use crate::heap::base::options::{Checks, Growth, Location, Name, Reclaim};

/// Zeroed memory is a valid `MaybeUninit` of this, which is how a record stores it.
#[derive(Clone, Copy)]
pub(crate) struct Config {
    pub(crate) name: Name,
    pub(crate) checks: Checks,
    pub(crate) reclaim: Reclaim,
    pub(crate) location: Location,
    pub(crate) growth: Growth,
    /// Bounds the bytes of live blocks, give or take what lanes have cached.
    pub(crate) live_limit: Option<usize>,
    /// The mean number of bytes between samples. Without one, the heap has its parent's.
    #[cfg(feature = "profile")]
    pub(crate) sample_every: Option<usize>,
    pub(crate) subpool: u8,
    pub(crate) is_shared: bool,
    pub(crate) is_zeroed: bool,
    pub(crate) is_tracked: bool,
    pub(crate) is_arena: bool,
    pub(crate) in_usage: bool,
    pub(crate) retains: bool,
    pub(crate) for_signals: bool,
    pub(crate) prefaults: bool,
    /// The heap that this one is within. It holds a handle to that heap.
    pub(crate) parent: Option<&'static HeapCore>,
    /// Called once the heap has lost its last handle. An arena lets go of its chunks there.
    pub(crate) when_orphaned: Option<unsafe fn(&'static HeapCore)>,
}

impl Config {
    pub(crate) const SHARED_SUBPOOL: u8 = 131;
    pub(crate) const UNSHARED_SUBPOOL: u8 = 13;

    pub(crate) const DEFAULT: Self = Self {
        name: Name::NONE,
        checks: Checks::Standard,
        reclaim: Reclaim::Immediate,
        location: Location::Anywhere,
        growth: Growth::By(1),
        live_limit: None,
        #[cfg(feature = "profile")]
        sample_every: None,
        subpool: Self::SHARED_SUBPOOL,
        is_shared: true,
        is_zeroed: false,
        is_tracked: false,
        is_arena: false,
        in_usage: true,
        retains: false,
        for_signals: false,
        prefaults: false,
        parent: None,
        when_orphaned: None,
    };

    /// Whether a block holds the user's bytes and nothing else, and is free as soon as it is freed.
    pub(crate) fn has_plain_blocks(&self) -> bool {
        self.checks != Checks::Full && self.reclaim == Reclaim::Immediate
    }

    /// Whether the heap promises to make no system call. It has no lanes,
    /// because making one and taking it back can both need one.
    pub(crate) fn is_sealed(&self) -> bool {
        self.for_signals && self.growth == Growth::Fixed
    }

    /// The key that encodes the heap's free lists.
    pub(crate) fn key(&self) -> Key {
        match self.checks {
            Checks::Off => Key::OFF,
            _ => Key::secret(),
        }
    }

    /// The bytes at the end of each block that hold its link on the retired list.
    pub(crate) fn tail_bytes(&self) -> usize {
        match self.reclaim {
            Reclaim::Immediate => 0,
            Reclaim::Epoch => size_of::<usize>(),
        }
    }
}
