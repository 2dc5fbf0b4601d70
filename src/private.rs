//! What `standard_heap!` and the C libraries need. It is not public API, and may change.

pub use crate::ffi::plain::set_errno;
#[cfg(all(tenure_model, tenure_loom_heap))]
pub use crate::heap::rig;
pub use crate::heap::{
    install as install_standard, install_or_abort as install_standard_or_abort, library, malloc,
    malloc_zeroed, smallest_fixed_heap, totals,
};
pub use crate::os::abort_with;
pub use crate::os::cancel::without_cancellation;
pub use crate::space::{allow_own_mappings, keep_idle, set_mapping_threshold};

use crate::arena::Arena;
use crate::heap::{self, Frame, Heap};
use crate::os::scope::{EnteredScope, Scope};

/// Whether the calling thread's default heap is the standard heap.
#[inline(always)]
pub fn default_is_standard() -> bool {
    core::ptr::eq(heap::default_core(), Heap::standard().core())
}

/// The calling thread's identity, which is above zero and which no later thread gets.
pub fn thread_id() -> usize {
    crate::os::thread::ThreadId::current().get()
}

/// Restores the default heap and the scope when dropped.
#[derive(Debug)]
#[must_use]
pub struct Entered {
    // Fields are dropped in this order.
    _frame: Frame,
    _routed: Option<Heap>,
    _scope: Option<EnteredScope>,
}

/// The unscoped form of [`Heap::enter`].
///
/// # Safety
///
/// The heap has a handle until the result is dropped, which happens in stack order.
pub unsafe fn push_heap(heap: &Heap) -> Entered {
    Entered {
        // SAFETY: the caller's conditions are the same.
        _frame: unsafe { Frame::push(heap.core()) },
        _routed: None,
        _scope: None,
    }
}

/// The unscoped form of [`Arena::eval`].
///
/// # Safety
///
/// Until the result is dropped, in stack order, the arena stays with this thread and is not reset.
pub unsafe fn push_arena(arena: &Arena) -> Entered {
    // SAFETY: the arena has its heap's handle.
    unsafe { push_heap(arena.heap()) }
}

/// The unscoped form of `signal::scope`.
///
/// # Safety
///
/// The result is dropped, in stack order.
pub unsafe fn push_signal_scope() -> Entered {
    let scope = Scope::Signal.push();
    let routed = heap::heap_for_signals();
    Entered {
        // SAFETY: the result keeps the handle for longer than the frame.
        _frame: unsafe { Frame::push(routed.as_ref().unwrap_or(Heap::standard()).core()) },
        _routed: routed,
        _scope: Some(scope),
    }
}
