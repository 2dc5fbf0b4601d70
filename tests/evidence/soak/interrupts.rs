//! Two timers for each worker, whose handlers interrupt it and each other.

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tenure::{ForeignPtr, Heap, signal};

use super::World;
use crate::blocks::*;
use crate::handlers::{Timer, install};
use crate::tally::Counted;

static HANDLED: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static WORLD: Cell<*const World> = const { Cell::new(ptr::null()) };
    /// Keeps handlers from starving a worker on a slow machine.
    static ALLOWANCE: Cell<usize> = const { Cell::new(0) };
}

pub(super) fn handled() -> usize {
    HANDLED.load(Relaxed)
}

extern "C" fn on_timer(signal: c_int) {
    // SAFETY: the pointer is set only while `during` borrows the world.
    let (Some(world), 1..) = (unsafe { WORLD.get().as_ref() }, ALLOWANCE.get()) else {
        return;
    };
    ALLOWANCE.set(ALLOWANCE.get().saturating_sub(1));
    let turn = HANDLED.fetch_add(1, Relaxed);
    // The default heap is whichever heap or arena the worker was in.
    let block = Block::in_default_heap([24, 600, 5000, 70 * KIB][turn % 4]);
    if signal == libc::SIGUSR1 {
        signal::scope(|| {
            let loaded = world.cell.load();
            let object = ForeignPtr::new_in(Counted::new(), Heap::standard()).unwrap();
            if turn % 3 == 0 {
                world.cell.store(object).unwrap();
            }
            loaded.assert_whole();
        });
    }
    drop(block);
}

/// Runs `work` under the timers. It calls its argument between steps.
pub(super) fn during(world: &World, work: impl FnOnce(fn())) {
    let timers = [(libc::SIGUSR1, 310), (libc::SIGUSR2, 470)].map(|(signal, micros)| {
        install(signal, on_timer);
        Timer::every(Duration::from_micros(micros), signal)
    });
    WORLD.set(world);
    work(|| ALLOWANCE.set(4));
    WORLD.set(ptr::null());
    drop(timers);
}
