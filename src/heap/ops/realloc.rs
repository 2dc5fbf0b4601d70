//! Resizing a block, and allocating next to one.

use core::alloc::Layout;
use core::ptr::{self, NonNull};

use super::free::free_block;
use super::lookup::{Found, owner_of};
use super::realloc_large as large;
use crate::heap::base::block::Block;
use crate::heap::base::error::{AllocCause, AllocError};
use crate::heap::base::options::Checks;
use crate::heap::base::request::{Access, Fixed, Plain, Request};
use crate::heap::base::size_class::{MIN_ALIGN, SizeClass};
use crate::heap::base::sparse;
use crate::heap::bump::chunk;
use crate::heap::bump::cursors::{self, Cursors};
use crate::heap::check::watch;
use crate::heap::meta::builtin::STANDARD;
use crate::heap::meta::heap::HeapCore;
use crate::heap::meta::page::{Kind, Page};
use crate::heap::stack::unreviewed_default;
use crate::space::map;

/// From this size on, an arena's block that grows by little is given room for more.
const ROOMY_FROM: usize = 64 << 10;

/// The bytes that a live block's user may use.
///
/// # Safety
///
/// `start` is a live block.
#[inline]
pub(crate) unsafe fn usable_size(start: NonNull<u8>) -> usize {
    // SAFETY: the caller vouches for the block.
    unsafe { Found::at(start.as_ptr()) }.usable_size()
}

/// The owner of a block if this thread may allocate there, and otherwise the standard heap.
#[inline]
fn near(owner: &'static HeapCore) -> (&'static HeapCore, Access) {
    match owner.admits_thread() {
        true if ptr::eq(owner, unreviewed_default()) => (owner, Access::Handle),
        true if !owner.is_arena() => (owner, Access::Block),
        _ => (&STANDARD, Access::Handle),
    }
}

/// Allocates from the heap of a live block, or from the standard heap if this thread may not.
///
/// # Safety
///
/// `inside` is in a block that stays live throughout the call.
#[inline]
pub(crate) unsafe fn alloc_beside(
    inside: NonNull<u8>,
    layout: Layout,
) -> Result<NonNull<u8>, AllocError> {
    // SAFETY: the live block keeps its heap alive.
    unsafe {
        let (heap, access) = near(owner_of(inside));
        heap.alloc_request(
            layout,
            Request {
                access,
                ..Plain::REQUEST
            },
        )
    }
}

/// Like [`resize`] with no target, and quick for a small block of the default heap.
///
/// # Safety
///
/// As for [`resize`].
#[cfg_attr(tenure_optimized, inline(always))]
pub(crate) unsafe fn in_own_heap<F: Fixed>(
    start: NonNull<u8>,
    kept: usize,
    layout: Layout,
) -> Result<NonNull<u8>, AllocError> {
    // SAFETY: the caller's conditions are the same.
    unsafe {
        match try_in_default_heap(start, kept, layout, F::REQUEST) {
            Some(resized) => Ok(resized),
            None => resize(start, kept, layout, None, F::REQUEST),
        }
    }
}

/// Leaves whatever is unusual, a fault included, to the general path.
#[cfg_attr(tenure_optimized, inline(always))]
unsafe fn try_in_default_heap(
    start: NonNull<u8>,
    kept: usize,
    layout: Layout,
    request: Request,
) -> Option<NonNull<u8>> {
    let (heap, entry, size) = (
        unreviewed_default(),
        map::entry(start.addr().get())?,
        layout.size(),
    );
    let page = Page::of(entry)
        .filter(|page| page.is_in(heap) && layout.align() <= MIN_ALIGN && !watch::IS_ON)?;
    // SAFETY: the caller vouches for the block, as far as these checks cannot tell. A new block
    // is larger, so both have the bytes that are copied. The default heap has a handle.
    unsafe {
        if entry.bin.get_settled() == 0 {
            let usable = page
                .is(Kind::Bump)
                .then(|| chunk::live_size(page, start.as_ptr()))??;
            if size <= usable || cursors::try_grow(page, start, usable, size) {
                return Some(start);
            }
            let new = Cursors::of(heap).try_alloc(layout, request)?;
            new.copy_from_nonoverlapping(start, usable.min(kept));
            cursors::free(page, start.as_ptr(), usable);
            return Some(new);
        }
        let usable = page
            .is_block_start(start.addr().get())
            .then(|| page.block_size.get())?;
        if size <= usable {
            let key = page.key();
            let is_free = key.is_on() && Block::new(start).is_marked(key);
            return (fits_well(size, usable) && !is_free && !heap.config().is_zeroed)
                .then_some(start);
        }
        let new = heap.pop_cached(SizeClass::of(size, MIN_ALIGN)?, size, request)?;
        new.copy_from_nonoverlapping(start, usable.min(kept));
        free_block(start);
        Some(new)
    }
}

