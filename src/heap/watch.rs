//! Tells a model's ledger about each block. In any other build it does nothing.

use core::ptr::NonNull;

use super::record::HeapCore;

/// Whether every call must take the general path, which is where these hooks are.
pub(super) const IS_ON: bool = cfg!(all(tenure_model, not(tenure_loom_heap)));

/// A block is about to reach its user.
#[inline(always)]
pub(super) fn allocated(
    _heap: &'static HeapCore,
    _start: NonNull<u8>,
    _usable: usize,
    _is_object: bool,
) {
}

/// A user is freeing or retiring a block, which no check has looked at yet.
#[inline(always)]
pub(super) fn freeing(_start: NonNull<u8>) {}

/// A block is about to be reused: at once after [`freeing`], or after a grace period.
#[inline(always)]
pub(super) fn freed(_start: NonNull<u8>, _usable: usize) {}
