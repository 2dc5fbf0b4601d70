//! Signal scopes.

use core::ffi::c_int;

use tenure::__private::without_cancellation;

use crate::failure::status;
use crate::stack::{self, Owner};
use crate::startup;

#[unsafe(no_mangle)]
extern "C" fn tenure_signal_enter() -> c_int {
    startup::ensure();
    status(|| stack::push(Owner::SignalScope))
}

#[unsafe(no_mangle)]
extern "C" fn tenure_signal_leave() -> c_int {
    let cause = c"no signal scope is on top of this thread's heap stack";
    status(|| stack::pop(|owner| matches!(owner, Owner::SignalScope), cause))
}

#[unsafe(no_mangle)]
extern "C" fn tenure_run_deferred() -> usize {
    startup::ensure();
    without_cancellation(tenure::signal::run_deferred)
}

#[unsafe(no_mangle)]
extern "C" fn tenure_prepare_thread() {
    startup::ensure();
    without_cancellation(tenure::prepare_thread);
}
