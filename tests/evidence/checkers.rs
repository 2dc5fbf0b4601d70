//! AddressSanitizer and memcheck report a user's faults inside a heap, and nothing else.
//!
//! With the `asan` feature these run when the test is built with the sanitizer.
//! With `valgrind` each starts valgrind, which must be installed.

use std::alloc::Layout;
use std::hint::black_box;
use std::mem::MaybeUninit;
use std::{env, slice, thread};

use tenure::{Arena, ForeignPtr, Heap, Ptr};

use crate::support::{Outcome, child_outcome_through};

const MEMCHECK: &str = "valgrind -q --error-exitcode=99 --leak-check=full \
    --errors-for-leak-kinds=definite --show-leak-kinds=definite";

const SIZES: [usize; 3] = [64, 100, 200_000];

fn checked(body: impl FnOnce()) -> Outcome {
    child_outcome_through(if cfg!(tenure_asan) { "" } else { MEMCHECK }, body)
}

#[track_caller]
fn assert_reported(by_asan: &str, by_memcheck: &str, body: impl FnOnce()) {
    let Outcome { status, stderr } = checked(body);
    let report = if cfg!(tenure_asan) {
        by_asan
    } else {
        by_memcheck
    };
    assert!(
        !status.success() && stderr.contains(report),
        "{status}:\n{stderr}"
    );
}

#[track_caller]
fn assert_bad_access(by_memcheck: &str, body: impl FnOnce()) {
    assert_reported("AddressSanitizer: use-after-poison", by_memcheck, body);
}

fn block(heap: &Heap, size: usize) -> Ptr<u8> {
    heap.alloc(Layout::from_size_align(size, 1).unwrap())
        .unwrap()
}

fn read(at: Ptr<u8>) {
    // SAFETY: callers break the rules on purpose, in a child, where the memory is still mapped.
    black_box(unsafe { at.as_raw().read_volatile() });
}

fn free(block: Ptr<u8>) {
    // SAFETY: callers pass a live block, once.
    unsafe { tenure::free(block) };
}

#[test]
fn an_overrun_into_a_live_neighbour_is_reported() {
    assert_bad_access("0 bytes after a block of size 64", || {
        let blocks = [64; 3].map(|size| block(Heap::standard(), size));
        read(blocks[1].byte_offset(64));
    });
}

#[test]
fn an_overrun_of_a_large_block_by_one_byte_is_reported() {
    assert_bad_access("0 bytes after a block of size 200,001", || {
        read(block(&Heap::new().unwrap(), 200_001).byte_offset(200_001));
    });
}

#[test]
fn an_underrun_is_reported() {
    assert_bad_access("1 bytes before a block of size 40", || {
        read(block(&Heap::new().unwrap(), 40).byte_offset(-1));
    });
}

#[test]
fn a_use_after_free_is_reported_even_after_another_allocation() {
    assert_bad_access("0 bytes inside a block of size 64 free'd", || {
        let stale = block(Heap::standard(), 64);
        free(stale);
        black_box(block(Heap::standard(), 64));
        read(stale);
    });
}

#[test]
fn a_use_after_a_remote_free_is_reported() {
    assert_bad_access("0 bytes inside a block of size 64 free'd", || {
        let stale = block(Heap::standard(), 64);
        thread::spawn(move || free(stale)).join().unwrap();
        read(stale);
    });
}

#[test]
fn a_use_after_destroy_is_reported() {
    assert_bad_access("Invalid read of size 1", || {
        let heap = Heap::new().unwrap();
        let stale = block(&heap, 64);
        // SAFETY: the one use that follows is the fault under test.
        unsafe { heap.destroy() }.unwrap();
        read(stale);
    });
}

#[test]
fn a_use_of_an_object_after_its_last_drop_is_reported() {
    assert_bad_access("free'd", || {
        let stale = ForeignPtr::new(7_u8).as_ptr_unguarded();
        read(stale);
    });
}

