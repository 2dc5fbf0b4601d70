//! loom's atomics with a `const` constructor, for the heap's own models.

pub(crate) use core::sync::atomic::{AtomicPtr, AtomicU8, AtomicU64, AtomicUsize, fence};
