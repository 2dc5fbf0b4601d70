//! What a port must provide. A back end is the only code that names `libc`.
//!
//! Each call is async-signal-safe and preserves `errno`, unless its own comment says otherwise.
//! Thread-local storage is apart, in [`tls`](super::tls), because it depends on the processor.

mod unix;

use unix as back_end;

// Memory.
pub(crate) use back_end::memory::{
    advise_huge_pages, is_nonzero, is_unreadable, map, page_size, purge, unmap,
};
// Growing a mapping. A system that cannot may always refuse.
pub(crate) use back_end::system::{extend, move_onto};
// A fence on every thread of the process.
pub(crate) use back_end::system::{barrier, register_barrier};
// Threads.
pub use back_end::cancel::without_cancellation;
pub(crate) use back_end::exit_hook;
#[cfg(not(tenure_model))]
pub(crate) use back_end::spawn::{Routine, spawn};
pub(crate) use back_end::system::stack_of_thread;
// Sleeping while a word has a value. A wait may end early, so a system that cannot wake may poll.
#[cfg(not(tenure_model))]
pub(crate) use back_end::time::{wait, wake};
// Time.
pub(crate) use back_end::time::{coarse_millis, sleep};
// The process.
pub(crate) use back_end::errno::ENOMEM;
pub use back_end::errno::set_errno;
pub(crate) use back_end::process::{
    abort, around_fork, at_process_exit, in_child_of_fork, write_error,
};
pub(crate) use back_end::system::secret;
// For profiles, which a port may leave out.
#[cfg(feature = "profile")]
pub(crate) use back_end::unwind;
// For AddressSanitizer.
#[cfg(tenure_asan)]
pub(crate) use back_end::process::{leak_from_malloc, without_signals};