fn block_in(arena: &Arena, size: usize) -> Ptr<u8> {
    let layout = Layout::from_size_align(size, 1).unwrap();
    arena.eval(|| tenure::alloc(layout)).unwrap()
}

#[test]
fn an_overrun_in_an_arena_is_reported() {
    assert_bad_access("Invalid read of size 1", || {
        let arena = Arena::new();
        let blocks = [24; 2].map(|size| block_in(&arena, size));
        read(blocks[0].byte_offset(24));
    });
}

#[test]
fn a_use_after_free_in_an_arena_is_reported() {
    assert_bad_access("Invalid read of size 1", || {
        let arena = Arena::new();
        let stale = block_in(&arena, 24);
        free(stale);
        read(stale);
    });
}

#[test]
fn a_use_after_reset_is_reported() {
    assert_bad_access("Invalid read of size 1", || {
        let mut arena = Arena::new();
        let stale = Ptr::new(arena.alloc(7_u8));
        arena.reset();
        read(stale);
    });
}

#[test]
fn a_leak_is_reported() {
    let by_memcheck = "1,234 bytes in 1 blocks are definitely lost";
    assert_reported("LeakSanitizer: detected memory leaks", by_memcheck, || {
        // A thread that has ended leaves no stale copy of the address.
        let leak = || _ = black_box(block(&Heap::new().unwrap(), 1234));
        thread::spawn(leak).join().unwrap();
    });
}

#[cfg(not(tenure_asan))]
#[test]
fn memcheck_reports_a_decision_on_uninitialized_bytes() {
    assert_reported("", "uninitialised value", || {
        let fresh = block(Heap::standard(), 64);
        // SAFETY: this breaks the rules on purpose, in a child.
        eprintln!("{}", unsafe { fresh.as_raw().read_volatile() });
    });
}

fn use_rightly(heap: &Heap) {
    for size in SIZES {
        let layout = |size| Layout::from_size_align(size, 64).unwrap();
        let zeroed = heap.alloc_zeroed(layout(size)).unwrap();
        // SAFETY: each block is live and this long, and is freed once.
        unsafe {
            let grown = tenure::realloc(zeroed, layout(2 * size)).unwrap();
            assert_eq!(slice::from_raw_parts(grown.as_raw(), size), vec![0; size]);
            grown.as_raw().write_bytes(7, tenure::usable_size(grown));
            thread::spawn(move || free(grown)).join().unwrap();
        }
    }
    heap.validate().unwrap();
    heap.trim();
}

#[test]
fn a_correct_program_gets_no_report() {
    let Outcome { status, stderr } = checked(|| {
        let builder = Heap::builder;
        use_rightly(Heap::standard());
        use_rightly(&builder().prefault(true).zeroed(true).build().unwrap());

        let destroyed = Heap::new().unwrap();
        black_box(SIZES.map(|size| block(&destroyed, size)));
        // SAFETY: the blocks are not used again.
        unsafe { destroyed.destroy() }.unwrap();

        const AREA: usize = 2 << 20;
        let outer = block(Heap::standard(), AREA).cast::<MaybeUninit<u8>>();
        // SAFETY: the block is this long, and is never freed.
        let area = unsafe { slice::from_raw_parts_mut(outer.as_raw(), AREA) };
        let inner = builder().area(area).build().unwrap();
        use_rightly(&inner);

        // What only a block points at is not lost.
        let holder = block(&inner, 64).cast::<Vec<String>>();
        // SAFETY: the block is live, and fits the value.
        unsafe { holder.write(env::args().collect()) };
        static KEPT: std::sync::OnceLock<(Heap, Ptr<u8>, Ptr<u8>)> = std::sync::OnceLock::new();
        KEPT.set((inner, outer.cast(), holder.cast())).unwrap();
    });
    assert!(status.success() && stderr.is_empty(), "{status}:\n{stderr}");
}
