//! The end of a finalization, and sleeping until then.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::time::Duration;

use super::error::WaitError;
use super::handle::Object;
use super::header::Raw;
use super::may_block;
use super::state::State;
use super::teardown::postponing;
use crate::heap::in_library;
use crate::lock::{Condvar, Mutex, wait_while};
use crate::sync::global;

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

/// Marks the object as finalized, releases its ties, and wakes whoever waits for that.
///
/// # Safety
///
/// The object's finalizers have run, it is in no roster, and this is the only call.
pub(super) unsafe fn complete(object: Raw) {
    let change = |by: State| {
        // ORDERING: Release pairs with the Acquire in `is_finalized` and `wait_finalized`.
        object.state().add(by, Release)
    };
    if object.extras().is_none() {
        return wake_waiters(object, change(State::DONE));
    }
    // SAFETY: the conditions are our own.
    unsafe {
        if !object.has_parents() {
            object.release_ties();
            return wake_waiters(object, change(State::DONE.minus(State::EXTRAS)));
        }
        // A parent's finalizer must find this object finalized, and may wait for it to end.
        change(State::DONE);
        postponing(|| {
            object.release_ties();
            // ORDERING: Release pairs with the Acquire in `wait_finalized`, and shows the parents' counts.
            wake_waiters(object, object.state().subtract(State::EXTRAS, Release));
        });
    }
}

fn wake_waiters(object: Raw, before: State) {
    if before.has(State::WAITED) {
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
        // ORDERING: Acquire pairs with the Release in `complete`, and shows all that came before.
        let has_ended = || object.state().load(Acquire).has_ended();
        // This only ends the wait. It is `has_ended` that shows the outcome.
        let is_pending = |_: &mut ()| !object.state().set(State::WAITED, Relaxed).has_ended();
        if !has_ended() {
            let room = room_of(object);
            in_library(|| {
                drop(wait_while(
                    &room.finalized,
                    room.lock.lock(),
                    timeout,
                    is_pending,
                ))
            });
            if !has_ended() {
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
