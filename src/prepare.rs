//! [`prepare_thread`].

use crate::os::thread::ThreadId;
use crate::{epoch, heap, object};

/// Does this thread's one-time set-up now, so that no later call has to.
///
/// Call it before a thread's first real-time scope. In a library loaded with `dlopen`, call it
/// before the thread can run a handler that allocates, unless the `static-tls` feature is on.
pub fn prepare_thread() {
    // Each of these touches a layer's thread-local state.
    heap::prepare_thread();
    ThreadId::current();
    epoch::prepare_thread();
    object::postponing(|| ());
}
