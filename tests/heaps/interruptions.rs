//! System calls that signals cut short.

use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::time::Duration;

use tenure::{Fault, Heap, Ptr};

use crate::blocks::*;
use crate::bystanders::then_sleep;
use crate::checks::abort_line;
use crate::handlers::{Timer, install, install_address};
use crate::process::refuse_barriers;
use crate::support::in_child;

#[test]
fn a_bounded_wait_ends_though_signals_come_faster_than_the_timer_slack() {
    extern "C" fn ignore(_: c_int) {}

    in_child(|| {
        refuse_barriers();
        let heap = Heap::new().unwrap();
        let sleepers_heap = heap.clone();
        let (_block, _sleeper) = then_sleep(move || Block::new(&sleepers_heap, 64));
        // The kernel adds the slack to each remainder that it reports.
        // SAFETY: the call takes no pointers.
        let slack = unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 3_000_000_u64) };
        assert_eq!(slack, 0);
        install(libc::SIGUSR1, ignore);
        let _timer = Timer::every(Duration::from_micros(500), libc::SIGUSR1);
        assert_eq!(heap.validate().unwrap_err().fault(), Fault::LanesInUse(1));
    });
}

#[test]
fn a_fatal_report_is_written_though_a_signal_interrupts_it() {
    static STANDARD_ERROR: AtomicI32 = AtomicI32::new(0);
    extern "C" fn restore(_: c_int) {
        // SAFETY: both descriptors are open.
        unsafe { libc::dup2(STANDARD_ERROR.load(Relaxed), libc::STDERR_FILENO) };
    }

    abort_line("no heap", || {
        // Standard error is a full pipe until the signal comes.
        let mut ends = [0; 2];
        // SAFETY: `ends` has room for two descriptors, and the write reads only its buffer.
        unsafe {
            assert_eq!(libc::pipe(ends.as_mut_ptr()), 0);
            let filling = vec![0_u8; libc::fcntl(ends[1], libc::F_GETPIPE_SZ) as usize];
            let written = libc::write(ends[1], filling.as_ptr().cast(), filling.len());
            assert_eq!(written as usize, filling.len());
            STANDARD_ERROR.store(libc::dup(libc::STDERR_FILENO), Relaxed);
            libc::dup2(ends[1], libc::STDERR_FILENO);
        }
        install_address(libc::SIGUSR1, restore as *const () as usize, 0);
        let _timer = Timer::once(Duration::from_millis(100), libc::SIGUSR1);
        // SAFETY: none; the heap is to abort.
        unsafe { tenure::free(Ptr::new(&mut 0)) };
    });
}
