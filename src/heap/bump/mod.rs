//! The arenas' back end: bump pages, called chunks, and the cursors that move along them.

pub(super) mod chunk;
pub(super) mod cursors;
