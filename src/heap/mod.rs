//! The heap core: size classes, pages, lanes, checks, limits and the heap stack.
//!
//! It uses atomics and the layers below, and nothing else. No path that
//! allocates or frees may lock, wait, panic, format or call another allocator.
//! DESIGN.md tells its protocols, and traces an `alloc` and a remote `free`.

mod abandoned;
mod activity;
mod alloc;
mod block;
mod builder;
mod bump;
mod calls;
mod checked;
mod class;
mod config;
mod default;
mod double_free;
mod error;
mod fault;
mod for_signals;
mod found;
mod free;
mod guard;
mod handle;
mod hold;
mod lane;
#[cfg(tenure_model)]
pub(crate) mod ledger;
mod life;
mod order;
mod page;
mod patience;
mod plan;
mod record;
mod remote;
mod resize;
pub(crate) mod retired;
#[cfg(all(tenure_model, tenure_loom_heap))]
pub mod rig;
mod route;
mod serve;
mod sheet;
mod stack;
mod standard;
mod stats;
mod stock;
mod supply;
mod thread;
mod validate;
mod watch;

pub use builder::{HeapBuilder, smallest_fixed_heap};
pub use calls::{alloc, free, malloc, malloc_zeroed, realloc, usable_size};
pub use config::{Checks, Growth, Location, Reclaim};
pub use error::{AllocCause, AllocError, HeapError};
pub use fault::{Corruption, Fault};
pub use handle::Heap;
pub use standard::{install, install_or_abort, library};
pub use stats::{HeapStats, totals};

pub(crate) use bump::{Cursors, ValueCursor};
pub(crate) use calls::prepare_thread;
#[cfg(not(tenure_model))]
pub(crate) use calls::{global_alloc, global_realloc};
pub(crate) use config::Name;
pub(crate) use for_signals::{heap_for_signals, route_for_signals};
#[cfg(not(tenure_model))]
pub(crate) use free::free_sized;
pub(crate) use free::{free_block, free_object, free_object_to, home_of};
pub(crate) use lane::Home;
pub(crate) use life::catch_up;
pub(crate) use record::HeapCore;
pub(crate) use resize::alloc_beside;
pub(crate) use sheet::{Room, Slot};
pub(crate) use stack::{
    Frame, Keeper, default_core, in_library, release_ended, unreviewed_default,
};
pub(crate) use stats::snapshots;
