//! A heap's pages, which all its threads share.
//!
//! The simplest design gives each page to one thread for life. Its free blocks are then lost to
//! the others, and every thread pays a page for each size. Here the heap owns the pages, and
//! whoever wants blocks from one takes its *lease*: for one call, or for as long as it is a lane's.

pub(super) mod carve;
pub(super) mod lease;
pub(super) mod open;
pub(super) mod records;
pub(super) mod resize;
pub(super) mod search;
