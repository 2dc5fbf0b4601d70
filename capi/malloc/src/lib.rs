//! `libtenure_malloc.so`: the C interface, and glibc's replaceable `malloc` family.
//!
//! Each function follows the calling thread's heap stack, is async-signal-safe,
//! and treats odd arguments as glibc does.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

use core::alloc::Layout;
use core::ffi::{c_int, c_void};
use core::ptr;

use libc::{EINVAL, ENOMEM};
use tenure::__private::set_errno;
use tenure::{Heap, Ptr, ffi};
use tenure_capi::{startup, stdio};

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = at_load;

/// Does the set-up for a program that has not allocated yet, so that its environment is heeded.
extern "C" fn at_load() {
    startup::ensure();
    stdio::note_malloc_is_ours();
}

#[unsafe(no_mangle)]
extern "C" fn malloc(size: usize) -> *mut c_void {
    startup::ensure();
    ffi::malloc(size)
}

#[unsafe(no_mangle)]
extern "C" fn calloc(count: usize, size: usize) -> *mut c_void {
    startup::ensure();
    ffi::calloc(count, size)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(block: *mut c_void, size: usize) -> *mut c_void {
    startup::ensure();
    // SAFETY: the caller passes null or a live block.
    unsafe { ffi::realloc(block, size) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn reallocarray(block: *mut c_void, count: usize, size: usize) -> *mut c_void {
    // SAFETY: the caller passes null or a live block. No block has `usize::MAX` bytes.
    unsafe { realloc(block, count.saturating_mul(size)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free(block: *mut c_void) {
    // SAFETY: the caller passes null, or a live block that it does not use again.
    unsafe { ffi::free(block) }
}

/// What programs that were linked against glibc before 2.26 may call.
#[unsafe(no_mangle)]
unsafe extern "C" fn cfree(block: *mut c_void) {
    // SAFETY: as for `free`.
    unsafe { ffi::free(block) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free_sized(block: *mut c_void, _size: usize) {
    // SAFETY: as for `free`.
    unsafe { ffi::free(block) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free_aligned_sized(block: *mut c_void, _align: usize, _size: usize) {
    // SAFETY: as for `free`.
    unsafe { ffi::free(block) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn malloc_usable_size(block: Ptr<c_void>) -> usize {
    // SAFETY: the caller passes null or a live block.
    unsafe { tenure::usable_size(block) }
}

/// Allocates, or gives the number of the error.
fn aligned(align: usize, size: usize) -> Result<*mut c_void, c_int> {
    startup::ensure();
    if !align.is_power_of_two() {
        return Err(EINVAL);
    }
    let layout = Layout::from_size_align(size, align).map_err(|_| ENOMEM)?;
    Ok(tenure::alloc(layout).map_err(|_| ENOMEM)?.as_raw().cast())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_memalign(out: *mut *mut c_void, align: usize, size: usize) -> c_int {
    if align < size_of::<*mut c_void>() {
        return EINVAL;
    }
    // SAFETY: the caller passes room for a pointer.
    let stored = aligned(align, size).map(|block| unsafe { out.write(block) });
    stored.err().unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn aligned_alloc(align: usize, size: usize) -> *mut c_void {
    aligned(align, size).unwrap_or_else(|errno| {
        set_errno(errno);
        ptr::null_mut()
    })
}

/// Unlike `aligned_alloc`, rounds the alignment up to a power of two.
#[unsafe(no_mangle)]
extern "C" fn memalign(align: usize, size: usize) -> *mut c_void {
    aligned_alloc(align.checked_next_power_of_two().unwrap_or(0), size)
}

fn page_size() -> usize {
    // SAFETY: the call has no conditions, and the kernel always gives this entry.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

#[unsafe(no_mangle)]
extern "C" fn valloc(size: usize) -> *mut c_void {
    aligned_alloc(page_size(), size)
}

#[unsafe(no_mangle)]
extern "C" fn pvalloc(size: usize) -> *mut c_void {
    let whole_pages = size.max(1).checked_next_multiple_of(page_size());
    valloc(whole_pages.unwrap_or(usize::MAX))
}

/// Trims the standard heap. Returns 1 if it then holds less.
#[unsafe(no_mangle)]
extern "C" fn malloc_trim(_pad: usize) -> c_int {
    startup::ensure();
    let heap = Heap::standard();
    let before = heap.stats().held_bytes;
    heap.trim();
    (heap.stats().held_bytes < before).into()
}
