//! A handler at each instruction, and what the thread's exit then leaves behind.

use std::ffi::c_void;
use std::sync::{Mutex, OnceLock};
use std::{ptr, thread};

use tenure::Heap;

use crate::blocks::*;
use crate::process::refuse_barriers;
use crate::stepper;
use crate::support::in_child;

static HEAP: OnceLock<Heap> = OnceLock::new();
static INNER: Mutex<Option<Heap>> = Mutex::new(None);

fn heap() -> &'static Heap {
    HEAP.get().unwrap()
}

fn drop_the_inner_heap() {
    drop(INNER.lock().unwrap().take());
}

/// Runs `body`, which starts the steps, on a thread. Once that has exited, [`heap`] must hold nothing.
fn assert_exit_leaves_nothing(body: fn()) {
    extern "C" fn check(_: *mut c_void) {
        stepper::finish(|| {
            drop_the_inner_heap();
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
        // The paths are long, and the gaps that matter are short.
        stepper::limit_stride(24);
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

#[test]
fn a_heap_that_loses_its_last_handle_during_an_exit_ends_without_a_barrier() {
    in_child(|| {
        refuse_barriers();
        HEAP.set(Heap::builder().limit(MIB).build().unwrap())
            .unwrap();
        assert_exit_leaves_nothing(|| {
            let inner = Heap::builder().within(heap()).build().unwrap();
            drop(Block::new(&inner, 100));
            // This leaves a request for the lane, which the last handle finds and does not change.
            thread::scope(|scope| scope.spawn(|| inner.trim()).join()).unwrap();
            *INNER.lock().unwrap() = Some(inner);
            stepper::start(drop_the_inner_heap);
        });
    });
}
