//! Samples that are taken and freed by threads and handlers at once.

use std::ffi::c_int;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::*};
use std::time::Duration;
use std::{ptr, thread};

use fastrand::Rng;

use crate::handlers::{Timer, install_address};
use crate::support::in_child;
use crate::*;

/// Leaves a block on the shelf, and frees the one that was there.
fn swap_in(shelf: &AtomicPtr<u8>, block: Ptr<u8>) {
    free(Ptr::new(shelf.swap(block.as_raw(), AcqRel)));
}

#[test]
fn threads_that_free_each_others_samples_in_one_slice_lose_none() {
    in_child(|| {
        let heap = Heap::builder().sample_every(256).build().unwrap();
        let shelves = [const { AtomicPtr::new(ptr::null_mut()) }; 16];
        thread::scope(|scope| {
            for seed in 0..4 {
                let (heap, shelves, mut random) = (&heap, &shelves, Rng::with_seed(seed));
                let queue = tenure::Queue::new();
                // Without a walk, the threads spend their time where they can collide.
                let mut work = move || swap_in(&shelves[random.usize(..16)], first_site(heap, 256));
                scope.spawn(move || {
                    tenure::realtime::scope(&queue, || (0..150_000).for_each(|_| work()))
                });
            }
        });
        shelves.iter().for_each(|shelf| swap_in(shelf, Ptr::null()));
        assert_eq!((read(&heap).bytes(), heap.stats().live_bytes), (0, 0));
    });
}

/// Both handlers run on the alternate stack, and each may interrupt a walk of the other or of the thread.
#[test]
fn nested_handlers_on_an_alternate_stack_take_samples() {
    static HEAP: LazyLock<Heap> = LazyLock::new(|| exact().build().unwrap());
    static SHELF: AtomicPtr<u8> = AtomicPtr::new(ptr::null_mut());
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    const ENOUGH: usize = 3000;
    extern "C" fn handler(_: c_int) {
        if CALLS.fetch_add(1, Relaxed) < ENOUGH {
            swap_in(&SHELF, second_site(&HEAP, 64));
        }
    }

    in_child(|| {
        LazyLock::force(&HEAP);
        let stack = libc::stack_t {
            ss_sp: vec![0_u8; 256 * KIB].leak().as_mut_ptr().cast(),
            ss_flags: 0,
            ss_size: 256 * KIB,
        };
        // SAFETY: the stack is never freed.
        assert_eq!(unsafe { libc::sigaltstack(&stack, ptr::null_mut()) }, 0);
        let timers = [(libc::SIGUSR1, 310), (libc::SIGUSR2, 470)].map(|(signal, micros)| {
            install_address(signal, handler as *const () as usize, libc::SA_ONSTACK);
            Timer::every(Duration::from_micros(micros), signal)
        });
        while CALLS.load(Relaxed) < ENOUGH {
            swap_in(&SHELF, first_site(&HEAP, 64));
        }
        drop(timers);
        HEAP.validate().unwrap();
        assert_eq!(read(&HEAP).bytes(), 64);
    });
}
