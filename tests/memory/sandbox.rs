//! A seccomp allow-list that was written for glibc's `malloc` kills nothing.

use std::ffi::c_long;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use tenure::{Heap, Location};

use crate::blocks::*;
use crate::bystanders::then_sleep;
use crate::process::*;
use crate::support::in_child;

const FOR_MALLOC: [c_long; 12] = [
    libc::SYS_brk,
    libc::SYS_mmap,
    libc::SYS_munmap,
    libc::SYS_mremap,
    libc::SYS_mprotect,
    libc::SYS_madvise,
    libc::SYS_futex,
    libc::SYS_openat,
    libc::SYS_read,
    libc::SYS_close,
    libc::SYS_getrandom,
    libc::SYS_sched_getaffinity,
];

const FOR_THREADS: [c_long; 11] = [
    libc::SYS_clone,
    libc::SYS_clone3,
    libc::SYS_rseq,
    libc::SYS_set_robust_list,
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_sigaltstack,
    libc::SYS_gettid,
    libc::SYS_write,
    libc::SYS_exit,
    libc::SYS_exit_group,
];

/// Allocates, frees across threads, purges, takes caches, and waits for busy and exiting threads.
fn use_heaps() {
    let limited = Heap::builder().limit(8 * MIB);
    let low = Heap::builder().location(Location::Below2G);
    for builder in [Heap::builder(), limited, low] {
        let heap = builder.build().unwrap();
        let worker = heap.clone();
        let (blocks, _sleeper) = then_sleep(move || many(&worker, 5000, 1000));
        drop(blocks);
        for size in [MIB, HUGE] {
            let blocks = (0..100 * MIB / size).map(|_| Block::try_new(&heap, bytes(size)));
            drop(blocks.collect::<Vec<_>>());
        }
        Block::new(&heap, 100).resize(bytes(MIB)).unwrap();

        let is_done = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    drop(many(&heap, 100, 5000));
                }
            });
            for _ in 0..20 {
                scope.spawn(|| drop(Block::new(&heap, 100)));
                heap.trim();
                let _may_be_busy = heap.validate();
            }
            is_done.store(true, Relaxed);
        });
        assert_eq!(heap.stats().live_blocks, 0);
    }
}

#[test]
fn a_filter_that_is_installed_after_the_start_kills_nothing() {
    in_child(|| {
        allow_only(&[&FOR_MALLOC[..], &FOR_THREADS[..]].concat());
        use_heaps();
        exit(0);
    });
}

/// The loader and the test harness need many calls, so this filter names the one to avoid.
#[test]
fn a_filter_that_is_inherited_kills_nothing() {
    forbid_system_call(libc::SYS_membarrier);
    in_child(use_heaps);
}
