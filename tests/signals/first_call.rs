//! Handlers that arrive before or during set-up.

use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use std::{hint, thread};

use tenure::Heap;

use crate::blocks::*;
use crate::handlers::{Timer, install, run_as_handler};
use crate::process::*;
use crate::support::in_child;

/// Only a handler and the code that waits for it take this lock, one after the other.
static HANDLERS_BLOCK: Mutex<Option<Block>> = Mutex::new(None);
static HANDLED: AtomicBool = AtomicBool::new(false);

extern "C" fn allocate(_: c_int) {
    let before = errno();
    *HANDLERS_BLOCK.lock().unwrap() = Some(Block::in_default_heap(64));
    assert_eq!(errno(), before);
    // ORDERING: SeqCst pairs with the loads in the interrupted code, which keep their places.
    HANDLED.store(true, SeqCst);
}

fn was_handled() -> bool {
    // ORDERING: SeqCst pairs with the store in `allocate`.
    HANDLED.load(SeqCst)
}

fn assert_both_blocks_stand(mine: Block) {
    let theirs = HANDLERS_BLOCK.lock().unwrap().take().unwrap();
    assert_ne!(mine.addr(), theirs.addr());
    drop((mine, theirs));
    assert_empty_and_valid(Heap::standard());
}

#[test]
fn a_handler_lands_during_the_first_call_of_a_process() {
    const MISSED: c_int = 7;
    in_child(|| {
        install(libc::SIGUSR1, allocate);
        let mut landed = 0;
        for micros in (1..400).step_by(3).cycle() {
            let Some(status) = fork_and_wait() else {
                let _timer = Timer::once(Duration::from_micros(micros), libc::SIGUSR1);
                let (before, mine, after) =
                    (was_handled(), Block::in_default_heap(64), was_handled());
                while !was_handled() {
                    hint::spin_loop();
                }
                let checked = std::panic::catch_unwind(|| assert_both_blocks_stand(mine));
                exit(if checked.is_err() {
                    1
                } else if after && !before {
                    0
                } else {
                    MISSED
                });
            };
            assert!(matches!(status.code(), Some(0 | MISSED)), "{status}");
            landed += usize::from(status.success());
            if landed == 100 {
                break;
            }
        }
    });
}

#[test]
fn a_handler_makes_the_first_call_of_a_process_or_a_thread() {
    in_child(|| {
        let handler_first = || {
            run_as_handler(allocate);
            assert_both_blocks_stand(Block::in_default_heap(64));
        };
        handler_first();
        (0..20).for_each(|_| thread::spawn(handler_first).join().unwrap());
    });
}

#[test]
fn threads_race_to_make_the_first_call() {
    in_child(|| {
        for _ in 0..100 {
            in_fork(|| {
                let start = std::sync::Barrier::new(3);
                let race = || {
                    start.wait();
                    Block::in_default_heap(64)
                };
                drop(thread::scope(|scope| {
                    [(); 3]
                        .map(|()| scope.spawn(race))
                        .map(|racer| racer.join().unwrap())
                }));
                assert_empty_and_valid(Heap::standard());
            });
        }
    });
}
