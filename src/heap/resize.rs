//! Resizing a block, and allocating next to one.

use core::alloc::Layout;
use core::ptr::{self, NonNull};

use super::alloc::{Order, Purpose};
use super::bump;
use super::config::Checks;
use super::error::AllocError;
use super::free::{Found, free_block, owner_of};
use super::hold::Access;
use super::page::Kind;
use super::record::HeapCore;
use super::stack::default_core;
use super::standard::STANDARD;

/// Above this, a block that grows by little is given room for more.
const ROOMY_FROM: usize = 64 << 10;

/// The bytes that a live block's user may use.
///
/// # Safety
///
/// `start` is a live block.
#[inline]
pub(super) unsafe fn usable_size(start: NonNull<u8>) -> usize {
    // SAFETY: the caller vouches for the block.
    unsafe { Found::at(start.as_ptr()) }.usable_size()
}

/// The owner of a block if this thread may allocate there, and otherwise the standard heap.
#[inline]
fn near(owner: &'static HeapCore) -> (&'static HeapCore, Access) {
    match owner.admits_thread() {
        true if ptr::eq(owner, default_core()) => (owner, Access::Handle),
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
        heap.fill(
            layout,
            Order {
                access,
                ..Order::new(Purpose::Plain)
            },
        )
    }
}

/// Resizes a block, keeping at most `kept` bytes. It stays in its heap, or moves to `target`.
///
/// # Safety
///
/// `start` is a live block that is not an object, and after a success is not
/// used again. `target` has a handle throughout the call.
#[inline]
pub(super) unsafe fn resize(
    start: NonNull<u8>,
    kept: usize,
    layout: Layout,
    target: Option<&'static HeapCore>,
    purpose: Purpose,
) -> Result<NonNull<u8>, AllocError> {
    // SAFETY: the caller vouches for the block.
    let found = unsafe { Found::at(start.as_ptr()) };
    let (owner, usable, size) = (found.page.heap(), found.usable_size(), layout.size());
    let is_placed = start.addr().get() & (layout.align() - 1) == 0
        && target.is_none_or(|target| ptr::eq(target, owner));
    let may_stay = is_placed && size <= usable;
    let stay = || {
        // A later growth in place must find zeroes.
        if owner.config().is_zeroed {
            // SAFETY: these bytes are the block's.
            unsafe { start.add(size).write_bytes(0, usable - size) };
        }
        Ok(start)
    };
    if found.page.kind() == Kind::Bump
        && is_placed
        && (may_stay || bump::try_grow(found.page, start, usable, size))
    {
        return Ok(start);
    }
    // A guarded block moves, so that its eyecatcher follows its end.
    if may_stay && usable - size <= (usable / 2).max(16) && owner.config().checks != Checks::Full {
        return stay();
    }

    let (heap, access) = target.map_or_else(|| near(owner), |target| (target, Access::Handle));
    let order = Order {
        access,
        ..Order::new(purpose)
    };
    // SAFETY: the live block or the caller keeps the heap alive.
    let moved = unsafe { heap.fill(with_room_to_grow(layout, usable, heap), order) };
    match moved {
        // SAFETY: both blocks have the bytes that are copied, and the old one is given up.
        Ok(new) => unsafe {
            new.copy_from_nonoverlapping(start, usable.min(kept).min(size));
            free_block(start);
            Ok(new)
        },
        Err(_) if may_stay => stay(),
        Err(error) => Err(error),
    }
}

/// Makes a big block grow by at least a quarter, so that small steps copy in
/// linear time, as far as the heap has room to spare.
#[inline]
fn with_room_to_grow(layout: Layout, usable: usize, heap: &'static HeapCore) -> Layout {
    if usable < ROOMY_FROM || layout.size() <= usable || heap.config().checks == Checks::Full {
        return layout;
    }
    let roomy = (usable + usable / 4).min(heap.sure_room() / 2);
    Layout::from_size_align(roomy.max(layout.size()), layout.align()).unwrap_or(layout)
}
