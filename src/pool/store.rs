//! A pool's memory, which lasts until the pool and every value in it are gone.

use core::alloc::Layout;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::list::{FreeList, Link};
use crate::heap::{self, AllocCause, AllocError, Heap};
use crate::sync::{AtomicPtr, AtomicUsize};

/// The front of a block of slots.
struct Chunk {
    older: *mut Chunk,
}

struct Record {
    free: FreeList,
    /// Only closing reads the chunks, and it follows every `grow`.
    newest: AtomicPtr<Chunk>,
    capacity: AtomicUsize,
    /// Slots that closing found in use, less those back since. It wraps below
    /// zero if some come back before closing has counted them.
    missing: AtomicUsize,
}

/// The address of a pool's record. It is *open* from `new` to `close`.
#[derive(Clone, Copy)]
pub(super) struct Store(NonNull<Record>);

impl Store {
    pub(super) fn new(heap: &Heap) -> Result<Self, AllocError> {
        // SAFETY: `heap` is a live handle. As an object, the record makes `destroy` refuse.
        let record = unsafe { heap.core().alloc_object(Layout::new::<Record>()) }?.cast();
        let empty = Record {
            free: FreeList::new(),
            newest: AtomicPtr::new(ptr::null_mut()),
            capacity: AtomicUsize::new(0),
            missing: AtomicUsize::new(0),
        };
        // SAFETY: the block is new, and fits a record.
        unsafe { record.write(empty) };
        Ok(Self(record))
    }

    /// # Safety
    ///
    /// The store is open.
    pub(super) unsafe fn capacity(self) -> usize {
        // SAFETY: an open store is in memory.
        unsafe { self.0.as_ref() }.capacity.load(Relaxed)
    }

    /// Takes a free slot.
    ///
    /// # Safety
    ///
    /// The store is open.
    #[inline]
    pub(super) unsafe fn take(self) -> Option<NonNull<Link>> {
        // SAFETY: an open store is in memory, and its list is open.
        unsafe { self.0.as_ref().free.pop() }
    }

    /// Adds `count` free slots.
    ///
    /// # Safety
    ///
    /// The store is open, `count` is above zero, and `slot` is the layout of a
    /// type that starts with a [`Link`].
    #[cold]
    pub(super) unsafe fn grow(
        self,
        heap: &Heap,
        slot: Layout,
        count: usize,
    ) -> Result<(), AllocError> {
        let (layout, offset) = (slot.size().checked_mul(count))
            .and_then(|bytes| Layout::from_size_align(bytes, slot.align()).ok())
            .and_then(|slots| Layout::new::<Chunk>().extend(slots).ok())
            .ok_or(AllocError::from(AllocCause::TooLarge))?;
        let chunk = heap.alloc(layout)?.cast::<Chunk>().as_raw();
        // SAFETY: the store is open. The chunk is new, with `count` slots from `offset` on.
        unsafe {
            let record = self.0.as_ref();
            let link =
                |index| NonNull::new_unchecked(chunk.byte_add(offset + index * slot.size())).cast();
            let mut next = ptr::null_mut();
            for index in (0..count).rev() {
                link(index).write(Link::new(next));
                next = link(index).as_ptr();
            }
            let older = record.newest.swap(chunk, Relaxed);
            chunk.write(Chunk { older });
            record.capacity.fetch_add(count, Relaxed);
            record.free.push(link(0), link(count - 1));
        }
        Ok(())
    }

    /// Gives a slot back. The last one of a closed store frees the store.
    ///
    /// # Safety
    ///
    /// `slot` came from this store's `take`, and the caller uses neither again.
    #[inline]
    pub(super) unsafe fn give_back(self, slot: NonNull<Link>) {
        // SAFETY: the slot keeps the store in memory until one of these steps hands it on.
        unsafe {
            if slot.as_ref().give_back() && !(*self.0.as_ptr()).free.push(slot, slot) {
                self.count_missing(1_usize.wrapping_neg());
            }
        }
    }

    /// Frees the store, now or when its last slot comes back.
    ///
    /// # Safety
    ///
    /// The store is open, and from now on nothing but `give_back` is called.
    pub(super) unsafe fn close(self) {
        // SAFETY: the store stays in memory until its missing slots are counted.
        unsafe { self.count_missing(self.capacity() - self.0.as_ref().free.close()) };
    }

    /// # Safety
    ///
    /// The caller has just closed the list, or holds a slot that the closed list refused.
    #[cold]
    unsafe fn count_missing(self, change: usize) {
        let record = self.0.as_ptr();
        // SAFETY: the count reaches zero only once the caller's share is in it.
        // ORDERING: AcqRel pairs with itself, so whoever frees follows every other user.
        let before = unsafe { (*record).missing.fetch_add(change, AcqRel) };
        if before.wrapping_add(change) != 0 {
            return;
        }
        // SAFETY: the pool is gone and every slot is back, so all of it is ours.
        unsafe {
            let mut next = (*record).newest.load(Relaxed);
            while let Some(chunk) = NonNull::new(next) {
                next = chunk.as_ref().older;
                heap::free_block(chunk.cast());
            }
            heap::free_object(self.0.cast());
        }
    }
}
