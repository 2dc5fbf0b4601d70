//! Sleeping until an object is finalized.

use core::sync::atomic::Ordering::{Relaxed, Release};
use core::time::Duration;

use super::error::WaitError;
use super::handle::Object;
use super::header::Raw;
use super::may_block;
use super::state::State;
use crate::heap::in_library;
use crate::sync::global;
use crate::sync::lock::{Condvar, Mutex, wait_while};

/// Shared by the objects whose addresses map to it, so a header needs only a flag.
struct Room {
    lock: Mutex<()>,
    finalized: Condvar,
}

impl Room {
    super::const_unless_model! {
        fn new() -> Self {
            Self { lock: Mutex::new(()), finalized: Condvar::new() }
        }
    }
}

#[cfg(not(tenure_model))]
global! {
    static ROOMS: [Room; 61] = [const { Room::new() }; 61];
}
// Addresses differ between executions, and a model's choices must not.
#[cfg(tenure_model)]
global! {
    static ROOMS: [Room; 1] = [Room::new()];
}

fn room_of(object: Raw) -> &'static Room {
    &ROOMS[object.as_ptr().addr().get() % ROOMS.len()]
}

/// Marks the object as finalized, and wakes whoever waits for that.
pub(super) fn announce(object: Raw) {
    // ORDERING: Release pairs with the Acquire in `is_finalized`.
    if object.state().set(State::DONE, Release).has(State::WAITED) {
        let room = room_of(object);
        in_library(|| {
            // A waiter holds the lock from its last look at the state until it sleeps.
            drop(room.lock.lock());
            room.finalized.notify_all();
        });
    }
}

impl Object {
    pub(crate) fn wait_finalized(&self, timeout: Duration) -> Result<(), WaitError> {
        may_block().or(Err(WaitError::InScope))?;
        let object = self.raw();
        // This only ends the wait. It is `is_finalized` that shows the outcome.
        let is_pending = |_: &mut ()| !object.state().set(State::WAITED, Relaxed).has(State::DONE);
        if !self.is_finalized() {
            let room = room_of(object);
            in_library(|| {
                drop(wait_while(
                    &room.finalized,
                    room.lock.lock(),
                    timeout,
                    is_pending,
                ))
            });
            if !self.is_finalized() {
                return Err(WaitError::TimedOut);
            }
        }
        match object.header().registry.outcome() {
            // SAFETY: the outcome stays unchanged for as long as the block does.
            Some(errors) => Err(WaitError::Failed(unsafe { errors.as_ref() }.clone())),
            None => Ok(()),
        }
    }
}
