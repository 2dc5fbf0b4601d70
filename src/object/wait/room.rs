//! Rooms, where threads sleep until something at an address changes.
//!
//! Addresses share the rooms, so what is waited for needs only a flag of its own.

use core::time::Duration;

use crate::heap::in_library;
use crate::lock::{Condvar, Mutex, wait_while};
use crate::object::const_unless_model;
use crate::sync::global;

/// A prime, so that addresses at any regular distance spread evenly. In a model addresses differ
/// between executions, and its choices must not.
pub(super) const COUNT: usize = if cfg!(tenure_model) { 1 } else { 61 };

pub(in crate::object) struct Room {
    lock: Mutex<()>,
    changed: Condvar,
}

#[cfg(not(tenure_model))]
global! {
    static ROOMS: [Room; COUNT] = [const { Room::new() }; COUNT];
}
#[cfg(tenure_model)]
global! {
    static ROOMS: [Room; COUNT] = [Room::new()];
}

impl Room {
    const_unless_model! {
        fn new() -> Self {
            Self { lock: Mutex::new(()), changed: Condvar::new() }
        }
    }

    pub(in crate::object) fn of<T>(address: *const T) -> &'static Self {
        &ROOMS[address.addr() % ROOMS.len()]
    }

    /// Sleeps until `is_pending` turns false, or `timeout` has passed.
    pub(in crate::object) fn wait(&self, timeout: Duration, mut is_pending: impl FnMut() -> bool) {
        let is_pending = |_: &mut ()| is_pending();
        in_library(|| {
            drop(wait_while(
                &self.changed,
                self.lock.lock(),
                timeout,
                is_pending,
            ))
        });
    }

    pub(in crate::object) fn wake_all(&self) {
        in_library(|| {
            // A waiter holds the lock from its last look until it sleeps.
            drop(self.lock.lock());
            self.changed.notify_all();
        });
    }
}
