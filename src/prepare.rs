//! [`prepare_thread`].

use crate::os::thread::{self, ThreadId};
use crate::scope::Scope;
use crate::{epoch, heap, object};

/// Does this thread's one-time set-up now, so that no later call has to.
///
/// Call it before a thread's first real-time scope. In a library loaded with `dlopen`, call it
/// before the thread can run a handler that uses tenure.
pub fn prepare_thread() {
    if Scope::current().is_normal() {
        thread::prepare_exit_hook();
    }
    // Each of these touches a layer's thread-local state.
    heap::prepare_thread();
    ThreadId::current();
    epoch::prepare_thread();
    object::postponing(|| ());
}
