//! A storm of signals whose handler allocates, during `eval`.

use std::hint::black_box;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::time::Duration;
use std::{ptr, thread};

use tenure::{Heap, Ptr};

use crate::arena_in_own_heap;
use crate::support::in_child;

type Block = [u8; 40];

/// A block that one handler leaves for the next to check.
static KEPT: AtomicPtr<Block> = AtomicPtr::new(ptr::null_mut());
static IN_ARENA: AtomicUsize = AtomicUsize::new(0);
static IN_STANDARD: AtomicUsize = AtomicUsize::new(0);

fn replace_kept(new: *mut Block) {
    let old = KEPT.swap(new, Relaxed);
    // SAFETY: the swap made the box ours.
    if !old.is_null() && *unsafe { Box::from_raw(old) } != [0xAA; 40] {
        std::process::abort();
    }
}

extern "C" fn handler(_: libc::c_int) {
    let block = Box::into_raw(Box::new([0xAA; 40]));
    let count = if Heap::standard().contains(Ptr::new(block)) {
        &IN_STANDARD
    } else {
        &IN_ARENA
    };
    count.fetch_add(1, Relaxed);
    replace_kept(block);
}

#[test]
fn handlers_that_interrupt_eval_never_share_bytes_with_it() {
    in_child(|| {
        let (mut arena, heap) = arena_in_own_heap();
        let is_over = AtomicBool::new(false);
        // SAFETY: the handler only allocates, which is what is being tested.
        let target = unsafe {
            libc::signal(libc::SIGUSR1, handler as *const () as libc::sighandler_t);
            libc::pthread_self() as usize
        };
        thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    // SAFETY: the target outlives this scope.
                    unsafe { libc::pthread_kill(target as libc::pthread_t, libc::SIGUSR1) };
                    thread::sleep(Duration::from_micros(20));
                }
            });
            while IN_ARENA.load(Relaxed) < 2000 || IN_STANDARD.load(Relaxed) < 200 {
                arena.eval(|| {
                    let pairs: Vec<(Box<Block>, &mut Block)> = (0..200)
                        .map(|_| (Box::new([0x11; 40]), arena.alloc([0x22; 40])))
                        .collect();
                    if black_box(pairs)
                        .iter()
                        .any(|(boxed, lent)| **boxed != [0x11; 40] || **lent != [0x22; 40])
                    {
                        std::process::abort();
                    }
                });
                arena.reset();
            }
            is_over.store(true, Relaxed);
        });
        drop(arena);
        replace_kept(ptr::null_mut());
        assert_eq!(heap.stats().held_bytes, 0);
    });
}
