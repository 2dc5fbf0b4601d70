//! Objects that stand for a C resource: their lock, their calls, their children and their callbacks.
//!
//! A payload of this kind starts with a [`Member`]. The members of a family share a monitor, which
//! calls and closes take.
//!
//! # Invariants
//!
//! - A call that holds the monitor needs no borrow: the object's jobs need the monitor too, and
//!   wait while it names that object.
//! - A job never waits for a call that its own thread is inside.
//! - A thread enters a monitor that it holds only where a binding has allowed it.

mod admission;
mod call;
pub(crate) mod callback;
mod child;
mod lone;
mod member;
mod monitor;
pub(crate) mod panics;

pub(super) use admission::admit;
pub(crate) use call::{Entered, Rule};
pub(super) use lone::try_end as try_end_lone;
pub(crate) use member::Member;
pub(crate) use monitor::Sharing;
