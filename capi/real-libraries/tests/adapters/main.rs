//! `tenure::ffi` under the real libraries, each built from source.

mod lua;
mod sqlite;
#[path = "../../../../tests/support/mod.rs"]
mod support;
mod zlib;
mod zstd;

use tenure::Heap;

/// Text that compresses, but not to nothing.
fn sample() -> Vec<u8> {
    let lines = (0..4000_u64).map(|n| format!("{n} squared is {}\n", n * n));
    lines.flat_map(String::into_bytes).collect()
}

fn limited(bytes: usize) -> Heap {
    Heap::builder().limit(bytes).build().unwrap()
}

#[track_caller]
fn assert_empty(heap: &Heap) {
    assert_eq!(heap.stats().live_blocks, 0);
    heap.validate().unwrap();
}

/// Makes each allocation of `job` fail in turn, until it runs without a failure.
/// `job` returns whether it finished. Returns how many runs did not.
fn sweep(heap: &Heap, job: impl Fn() -> bool) -> usize {
    let mut unfinished = 0;
    for allowed in 0.. {
        let failures = heap.stats().failed_allocs;
        heap.fail_after(Some(allowed));
        let is_finished = job();
        heap.fail_after(None);
        assert_empty(heap);
        if heap.stats().failed_allocs == failures {
            assert!(is_finished);
            break;
        }
        unfinished += usize::from(!is_finished);
    }
    unfinished
}
