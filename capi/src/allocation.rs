//! Allocating from a heap that a token names.

use core::alloc::Layout;
use core::ffi::c_void;
use core::ptr;

use tenure::Ptr;

use crate::failure::{self, Failure};
use crate::heaps::{self, DEFAULT};
use crate::startup;
use crate::table::Token;

/// `size` bytes, aligned as `max_align_t` is.
#[inline]
pub(crate) fn layout(size: usize) -> Result<Layout, Failure> {
    Layout::from_size_align(size, 16).map_err(|_| failure::TOO_LARGE)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hpalloc(token: Token, size: usize) -> *mut c_void {
    failure::block(|| {
        if token == DEFAULT {
            startup::ensure();
            return Ok(tenure::alloc(layout(size)?)?.as_raw());
        }
        // SAFETY: the caller does not destroy the heap meanwhile.
        Ok(unsafe { heaps::peek(token) }?
            .alloc(layout(size)?)?
            .as_raw())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hpcalloc(token: Token, count: usize, size: usize) -> *mut c_void {
    failure::block(|| {
        let layout = layout(count.saturating_mul(size))?;
        if token == DEFAULT {
            startup::ensure();
            let block = tenure::__private::malloc_zeroed(layout);
            let failure = Failure::new(libc::ENOMEM, c"the default heap has no room");
            return (!block.is_null()).then_some(block).ok_or(failure);
        }
        // SAFETY: the caller does not destroy the heap meanwhile.
        Ok(unsafe { heaps::peek(token) }?
            .alloc_zeroed(layout)?
            .as_raw())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hprealloc(token: Token, block: Ptr<u8>, size: usize) -> *mut c_void {
    if block.is_null() {
        // SAFETY: the caller's promises are the same.
        return unsafe { hpalloc(token, size) };
    }
    // SAFETY: the caller passes a live block, and does not destroy the heap meanwhile.
    failure::block(|| unsafe {
        let heap = (token != DEFAULT).then(|| heaps::peek(token)).transpose()?;
        if size == 0 {
            tenure::free(block);
            return Ok(ptr::null_mut());
        }
        let resized = match heap {
            Some(heap) => heap.realloc_in(block, layout(size)?),
            None => tenure::realloc(block, layout(size)?),
        };
        Ok(resized?.as_raw())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hpfree(block: Ptr<u8>) {
    // SAFETY: the caller passes null, or a live block that it does not use again.
    unsafe { tenure::free(block) }
}
