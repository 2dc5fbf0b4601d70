//! The `zalloc` and `zfree` of a `z_stream`, whose `opaque` is a [`context`](super::context).

use core::ffi::{c_uint, c_void};

/// Allocates `items` times `size` uninitialized bytes, or gives null.
///
/// # Safety
///
/// `opaque` is null or a valid [`context`](super::context).
pub unsafe extern "C" fn zalloc(opaque: *mut c_void, items: c_uint, size: c_uint) -> *mut c_void {
    // Two 32-bit factors always fit a 64-bit product.
    let bytes = items as usize * size as usize;
    // SAFETY: the caller passes a valid context.
    unsafe { super::allocate(opaque, bytes) }
}

/// Frees `address`.
///
/// # Safety
///
/// `address` is null or a live block, and is not used again.
pub unsafe extern "C" fn zfree(_opaque: *mut c_void, address: *mut c_void) {
    // SAFETY: the caller's promise is the same.
    unsafe { super::free(address) }
}