/// Whether a block wastes little enough to stay where it is. `size` is at most `usable`.
#[cfg_attr(tenure_optimized, inline(always))]
fn fits_well(size: usize, usable: usize) -> bool {
    usable - size <= (usable / 2).max(MIN_ALIGN)
}

/// Resizes a block, keeping at most `kept` bytes. It stays in its heap, or moves to `target`.
///
/// # Safety
///
/// `start` is a live block that is not an object, and after a success is not
/// used again. `target` has a handle throughout the call.
#[inline(never)]
pub(crate) unsafe fn resize(
    start: NonNull<u8>,
    kept: usize,
    layout: Layout,
    target: Option<&'static HeapCore>,
    request: Request,
) -> Result<NonNull<u8>, AllocError> {
    // SAFETY: the caller vouches for the block.
    let found = unsafe { Found::at(start.as_ptr()) };
    let (page, usable, size) = (found.page, found.usable_size(), layout.size());
    let owner = page.heap();
    let is_placed = start.addr().get() & (layout.align() - 1) == 0
        && target.is_none_or(|target| ptr::eq(target, owner));
    let (may_stay, is_large) = (is_placed && size <= usable, large::is_resizable(page));
    let stays = if page.is(Kind::Bump) {
        may_stay || is_placed && cursors::try_grow(page, start, usable, size)
    } else if may_stay && is_large && SizeClass::of(size, layout.align()).is_none() {
        // SAFETY: the block is the caller's, who gives up its end.
        unsafe { large::shrink(page, size) }
    } else {
        // A guarded block moves, so that its eyecatcher follows its end.
        may_stay && fits_well(size, usable) && !is_large && owner.config().checks != Checks::Full
    };
    if stays {
        // SAFETY: the block is the caller's, and has this size.
        return Ok(unsafe { stay(found, size) });
    }

    let (heap, access) = match target {
        Some(target) => (target, Access::Handle),
        // In the standard heap, this growth and every later one would show old bytes.
        None if owner.config().is_zeroed && !owner.admits_thread() => (owner, Access::Block),
        None => near(owner),
    };
    let request = Request { access, ..request };
    let may_grow_here = ptr::eq(heap, owner) && (access == Access::Block || heap.admits_thread());
    // SAFETY: the live block or the caller keeps the heap alive. Both blocks have the bytes that
    // are copied, and the old one is given up.
    unsafe {
        if is_large && is_placed && !may_stay && may_grow_here {
            if let Some(grown) = large::grow(page, kept, layout, request) {
                return Ok(grown);
            }
        }
        match alloc_successor(heap, layout, usable, request) {
            Ok(new) => {
                large::move_bytes(page, start, new, usable.min(kept).min(size));
                Ok(new)
            }
            Err(_) if may_stay => {
                if is_large {
                    large::shrink(page, size);
                }
                Ok(stay(found, size))
            }
            Err(error) => Err(error),
        }
    }
}

/// Leaves a block where it is. In a zeroed heap, a later growth in place must find zeroes.
///
/// # Safety
///
/// The block is the caller's, who needs only `size` of its bytes.
#[inline]
unsafe fn stay(found: Found, size: usize) -> NonNull<u8> {
    let start = found.user_start();
    if found.page.heap().config().is_zeroed {
        // SAFETY: these bytes are the block's.
        unsafe {
            let (rest, bytes) = (start.add(size), found.usable_size() - size);
            match found.page.kind() {
                Kind::Large => sparse::clear(rest, bytes),
                _ => rest.write_bytes(0, bytes),
            }
        }
    }
    start
}

/// Allocates the block that takes the place of one of `usable` bytes.
///
/// # Safety
///
/// As for [`HeapCore::alloc_request`].
#[inline]
unsafe fn alloc_successor(
    heap: &'static HeapCore,
    layout: Layout,
    usable: usize,
    request: Request,
) -> Result<NonNull<u8>, AllocError> {
    // SAFETY: the caller's conditions are the same, so an arena is this thread's.
    unsafe {
        if heap.is_arena() && (ROOMY_FROM..layout.size()).contains(&usable) {
            match Cursors::of(heap).alloc_for_growth(layout, usable, request) {
                Err(error) if error.cause() == AllocCause::Busy => {}
                outcome => return outcome,
            }
        }
        heap.alloc_request(layout, request)
    }
}
