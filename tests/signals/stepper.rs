//! Interrupts a piece of code at one instruction after another.
//!
//! The trap flag stops the code after each instruction. There the process forks:
//! the copy runs the interruption and finishes, and the original takes the next step.

use std::arch::asm;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crate::handlers::install_address;
use crate::process::*;

const TRAP_FLAG: i64 = 0x100;

/// An optimised path is short enough to try every instruction. A debug build
/// takes many for each that matters, and tries evenly spaced ones.
const MOST_FORKS: usize = if cfg!(debug_assertions) { 500 } else { 50_000 };

static INTERRUPTION: OnceLock<fn()> = OnceLock::new();
static STEPS: AtomicUsize = AtomicUsize::new(0);
/// Zero while the steps are only counted.
static STRIDE: AtomicUsize = AtomicUsize::new(0);
static IS_COPY: AtomicBool = AtomicBool::new(false);

extern "C" fn on_trap(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    let step = STEPS.fetch_add(1, Relaxed);
    if step.checked_rem(STRIDE.load(Relaxed)) != Some(0) {
        return;
    }
    if let Some(status) = fork_and_wait() {
        assert!(status.success(), "interrupted at step {step}: {status}");
        return;
    }
    IS_COPY.store(true, Relaxed);
    // SAFETY: the kernel passes the interrupted context, which a handler may change.
    let registers = unsafe { &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs };
    registers[libc::REG_EFL as usize] &= !TRAP_FLAG;
    INTERRUPTION.get().unwrap()();
}

fn stepping<T>(code: impl FnOnce() -> T) -> T {
    // SAFETY: this changes only the trap flag, whose signal has a handler.
    unsafe { asm!("pushfq", "or qword ptr [rsp], {}", "popfq", const TRAP_FLAG) };
    let result = std::hint::black_box(code());
    // SAFETY: as above.
    unsafe { asm!("pushfq", "and qword ptr [rsp], {}", "popfq", const !TRAP_FLAG) };
    result
}

/// Runs `code`, with `interruption` at one of its steps, and then `check`; for each step.
///
/// `code` must not call the C library's allocator, whose locks `fork` takes.
pub fn interrupt_everywhere<T>(
    code: impl FnOnce() -> T,
    interruption: fn(),
    check: impl FnOnce(T),
) {
    INTERRUPTION.set(interruption).unwrap();
    install_address(
        libc::SIGTRAP,
        on_trap as *const () as usize,
        libc::SA_SIGINFO,
    );
    let Some(counted) = fork_and_wait() else {
        stepping(code);
        exit(STEPS.load(Relaxed).div_ceil(MOST_FORKS).min(255) as c_int);
    };
    let stride = counted.code().filter(|&stride| stride > 0);
    STRIDE.store(stride.expect("the code can be stepped") as usize, Relaxed);

    set_errno(libc::EDOM);
    let result = stepping(code);
    assert_eq!(errno(), libc::EDOM);
    let checked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| check(result)));
    if IS_COPY.load(Relaxed) {
        exit(checked.is_err().into());
    }
    checked.unwrap();
}
