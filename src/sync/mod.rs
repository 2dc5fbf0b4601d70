//! The loom shim: every shared atomic in the crate comes from here.
//!
//! | Path | In a model |
//! |---|---|
//! | `sync::*` | loom's |
//! | `sync::heap::*` | real, so the allocator adds no branches; loom's under `--cfg tenure_loom_heap` |
//! | `sync::plain::*` | real: statistics and address-space tables |

#![allow(unused_imports, unused_macros, reason = "each build uses a part")]

#[cfg(not(tenure_model))]
pub(crate) use core::{
    hint::spin_loop,
    sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, fence},
};
#[cfg(tenure_model)]
pub(crate) use loom::{
    hint::spin_loop,
    sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, fence},
};

/// Atomics that loom never sees. Zeroed memory is a valid value of each.
pub(crate) mod plain {
    pub(crate) use core::sync::atomic::{
        AtomicBool, AtomicI32, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize,
        compiler_fence,
    };
}

/// The atomics of the lane and page protocols.
#[cfg(not(all(tenure_model, tenure_loom_heap)))]
pub(crate) mod heap {
    pub(crate) use core::sync::atomic::{AtomicPtr, AtomicU8, AtomicU64, AtomicUsize, fence};
}
#[cfg(all(tenure_model, tenure_loom_heap))]
pub(crate) mod heap;

/// Declares a static that is made afresh for each execution of a model.
macro_rules! global {
    ($($(#[$attribute:meta])* $vis:vis static $name:ident: $type:ty = $value:expr;)+) => {$(
        #[cfg(not(tenure_model))]
        $(#[$attribute])*
        $vis static $name: $type = $value;
        #[cfg(tenure_model)]
        $(#[$attribute])*
        $vis static $name: loom::lazy_static::Lazy<$type> = loom::lazy_static::Lazy {
            init: || $value,
            _p: core::marker::PhantomData,
        };
    )+};
}
pub(crate) use global;

/// Declares a `const` thread-local that follows loom's threads in a model.
macro_rules! local {
    ($($(#[$attribute:meta])* $vis:vis static $name:ident: $type:ty = $value:expr;)+) => {$(
        #[cfg(not(tenure_model))]
        std::thread_local! { $(#[$attribute])* $vis static $name: $type = const { $value }; }
        #[cfg(tenure_model)]
        loom::thread_local! { $(#[$attribute])* $vis static $name: $type = $value; }
    )+};
}
pub(crate) use local;
