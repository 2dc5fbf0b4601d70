//! Growing a mapping with `mremap`, which moves pages without copying them.

use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use super::super::errno::keeping_errno;
use super::super::memory::unmap;
use crate::sync::plain::AtomicUsize;

/// Lengthens a mapping where it is, with zeroed pages. Returns whether it did.
///
/// # Safety
///
/// The range is whole pages from `map` that are the caller's. `new_bytes` is whole pages, and no fewer.
#[must_use]
pub(crate) unsafe fn extend(start: NonNull<u8>, bytes: usize, new_bytes: usize) -> bool {
    let start = start.as_ptr().cast();
    // SAFETY: without flags the call takes only addresses that are free.
    keeping_errno(|| unsafe { libc::mremap(start, bytes, new_bytes, 0) }) == start
}

/// Moves a mapping's pages to the start of a longer, unused one. Returns whether it did.
/// If so the first mapping is gone, and otherwise the second is.
///
/// # Safety
///
/// Both are whole pages from `map` that are the caller's, and nothing uses the one that goes.
#[must_use]
pub(crate) unsafe fn move_onto(
    from: NonNull<u8>,
    bytes: usize,
    to: NonNull<u8>,
    new_bytes: usize,
) -> bool {
    // A call that fails may have unmapped the target, and another thread may have those addresses
    // by now. So the target bears a mark, and is unmapped only if that is still there.
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let mark = super::secret().wrapping_add(CALLS.fetch_add(2, Relaxed)) as u32 | 1;
    let (flags, target) = (
        libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED,
        to.as_ptr().cast(),
    );
    // SAFETY: the call replaces only the target, which is the caller's.
    keeping_errno(|| unsafe {
        to.cast().write_volatile(mark);
        let is_moved =
            libc::mremap(from.as_ptr().cast(), bytes, new_bytes, flags, target) == target;
        if !is_moved && holds(to.addr().get(), mark) {
            unmap(to, new_bytes);
        }
        is_moved
    })
}

/// Whether an address is mapped and holds this word.
fn holds(address: usize, word: u32) -> bool {
    super::compare_word(address, word).is_ok()
}
