//! The heaps, arenas and signal scopes that C has entered on this thread.
//!
//! # Invariants
//!
//! - A frame keeps its heap or arena alive, and makes destroying it fail.
//! - Frames are dropped newest first, by a pop or when the thread exits.
//! - A handler may interrupt any call, provided that it pops what it pushes.

use core::ffi::CStr;
use core::iter;

use allocator_api2::boxed::Box;
use tenure::__private::{Entered, ThreadWord};

use crate::arenas::Claim;
use crate::failure::{self, Failure};
use crate::heaps::HeldHeap;
use crate::startup;
use crate::table::Token;

/// This thread's newest frame.
const TOP: ThreadWord = ThreadWord::NewestPush;

/// What a frame keeps alive.
pub(crate) enum Owner {
    Heap(HeldHeap),
    Arena(Claim),
    SignalScope,
}

struct Frame {
    /// Declared before `owner`, so that the thread leaves before the owner may end.
    entered: Option<Entered>,
    owner: Owner,
    below: *mut Frame,
}

/// Pushes a frame, and enters its owner.
pub(crate) fn push(owner: Owner) -> Result<(), Failure> {
    startup::note_push();
    let frame = Frame {
        entered: None,
        owner,
        below: top(),
    };
    let frame = Box::into_raw(Box::try_new(frame).map_err(|_| failure::NO_MEMORY)?);
    if TOP.get().is_null() {
        tenure::__private::pop_at_exit(pop_all);
    }
    TOP.set(frame.cast());
    // SAFETY: the frame is a box, as `pop` expects. Its owner stays in place, and alive,
    // until the frame is popped.
    unsafe {
        (*frame).entered = Some(match &(*frame).owner {
            Owner::Heap(held) => tenure::__private::push_heap(held.heap()),
            Owner::Arena(claim) => tenure::__private::push_arena(claim.arena()),
            Owner::SignalScope => tenure::__private::push_signal_scope(),
        });
    }
    Ok(())
}

/// Pops the newest frame if `is_expected` accepts its owner, or else fails with `cause`.
pub(crate) fn pop(is_expected: fn(&Owner) -> bool, cause: &'static CStr) -> Result<(), Failure> {
    let frame = top();
    // SAFETY: the word is null or a live frame of this thread, and so is `below`.
    // Once the word has moved on, the frame is ours alone.
    unsafe {
        if frame.is_null() || !is_expected(&(*frame).owner) {
            return Err(Failure::invalid(cause));
        }
        TOP.set((*frame).below.cast());
        drop(Box::from_raw(frame));
    }
    Ok(())
}

/// The heap that this thread pushed last.
pub(crate) fn newest_heap() -> Option<Token> {
    let live = |frame: *mut Frame| (!frame.is_null()).then_some(frame);
    // SAFETY: the frames are live, and these two fields never change.
    unsafe {
        let mut frames = iter::successors(live(top()), |&frame| live((*frame).below));
        frames.find_map(|frame| match &(*frame).owner {
            Owner::Heap(held) => Some(held.token()),
            _ => None,
        })
    }
}

fn top() -> *mut Frame {
    TOP.get().cast_mut().cast()
}

fn pop_all() {
    while pop(|_| true, c"").is_ok() {}
}
