//! Records in the library heap, which no tenant pays for and no tenant's limit refuses.
//!
//! Nothing here reaches the global allocator, so it is safe in a handler and under a lock.

use core::alloc::Layout;
use core::hash::BuildHasherDefault;
use core::ptr::NonNull;
use std::hash::DefaultHasher;

use allocator_api2::alloc::{self, Allocator};

use crate::heap::{self, AllocError, library};

/// Moves `value` into a block of the library heap.
pub(crate) fn place_in_library<T>(value: T) -> Result<NonNull<T>, AllocError> {
    // SAFETY: the library heap's handle is never dropped, and the new block fits a `T`.
    unsafe {
        let block = library().core().alloc(Layout::new::<T>())?.cast();
        block.write(value);
        Ok(block)
    }
}

/// A vector in the library heap. `LibraryVec::new_in(Library)` makes one.
pub(crate) type LibraryVec<T> = allocator_api2::vec::Vec<T, Library>;

/// A table in the library heap. [`new_map`] makes one.
pub(crate) type LibraryMap<V> =
    hashbrown::HashMap<usize, V, BuildHasherDefault<DefaultHasher>, Library>;

pub(crate) const fn new_map<V>() -> LibraryMap<V> {
    LibraryMap::with_hasher_in(BuildHasherDefault::new(), Library)
}

/// The library heap as an allocator that a constant can name.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Library;

// SAFETY: a block stays valid until it is freed, and there is only one library heap.
unsafe impl Allocator for Library {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, alloc::AllocError> {
        // SAFETY: the library heap's handle is never dropped.
        let block = unsafe { library().core().alloc(layout) }.or(Err(alloc::AllocError))?;
        Ok(NonNull::slice_from_raw_parts(block, layout.size()))
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, _: Layout) {
        // SAFETY: the trait's caller gives up a live block.
        unsafe { heap::free_block(block) };
    }
}
