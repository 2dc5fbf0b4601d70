//! Finalizing objects when the process exits.

use core::sync::atomic::Ordering::Relaxed;

use super::tracker::LiveObject;
use super::{Roster, Seat};
use crate::heap::{AllocCause, AllocError, in_library};
use crate::object::error::Refusal;
use crate::object::extras::Tie;
use crate::object::failure::Caught;
use crate::object::handle::Object;
use crate::object::may_block;
use crate::os::{at_process_exit, process_id, without_cancellation};
use crate::sync::{global, plain};

global! {
    static AT_EXIT: Roster = Roster::new();
}

/// The last process to register an object, or zero before the hook is installed.
/// A child of `fork` that registered nothing does not even take the roster's lock.
static REGISTRANT: plain::AtomicU32 = plain::AtomicU32::new(0);

pub(in crate::object) fn roster() -> &'static Roster {
    &AT_EXIT
}

pub(in crate::object) fn install_hook() -> Result<(), Refusal> {
    may_block()?;
    if cfg!(tenure_model) {
        // A model ends, but its process goes on.
        return Ok(());
    }
    if REGISTRANT.swap(process_id(), Relaxed) == 0 && !in_library(|| at_process_exit(hook)) {
        REGISTRANT.store(0, Relaxed);
        return Err(AllocError::from(AllocCause::OutOfMemory).into());
    }
    Ok(())
}

extern "C" fn hook() {
    without_cancellation(finalize_registered);
}

fn finalize_registered() {
    let this_process = process_id();
    if REGISTRANT.load(Relaxed) != this_process || may_block().is_err() {
        return;
    }
    let ours = |seat: &Seat| {
        matches!(seat.tie, Tie::AtExit { process } if process == this_process)
            .then_some(seat.object)
    };
    let open = AT_EXIT.collect(|seat| Object::upgrade(ours(seat)?));
    for object in open.into_iter().rev() {
        object.close(None);
    }
    for left in AT_EXIT.collect(|seat| LiveObject::of(ours(seat)?)) {
        Caught::left_at_exit().report(left.label, left.type_name);
    }
}
