//! [`ArenaStats`], summed from an arena's pages.

use crate::heap::{Cursors, Room};

/// Alignment may pad differently when a frame that took several pages runs in one.
const PADDING_PER_PAGE: usize = 128;

/// What an arena holds. Each total is the sum of its used and free figures.
///
/// An *object* slot is the arena's record of one value that it must drop, or of
/// one heap object made in it. *Storage* is bytes. Both stay used until the next reset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ArenaStats {
    /// The pages in use. More than 1 means that the first capacity was exceeded.
    pub pages: usize,
    /// The object slots in those pages.
    pub total_objects: usize,
    /// The slots that are used.
    pub live_objects: usize,
    /// The slots that are not.
    pub free_objects: usize,
    /// The bytes of storage in those pages.
    pub total_storage: usize,
    /// The bytes that are used, with their padding and size prefixes.
    pub used_storage: usize,
    /// The bytes that are not, including the unused tails of pages.
    pub free_storage: usize,
    /// The most pages that the arena has had.
    pub peak_pages: usize,
    /// The most slots that a frame has used: the first argument for
    /// [`Arena::with_capacity`](crate::Arena::with_capacity).
    pub peak_objects: usize,
    /// The storage in which the largest frame would fit: its second argument.
    pub peak_storage: usize,
    /// Pages that a reset has set aside because a block in them is still live.
    /// They are in none of the other figures.
    pub escaped_pages: usize,
}

/// The high-water marks of the frames that are over.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Peaks {
    pages: usize,
    room: Room,
}

impl ArenaStats {
    pub(super) fn gather(cursors: Cursors, past: Peaks) -> Self {
        let mut stats = Self {
            escaped_pages: cursors.escaped_pages(),
            ..Self::default()
        };
        let mut pages_with_storage = 0_usize;
        for (room, used) in cursors.chunks() {
            stats.pages += 1;
            stats.total_objects += room.slots;
            stats.live_objects += used.slots;
            stats.total_storage += room.storage;
            stats.used_storage += used.storage;
            pages_with_storage += usize::from(used.storage > 0);
        }
        let padding = pages_with_storage.saturating_sub(1) * PADDING_PER_PAGE;
        Self {
            free_objects: stats.total_objects - stats.live_objects,
            free_storage: stats.total_storage - stats.used_storage,
            peak_pages: past.pages.max(stats.pages),
            peak_objects: past.room.slots.max(stats.live_objects),
            peak_storage: past.room.storage.max(stats.used_storage + padding),
            ..stats
        }
    }

    pub(super) fn peaks(self) -> Peaks {
        Peaks {
            pages: self.peak_pages,
            room: Room {
                slots: self.peak_objects,
                storage: self.peak_storage,
            },
        }
    }
}
