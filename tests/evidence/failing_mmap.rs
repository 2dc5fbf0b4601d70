//! Each `mmap` of a workload fails in turn.
//!
//! This binary defines `mmap`, so the library's calls arrive here. Those that
//! std and the C library make for themselves do not.

use std::alloc::Layout;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use tenure::{
    AllocCause, AllocError, Arena, AtomicForeignPtr, Finalizable, ForeignBuilder, ForeignPtr, Heap,
    HeapBuilder, HeapError, Location, Pool, Reclaim, Refusal, epoch,
};

use crate::blocks::*;
use crate::process::*;
use crate::support::{PATIENCE, in_child};
use crate::tally::{Counted, assert_all_dropped};

static CALLS: AtomicUsize = AtomicUsize::new(0);
/// The calls that fail are numbered from the first of these up to the second.
static FAILING: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
static ERRORS: AtomicUsize = AtomicUsize::new(0);

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap(
    hint: *mut c_void,
    bytes: usize,
    access: c_int,
    flags: c_int,
    file: c_int,
    offset: libc::off_t,
) -> *mut c_void {
    let failing = FAILING[0].load(Relaxed)..FAILING[1].load(Relaxed);
    if failing.contains(&CALLS.fetch_add(1, Relaxed)) {
        set_errno(libc::ENOMEM);
        return libc::MAP_FAILED;
    }
    // SAFETY: this is the same call under its other name.
    unsafe { libc::mmap64(hint, bytes, access, flags, file, offset) }
}

/// Counts an error, which must blame the system.
#[track_caller]
fn granted<T>(outcome: Result<T, AllocError>) -> Option<T> {
    let note = |error: &AllocError| {
        assert_eq!(error.cause(), AllocCause::OutOfMemory);
        ERRORS.fetch_add(1, Relaxed);
    };
    outcome.inspect_err(note).ok()
}

fn built(builder: HeapBuilder) -> Option<Heap> {
    granted(builder.build().map_err(|error| match error {
        HeapError::Alloc(error) => error,
        other => panic!("{other}"),
    }))
}

fn shortage(refusal: Refusal) -> AllocError {
    match refusal {
        Refusal::Alloc(error) => error,
        other => panic!("{other:?}"),
    }
}

fn use_blocks(heap: &Heap, sizes: &[usize]) {
    let alloc = |&size: &usize| {
        set_errno(libc::EDOM);
        let block = Block::try_new(heap, bytes(size));
        assert_eq!(errno(), libc::EDOM);
        granted(block)
    };
    let mut blocks: Vec<_> = sizes.iter().filter_map(alloc).collect();
    if let Some(first) = blocks.first_mut() {
        granted(first.resize(bytes(MIB)));
    }
    heap.validate().unwrap();
}

fn use_objects(heap: &Heap) -> Option<()> {
    let builder = ForeignBuilder::new().heap(heap).label("parent");
    let parent = builder.build(Counted::new(), drop);
    let parent = granted(parent.map_err(|error| shortage(error.cause())))?;
    let extra = Counted::new();
    let added = parent.add_finalizer(move || drop(extra));
    granted(added.map_err(|error| shortage(error.cause())));
    let child = parent.child(Counted::new(), |_, parent| parent.assert_whole());
    let child = granted(child.map_err(|error| shortage(error.cause())))?;

    let count = |_: &_| _ = ERRORS.fetch_add(1, Relaxed);
    let cell = AtomicForeignPtr::new(child).inspect_err(count).ok()?;
    let next = granted(ForeignPtr::new_in(Counted::new(), heap))?;
    let _ = cell.store(next).inspect_err(count);
    cell.load().assert_whole();
    Some(())
}

fn use_an_arena(heap: &Heap) -> Option<()> {
    let mut arena = granted(Arena::try_new_in(heap))?;
    granted(arena.try_alloc(Counted::new()));
    granted(arena.try_alloc_layout(Layout::new::<[u8; HUGE]>()));
    let escaped = granted(arena.eval(|| Block::made_by(bytes(100), tenure::alloc)));
    arena.reset();
    escaped.map(drop)
}

/// Reaches each kind of mapping: records, the page map, regions, bitmaps and huge blocks.
fn workload() {
    let new = Heap::builder;
    use_blocks(Heap::standard(), &[100, 9 * MIB]);
    granted(Heap::standard().alloc(bytes(HUGE))).inspect(|&block| {
        // SAFETY: the block is live, and is not used again.
        unsafe { tenure::free(block) }
    });
    let builders = [
        new().name("mapped").track(true),
        new().reclaim(Reclaim::Epoch).retain(true),
        new().for_signals(true),
        new().initial(65 * MIB),
        new().location(Location::Below2G),
    ];
    let mut heaps: Vec<_> = builders.into_iter().filter_map(built).collect();
    for heap in &heaps {
        thread::scope(|scope| scope.spawn(|| use_blocks(heap, &SIZES)).join().unwrap());
        use_objects(heap);
        granted(Pool::new_in(heap, 4, 4)).and_then(|pool| granted(pool.alloc(Counted::new())));
    }
    use_an_arena(Heap::standard());
    // More heaps and lanes than the first chunk of records holds.
    heaps.extend((0..70).filter_map(|_| built(new())));
    for heap in &heaps {
        granted(Block::try_new(heap, bytes(8)));
    }

    epoch::barrier(PATIENCE).unwrap();
    heaps
        .iter()
        .chain([Heap::standard()])
        .for_each(assert_empty_and_valid);
    assert_all_dropped();
}

/// Fails `length` calls from each in turn, in a copy of a process that has mapped nothing.
fn fail_from_each_call(length: usize) {
    let calls = fork_and_wait().unwrap_or_else(|| {
        CALLS.store(0, Relaxed);
        workload();
        assert_eq!(ERRORS.load(Relaxed), 0);
        exit(CALLS.load(Relaxed).min(100) as c_int)
    });
    let calls = calls.code().filter(|calls| (10..100).contains(calls));
    let calls = calls.expect("the workload passes, and its calls arrive here") as usize;

    for first in 0..calls {
        eprintln!("failing call {first} of {calls}");
        in_fork(|| {
            CALLS.store(0, Relaxed);
            FAILING[0].store(first, Relaxed);
            FAILING[1].store(first.saturating_add(length), Relaxed);
            workload();
            assert!(first > 0 || length == 1 || ERRORS.load(Relaxed) > 0);

            FAILING[1].store(0, Relaxed);
            ERRORS.store(0, Relaxed);
            workload();
            assert_eq!(ERRORS.load(Relaxed), 0, "the failure outlasted its cause");
        });
    }
}

#[test]
fn one_failed_mmap_gives_an_error_or_a_fallback() {
    in_child(|| fail_from_each_call(1));
}

#[test]
fn running_out_of_address_space_gives_errors_until_there_is_more() {
    in_child(|| fail_from_each_call(usize::MAX));
}
