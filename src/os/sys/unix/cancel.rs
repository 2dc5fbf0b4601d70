//! Holds `pthread_cancel` off.
//!
//! A cancellation unwinds the thread from the next cancellation point, such as `write`,
//! `close` or `getrandom`. Rust frames cannot be unwound that way.

use core::ffi::c_int;

/// `PTHREAD_CANCEL_DISABLE`.
const DISABLE: c_int = if cfg!(target_os = "macos") { 0 } else { 1 };

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int;
}

/// Runs `body` with cancellation disabled. A request stays pending until the
/// thread's next cancellation point after that.
#[inline]
pub fn without_cancellation<R>(body: impl FnOnce() -> R) -> R {
    struct Restore(c_int);

    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            set_state(self.0);
        }
    }

    let _restore = Restore(set_state(DISABLE));
    body()
}

/// Returns the previous state.
#[inline]
fn set_state(state: c_int) -> c_int {
    let mut previous = state;
    // SAFETY: `previous` is writable. The call only updates a word of the calling
    // thread, and is no cancellation point, so a handler may make it too.
    unsafe { pthread_setcancelstate(state, &mut previous) };
    previous
}
