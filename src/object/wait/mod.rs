//! The end of a finalization, and sleeping until then.

mod future;
mod room;
mod watch;

use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

pub use future::Finalized;
pub(super) use room::Room;
pub(super) use watch::{Lineage, deliver};

use super::error::WaitError;
use super::failure::{Caught, FinalizeError};
use super::handle::Object;
use super::header::Raw;
use super::may_block;
use super::queue::own;
use super::state::{Phase, State};
use super::teardown::postponing;

/// How often a sleeper looks for what nobody wakes it for.
pub(super) const POLL: Duration = Duration::from_millis(10);

/// Marks the object as finalized, releases its ties, and wakes whoever waits for that.
///
/// # Safety
///
/// The object's finalizers have run, it is in no roster, and this is the only call.
pub(super) unsafe fn complete(object: Raw) {
    let state = object.state();
    if object.extras().is_none() {
        return wake_waiters(object, state.finish());
    }
    // SAFETY: the conditions are our own.
    unsafe {
        if object.parents().next().is_none() {
            object.release_ties();
            return wake_waiters(object, state.finish_and_end());
        }
        // A parent's finalizer must find this object finalized, and may wait for it to end.
        state.finish();
        postponing(|| {
            object.release_ties();
            wake_waiters(object, state.end());
        });
    }
}

/// Reports an object whose owner has exited, and leaks it. It keeps its parents open for good.
///
/// # Safety
///
/// The caller has the object's job, and drops it.
#[cold]
pub(super) unsafe fn strand(object: Raw) {
    let mut errors = FinalizeError::new(object.label());
    errors.push(Caught::stranded(), object.label(), object.type_name());
    object.header().registry.seal();
    // SAFETY: the ties are never released.
    let lineage = unsafe {
        deliver(object, errors, None);
        Lineage::of(object)
    };
    wake_waiters(object, object.state().finish_and_end());
    lineage.strand();
}

fn wake_waiters(object: Raw, before: State) {
    if before.has(State::WAITED) {
        Room::of(object.as_ptr().as_ptr()).wake_all();
        watch::wake(object);
    }
}

impl Raw {
    /// The errors of an object that the caller has seen to end.
    fn errors(self) -> Option<FinalizeError> {
        // SAFETY: the outcome stays unchanged for as long as the block does.
        (self.header().registry.outcome()).map(|errors| unsafe { errors.as_ref() }.clone())
    }
}

impl Object {
    pub(crate) fn wait_finalized(&self, timeout: Duration) -> Result<(), WaitError> {
        may_block().or(Err(WaitError::InScope))?;
        let object = self.raw();
        // This only ends the sleep. It is `has_reached` that shows the outcome.
        let is_pending = || object.state().set(State::WAITED, Relaxed).phase() != Phase::Ended;
        let mut left = Some(timeout);
        loop {
            // The object may wait for one that only this thread can finalize.
            own::drain();
            if object.state().has_reached(Phase::Ended) {
                return object.errors().map(WaitError::Failed).map_or(Ok(()), Err);
            }
            let time = left.ok_or(WaitError::TimedOut)?;
            let sleep = if own::exists() { time.min(POLL) } else { time };
            Room::of(object.as_ptr().as_ptr()).wait(sleep, is_pending);
            left = Some(time - sleep).filter(|left| !left.is_zero());
        }
    }
}
