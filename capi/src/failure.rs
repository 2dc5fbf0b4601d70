//! How a failure reaches C: a return value, `errno`, and the text of `hperror`.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr;

use libc::{EBADF, EBUSY, EEXIST, EINVAL, ENOMEM, EPERM};
use tenure::__private::{ThreadWord, set_errno, without_cancellation};
use tenure::{AllocCause, AllocError, HeapError};

use crate::table::Token;

#[derive(Clone, Copy)]
pub(crate) struct Failure {
    errno: c_int,
    pub(crate) cause: &'static CStr,
}

pub(crate) const NULL_ARGUMENT: Failure = Failure::invalid(c"an argument is NULL");
pub(crate) const NO_MEMORY: Failure = Failure::new(ENOMEM, c"the system has no memory to give");
pub(crate) const TOO_LARGE: Failure = Failure::new(ENOMEM, c"the size is too large");
pub(crate) const FINALIZED: Failure = Failure::new(EBADF, c"the handle was finalized");
pub(crate) const IN_SCOPE: Failure =
    Failure::new(EPERM, c"the call is not allowed in a signal scope");
pub(crate) const WRONG_THREAD: Failure = Failure::new(
    EPERM,
    c"the heap is not shared, and belongs to another thread",
);

impl Failure {
    pub(crate) const fn new(errno: c_int, cause: &'static CStr) -> Self {
        Self { errno, cause }
    }

    pub(crate) const fn invalid(cause: &'static CStr) -> Self {
        Self::new(EINVAL, cause)
    }

    pub(crate) const fn busy(cause: &'static CStr) -> Self {
        Self::new(EBUSY, cause)
    }

    #[cold]
    fn record(self) {
        ThreadWord::LastFailure.set(self.cause.as_ptr().cast());
        set_errno(self.errno);
    }
}

impl From<AllocError> for Failure {
    #[cold]
    fn from(error: AllocError) -> Self {
        match error.cause() {
            AllocCause::Limit => Self::new(ENOMEM, c"the heap is at its limit"),
            AllocCause::Exhausted => Self::new(ENOMEM, c"the heap is full, and its overflow is 0"),
            AllocCause::OutOfMemory => Self::new(
                ENOMEM,
                c"the system has no memory to give, or none at the heap's location",
            ),
            AllocCause::TooLarge => TOO_LARGE,
            AllocCause::WrongThread => WRONG_THREAD,
            AllocCause::Busy => Self::busy(c"too many calls on the heap are in progress"),
            _ => NO_MEMORY,
        }
    }
}

impl From<HeapError> for Failure {
    fn from(error: HeapError) -> Self {
        match error {
            HeapError::Alloc(error) => error.into(),
            HeapError::DuplicateName => Self::new(EEXIST, c"another heap has the name"),
            HeapError::WouldBlock => IN_SCOPE,
            HeapError::AreaTooSmall => {
                Self::invalid(c"area is too small: it must hold 16 KiB at a multiple of 16 KiB")
            }
            // `Attributes::builder` has checked everything else.
            HeapError::Conflict(_) => Self::invalid(c"area lies outside the location of amode"),
            _ => Self::invalid(c"the name must have from 1 to 128 bytes"),
        }
    }
}

/// The call's value, or `failed`. `pthread_cancel` cannot act during the call.
pub(crate) fn or<T>(failed: T, call: impl FnOnce() -> Result<T, Failure>) -> T {
    without_cancellation(|| quick_or(failed, call))
}

/// Like [`or`], for a frequent call that reaches no cancellation point.
#[inline]
pub(crate) fn quick_or<T>(failed: T, call: impl FnOnce() -> Result<T, Failure>) -> T {
    call().unwrap_or_else(|failure| {
        failure.record();
        failed
    })
}

/// 0 or -1.
pub(crate) fn status(call: impl FnOnce() -> Result<(), Failure>) -> c_int {
    or(-1, || call().map(|()| 0))
}

/// A token or null.
pub(crate) fn token(call: impl FnOnce() -> Result<Token, Failure>) -> Token {
    or(Token::NULL, call)
}

/// A block or null, from a call that only allocates.
#[inline]
pub(crate) fn block(call: impl FnOnce() -> Result<*mut u8, Failure>) -> *mut c_void {
    quick_or(ptr::null_mut(), call).cast()
}

#[unsafe(no_mangle)]
extern "C" fn hperror() -> *const c_char {
    match ThreadWord::LastFailure.get() {
        cause if cause.is_null() => c"no call has failed".as_ptr(),
        cause => cause.cast(),
    }
}
