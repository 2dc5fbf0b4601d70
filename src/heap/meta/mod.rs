//! The records of heaps, pages and lanes. They point at each other, and none is ever unmapped.

pub(super) mod activity;
pub(super) mod budget;
pub(super) mod builtin;
pub(super) mod bump;
pub(super) mod config;
pub(super) mod counts;
pub(super) mod demand;
pub(super) mod extension;
pub(super) mod heap;
pub(super) mod lane;
pub(super) mod offers;
pub(super) mod page;
pub(super) mod page_state;
#[cfg(feature = "profile")]
pub(super) mod sampler;
