//! Finalized handles, signal-safe shared heaps, epochs and arenas.
