//! Keeps this library's own Rust allocations out of the program's heaps.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr;

use tenure::__private::library;
use tenure::Ptr;

struct LibraryHeap;

#[global_allocator]
static ALLOCATOR: LibraryHeap = LibraryHeap;

// SAFETY: a heap's blocks fit their layouts, and stay live until they are freed.
unsafe impl GlobalAlloc for LibraryHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        library().alloc(layout).map_or(ptr::null_mut(), Ptr::as_raw)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let block = library().alloc_zeroed(layout);
        block.map_or(ptr::null_mut(), Ptr::as_raw)
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: the caller gives up a block that `alloc` made.
        unsafe { tenure::free(Ptr::new(block)) }
    }
}
