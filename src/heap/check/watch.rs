//! Tells a model's ledger about each block. In any other build it does nothing.

#[cfg(all(tenure_model, not(tenure_loom_heap)))]
pub(crate) use crate::heap::check::ledger::{allocated, freed, freeing};
#[cfg(not(all(tenure_model, not(tenure_loom_heap))))]
pub(crate) use unwatched::{allocated, freed, freeing};

/// Whether every call must take the general path, which is where these hooks are.
pub(crate) const IS_ON: bool = cfg!(all(tenure_model, not(tenure_loom_heap)));

#[cfg(not(all(tenure_model, not(tenure_loom_heap))))]
mod unwatched {
    use core::ptr::NonNull;

    use crate::heap::meta::heap::HeapCore;

    #[inline(always)]
    pub(crate) fn allocated(_: &'static HeapCore, _: NonNull<u8>, _: usize, _: bool) {}

    #[inline(always)]
    pub(crate) fn freeing(_: NonNull<u8>) {}

    #[inline(always)]
    pub(crate) fn freed(_: NonNull<u8>, _: usize) {}
}
