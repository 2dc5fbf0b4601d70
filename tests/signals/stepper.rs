//! Interrupts a piece of code at one instruction after another.
//!
//! The trap flag stops the code after each instruction. There the process forks:
//! the copy runs the interruption and finishes, and the original takes the next step.
//!
//! A long path is interrupted only at evenly spaced steps, unless `TENURE_EVERY_STEP`
//! is set. That names a file, to which each sweep adds a line with its number of steps.

use std::arch::asm;
use std::ffi::{c_int, c_void};
use std::io::Write;
use std::panic::{self, AssertUnwindSafe};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::{env, fs};

use crate::handlers::install_address;
use crate::process::*;

const TRAP_FLAG: i64 = 0x100;
const EVERY_STEP: &str = "TENURE_EVERY_STEP";

/// A debug build takes many instructions for each that matters.
const MOST_FORKS: usize = if cfg!(debug_assertions) { 500 } else { 50_000 };

static INTERRUPTION: OnceLock<fn()> = OnceLock::new();
static STEPS: AtomicUsize = AtomicUsize::new(0);
/// Zero while the steps are only counted.
static STRIDE: AtomicUsize = AtomicUsize::new(0);
static WIDEST_STRIDE: AtomicUsize = AtomicUsize::new(usize::MAX);
static IS_COPY: AtomicBool = AtomicBool::new(false);

/// The kernel's clock starts again whenever a tick passes, so forks there might never end.
fn is_in_vdso(address: i64) -> bool {
    // SAFETY: the call has no conditions.
    let start = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) };
    (address as u64).wrapping_sub(start) < 8192
}

extern "C" fn on_trap(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes the interrupted context, which a handler may change.
    let registers = unsafe { &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs };
    if is_in_vdso(registers[libc::REG_RIP as usize]) {
        return;
    }
    let step = STEPS.fetch_add(1, Relaxed);
    if step.checked_rem(STRIDE.load(Relaxed)) != Some(0) {
        return;
    }
    // SAFETY: the other threads are asleep. The C library's `fork` would take the
    // locks of its allocator, which the interrupted code may hold.
    if let Some(status) = wait_for_fork(unsafe { libc::syscall(libc::SYS_fork) } as libc::pid_t) {
        assert!(status.success(), "interrupted at step {step}: {status}");
        return;
    }
    IS_COPY.store(true, Relaxed);
    registers[libc::REG_EFL as usize] &= !TRAP_FLAG;
    INTERRUPTION.get().unwrap()();
}

/// Zero in the copy that counts the steps.
fn choose_stride() -> usize {
    if env::var_os(EVERY_STEP).is_some() {
        return 1;
    }
    fork_and_wait().map_or(0, |counted| {
        let stride = counted.code().filter(|&stride| stride > 0);
        stride.expect("the code can be stepped") as usize
    })
}

/// Leaves no more than this many steps between interruptions, however long the path is.
pub fn limit_stride(steps: usize) {
    WIDEST_STRIDE.store(steps, Relaxed);
}

/// From here to [`finish`], `interruption` runs at one step; for each step.
#[inline(never)]
pub fn start(interruption: fn()) {
    INTERRUPTION.set(interruption).unwrap();
    let handler = on_trap as *const () as usize;
    install_address(libc::SIGTRAP, handler, libc::SA_SIGINFO);
    STRIDE.store(choose_stride().min(WIDEST_STRIDE.load(Relaxed)), Relaxed);
    set_errno(libc::EDOM);
    set_trap_flag();
}

#[inline(always)]
fn set_trap_flag() {
    // SAFETY: this changes only the trap flag, whose signal has a handler.
    unsafe { asm!("pushfq", "or qword ptr [rsp], {}", "popfq", const TRAP_FLAG) };
}

/// Ends the steps early. [`finish`] must still follow.
#[inline(always)]
pub fn clear_trap_flag() {
    // SAFETY: this changes only the trap flag.
    unsafe { asm!("pushfq", "and qword ptr [rsp], {}", "popfq", const !TRAP_FLAG) };
}

/// Runs `check` in each copy. Only the original returns, with the number of steps.
#[inline(never)]
pub fn finish(check: impl FnOnce()) -> usize {
    clear_trap_flag();
    let steps = STEPS.load(Relaxed);
    if STRIDE.load(Relaxed) == 0 {
        exit(steps.div_ceil(MOST_FORKS).min(255) as c_int);
    }
    // A panic must not end a copy's only thread, which would count as success.
    let checked = panic::catch_unwind(AssertUnwindSafe(|| {
        assert_eq!(errno(), libc::EDOM);
        check();
    }));
    if IS_COPY.load(Relaxed) {
        exit(checked.is_err().into());
    }
    checked.unwrap();
    if let Some(log) = env::var_os(EVERY_STEP) {
        let test = env::args().find(|word| word.contains("::")).unwrap();
        let mut log = fs::File::options()
            .create(true)
            .append(true)
            .open(log)
            .unwrap();
        log.write_all(format!("{steps} {test}\n").as_bytes())
            .unwrap();
    }
    steps
}

/// How many instructions `code` takes, outside the kernel's clock.
pub fn count(code: impl FnOnce()) -> usize {
    let handler = on_trap as *const () as usize;
    install_address(libc::SIGTRAP, handler, libc::SA_SIGINFO);
    set_trap_flag();
    code();
    clear_trap_flag();
    STEPS.swap(0, Relaxed)
}

/// Runs `code`, with `interruption` at one of its steps, and then `check`; for each step.
pub fn interrupt_everywhere<T>(
    code: impl FnOnce() -> T,
    interruption: fn(),
    check: impl FnOnce(T),
) {
    start(interruption);
    let result = std::hint::black_box(code());
    finish(|| check(result));
}
