//! Finalized handles, signal-safe shared heaps, epochs and arenas.

pub mod ffi;
mod global;
mod heap;
mod os;
mod ptr;
mod registry;
mod space;
mod sync;

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;

pub use global::Tenure;
pub use heap::{
    AllocCause, AllocError, Checks, Corruption, Fault, Growth, Heap, HeapBuilder, HeapError,
    HeapStats, Location, Reclaim, alloc, free, realloc, usable_size,
};
pub use ptr::Ptr;
