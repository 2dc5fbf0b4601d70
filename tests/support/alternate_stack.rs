//! Measures a handler on an alternate stack.

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use crate::handlers::install_address;

/// What `SIGSTKSZ` leaves a handler, after the kernel's frame for a processor with AVX-512.
const ROOM: usize = 8192 - 3584;
const STACK: usize = 64 << 10;
const PAINT: u8 = 0xC7;

/// Runs `body` in a handler on an alternate stack, and returns the bytes that the handler used.
fn stack_used_by(body: fn()) -> usize {
    static BODY: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());
    static TOP: AtomicPtr<u8> = AtomicPtr::new(ptr::null_mut());
    extern "C" fn handler(_: c_int) {
        let mut top = 0_u8;
        TOP.store(&raw mut top, Relaxed);
        // SAFETY: the word holds a `fn()`.
        unsafe { std::mem::transmute::<*mut (), fn()>(BODY.load(Relaxed))() };
    }

    let mut stack = vec![PAINT; STACK];
    let switch_to = |ss_sp: *mut u8, ss_flags| {
        let (ss_sp, ss_size) = (ss_sp.cast(), STACK);
        let stack = libc::stack_t {
            ss_sp,
            ss_flags,
            ss_size,
        };
        // SAFETY: the stack is disabled again before it is freed.
        assert_eq!(unsafe { libc::sigaltstack(&stack, ptr::null_mut()) }, 0);
    };
    BODY.store(body as *mut (), Relaxed);
    install_address(
        libc::SIGUSR1,
        handler as *const () as usize,
        libc::SA_ONSTACK,
    );
    switch_to(stack.as_mut_ptr(), 0);
    // SAFETY: the signal has a handler.
    assert_eq!(unsafe { libc::raise(libc::SIGUSR1) }, 0);
    switch_to(ptr::null_mut(), libc::SS_DISABLE);
    let deepest = stack.iter().find(|&&byte| byte != PAINT).unwrap();
    TOP.load(Relaxed).addr() - ptr::from_ref(deepest).addr()
}

#[track_caller]
pub fn assert_fits(body: fn()) {
    let used = stack_used_by(body);
    assert!(used <= ROOM, "the handler used {used} bytes");
}
