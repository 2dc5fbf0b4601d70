//! Finalized handles, signal-safe shared heaps, epochs and arenas.

mod os;
mod ptr;
mod sync;

pub use ptr::Ptr;
