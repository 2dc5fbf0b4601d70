//! The first clock in a user's model, where loom cannot see crossbeam.
//!
//! No thread can pin on it, so every reader uses the counters and a ticket has nobody to wait for.

pub(super) enum Pinned {}

pub(super) fn pin() -> Option<Pinned> {
    None
}

pub(super) use pin as pin_if_joined;

pub(super) struct Ticket;

impl Ticket {
    pub(super) fn new() -> Self {
        Self
    }

    pub(super) fn poll(&self) -> bool {
        true
    }
}

pub(super) fn prepare() {}
