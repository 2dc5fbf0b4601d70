//! The two functions of a `ZSTD_customMem`, whose `opaque` is a [`context`](super::context).

use core::ffi::c_void;

/// `customAlloc`: allocates `size` uninitialized bytes, or gives null.
///
/// # Safety
///
/// `opaque` is null or a valid [`context`](super::context).
pub unsafe extern "C" fn alloc(opaque: *mut c_void, size: usize) -> *mut c_void {
    // SAFETY: the caller passes a valid context.
    unsafe { super::allocate(opaque, size) }
}

/// `customFree`: frees `address`.
///
/// # Safety
///
/// `address` is null or a live block, and is not used again.
pub unsafe extern "C" fn free(_opaque: *mut c_void, address: *mut c_void) {
    // SAFETY: the caller's promise is the same.
    unsafe { super::free(address) }
}
