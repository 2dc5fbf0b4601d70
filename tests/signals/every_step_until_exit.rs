//! A handler at each instruction, and what the thread's exit then leaves behind.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::{ptr, thread};

use tenure::Heap;

use crate::blocks::*;
use crate::stepper;
use crate::support::in_child;

static HEAP: OnceLock<Heap> = OnceLock::new();

fn heap() -> &'static Heap {
    HEAP.get().unwrap()
}

/// Runs `body`, which starts the steps, on a thread. Once that has exited, [`heap`] must hold nothing.
fn assert_exit_leaves_nothing(body: fn()) {
    extern "C" fn check(_: *mut c_void) {
        stepper::finish(|| {
            // Unlike `stats`, this releases no lane.
            let shown = format!("{:?}", heap());
            assert!(shown.contains("held_bytes: 0,"), "{shown}");
        });
    }

    let run = move || {
        let mut key = 0;
        // SAFETY: `key` is writable. It is newer than tenure's, so its destructor runs later.
        unsafe {
            assert_eq!(libc::pthread_key_create(&mut key, Some(check)), 0);
            assert_eq!(libc::pthread_setspecific(key, ptr::dangling()), 0);
        }
        tenure::prepare_thread();
        body();
    };
    thread::spawn(run).join().unwrap();
}

#[test]
fn a_lane_that_a_handler_gets_first_is_released_too() {
    fn use_the_heap() {
        drop(Block::new(heap(), 100));
    }

    in_child(|| {
        // This maps what any heap needs, which would be most of the steps.
        drop(Block::new(&Heap::new().unwrap(), 100));
        HEAP.set(Heap::new().unwrap()).unwrap();
        assert_exit_leaves_nothing(|| {
            stepper::start(use_the_heap);
            use_the_heap();
            stepper::clear_trap_flag();
        });
    });
}
