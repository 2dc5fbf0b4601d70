//! Finalized handles, signal-safe shared heaps, epochs and arenas.

mod arena;
mod cell;
pub mod epoch;
pub mod ffi;
mod foreign;
mod global;
mod heap;
#[cfg(tenure_model)]
mod model;
mod object;
mod os;
mod pool;
mod prepare;
mod ptr;
pub mod realtime;
mod registry;
pub mod signal;
mod space;
mod sync;
mod usage;
mod var;

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;

pub use arena::{Arena, ArenaStats};
pub use cell::{AtomicForeignPtr, AtomicOptionForeignPtr, ExchangeError, Loaded, StoreError};
pub use foreign::{
    BuildError, ByteArray, CRef, Finalizable, ForeignBuilder, ForeignPtr, LocalQueue, OwnedRef,
    Queue, Ref, StablePtr, Stale, ThreadBound, Unique, Weak,
};
pub use global::Tenure;
pub use heap::{
    AllocCause, AllocError, Checks, Corruption, Fault, Growth, Heap, HeapBuilder, HeapError,
    HeapStats, Location, Reclaim, alloc, free, realloc, usable_size,
};
#[cfg(tenure_model)]
pub use model::model;
pub use object::{
    Closed, Failure, Finalization, FinalizeAllError, FinalizeError, FinalizerResult, LiveObject,
    Object, Refusal, Rejected, WaitError, WrongThread, on_finalize_error,
};
pub use pool::{Pool, Pooled};
pub use prepare::prepare_thread;
pub use ptr::Ptr;
pub use usage::{HeapUsage, Usage, usage};
pub use var::{MVar, MutVar};

#[cfg(doctest)]
#[doc = include_str!("../docs/epochs.md")]
#[doc = include_str!("../docs/finalizers.md")]
#[doc = include_str!("../docs/heaps.md")]
#[doc = include_str!("../docs/signals.md")]
struct HeapPages;
