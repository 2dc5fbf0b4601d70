//! Raw blocks: `epoch::retire`, and heaps on which every free is a retirement.

use std::alloc::Layout;
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};
use std::{iter, slice, thread};

use tenure::epoch::{self, Pending};
use tenure::{AllocCause, ForeignPtr, Growth, Heap, Ptr, Reclaim};

use crate::{BRIEFLY, Finalized, Sleeper, alone, drain};

const MIB: usize = 1 << 20;

fn layout(size: usize) -> Layout {
    Layout::array::<u8>(size).unwrap()
}

fn epoch_heap() -> Heap {
    Heap::builder().reclaim(Reclaim::Epoch).build().unwrap()
}

fn filled(heap: &Heap, size: usize, byte: u8) -> Result<Ptr<u8>, tenure::AllocError> {
    let block = heap.alloc(layout(size))?;
    // SAFETY: the block is ours, and has `size` bytes.
    unsafe { block.as_raw().write_bytes(byte, size) };
    Ok(block)
}

/// # Safety
///
/// The block has `size` bytes, and has not been reclaimed.
unsafe fn is_filled(block: Ptr<u8>, size: usize, byte: u8) -> bool {
    // SAFETY: the caller's promise.
    (unsafe { slice::from_raw_parts(block.as_raw(), size) }) == vec![byte; size]
}

#[test]
fn a_pinned_reader_keeps_its_block_while_a_writer_exhausts_the_heap() {
    let builder = || Heap::builder().reclaim(Reclaim::Epoch);
    alone(move || {
        let fixed = builder().initial(MIB).growth(Growth::Fixed);
        for heap in [builder().limit(MIB), fixed] {
            let heap = heap.build().unwrap();
            let block = filled(&heap, 256, 0xAB).unwrap();
            let reader = Sleeper::after(epoch::pin);

            // SAFETY: each block is live, and is freed once.
            let error = unsafe {
                tenure::free(block);
                let mut churn = iter::repeat_with(|| filled(&heap, 256, 0xCD));
                churn.find_map(|other| other.map(|other| tenure::free(other)).err())
            };
            assert_eq!(error.unwrap().cause(), AllocCause::PendingReclaim);
            let stalled = epoch::barrier(BRIEFLY).unwrap_err();
            assert!(stalled.pending.bytes > MIB / 2, "{stalled}");
            // SAFETY: the reader was pinned when the block was freed, and still is.
            assert!(unsafe { is_filled(block, 256, 0xAB) });

            drop(reader);
            drain();
            // SAFETY: the block is live, and is not used again.
            unsafe { tenure::free(filled(&heap, 256, 0xEF).unwrap()) };
            heap.validate().unwrap();
        }
    });
}

#[test]
fn retiring_writes_nothing_into_a_block_of_any_size_or_heap() {
    alone(|| {
        for heap in [Heap::new().unwrap(), epoch_heap()] {
            let sizes = [1, 16, 100, 4096, 100_000, 8 * MIB];
            let blocks = sizes.map(|size| filled(&heap, size, 0xAB).unwrap());
            let guard = epoch::pin();
            // SAFETY: each block is live, and is retired once.
            let retire_all = move || blocks.map(|block| unsafe { epoch::retire(block) }.unwrap());
            thread::spawn(retire_all).join().unwrap();

            assert_eq!(epoch::pending().count, sizes.len());
            assert!(epoch::pending().bytes >= sizes.iter().sum());
            for (block, size) in blocks.into_iter().zip(sizes) {
                // SAFETY: we were pinned when the block was retired.
                assert!(unsafe { is_filled(block, size, 0xAB) }, "{size} bytes");
            }

            drop(guard);
            drain();
            assert_eq!(epoch::pending(), Pending::default());
            assert_eq!(heap.stats().live_blocks, 0);
        }
    });
}

#[test]
fn retiring_null_does_nothing() {
    alone(|| {
        // SAFETY: null is allowed.
        unsafe { epoch::retire(Ptr::<u8>::null()) }.unwrap();
        assert_eq!(epoch::pending().count, 0);
    });
}

#[test]
fn a_block_that_realloc_moves_waits_for_its_readers() {
    alone(|| {
        let heap = epoch_heap();
        let old = filled(&heap, 64, 0xAB).unwrap();
        let _guard = epoch::pin();
        // SAFETY: the block is live, and we are pinned while we read the old one.
        unsafe {
            let new = tenure::realloc(old, layout(100_000)).unwrap();
            assert_eq!(epoch::pending().count, 1);
            assert!(is_filled(old, 64, 0xAB) && is_filled(new, 64, 0xAB));
            tenure::free(new);
        }
    });
}

#[test]
fn a_retired_block_outlives_its_heaps_last_handle() {
    alone(|| {
        let heap = epoch_heap();
        let block = filled(&heap, 4096, 0xAB).unwrap();
        let guard = epoch::pin();
        // SAFETY: the block is live, and is freed once.
        unsafe { tenure::free(block) };
        drop(heap);
        thread::spawn(epoch::collect).join().unwrap();
        assert_eq!(epoch::pending().count, 1);
        // SAFETY: we were pinned when the block was freed.
        assert!(unsafe { is_filled(block, 4096, 0xAB) });
        drop(guard);
        drain();
        assert_eq!(epoch::pending(), Pending::default());
    });
}

#[test]
fn destroy_does_not_take_a_retired_block_from_its_reader() {
    alone(|| {
        for heap in [Heap::new().unwrap(), epoch_heap()] {
            let block = filled(&heap, 4096, 0xAB).unwrap();
            let guard = epoch::pin();
            // SAFETY: the block is retired once, and the heap has no other.
            let refused = unsafe {
                epoch::retire(block).unwrap();
                heap.destroy().err()
            };
            // SAFETY: we were pinned when the block was retired.
            assert!(unsafe { is_filled(block, 4096, 0xAB) });
            drop(guard);
            drain();
            assert_eq!(epoch::pending(), Pending::default());
            // SAFETY: the heap is empty.
            assert!(refused.is_none_or(|heap| unsafe { heap.destroy() }.is_ok()));
        }
    });
}

#[test]
fn a_last_drop_on_an_epoch_heap_finalizes_at_once_and_only_the_memory_waits() {
    alone(|| {
        let (heap, finalized) = (epoch_heap(), Finalized::default());
        let object: ForeignPtr<u8> = heap.enter(|| finalized.object(1));
        let reader = Sleeper::after(epoch::pin);
        drop(object);
        assert_eq!((finalized.count(), epoch::pending().count), (1, 1));
        drop(reader);
        epoch::collect();
        assert_eq!((epoch::pending().count, heap.stats().live_blocks), (0, 0));
    });
}

#[test]
fn retiring_spares_all_of_a_blocks_usable_size() {
    alone(|| {
        let heap = epoch_heap();
        for size in [1, 16, 100, 5000, 100_000] {
            let block = heap.alloc(layout(size)).unwrap();
            let guard = epoch::pin();
            // SAFETY: the block has its usable size, and the guard keeps it after the free.
            unsafe {
                let usable = tenure::usable_size(block);
                block.as_raw().write_bytes(0xAB, usable);
                tenure::free(block);
                assert!(is_filled(block, usable, 0xAB), "{size}");
            }
            drop(guard);
        }
        drain();
        heap.validate().unwrap();
    });
}

#[test]
fn frees_that_reclaim_spare_the_blocks_of_other_threads_readers() {
    alone(|| {
        let heap = epoch_heap();
        let latest = AtomicPtr::new(filled(&heap, 64, 0).unwrap().as_raw());
        let read_and_replace = |byte: u8| {
            let guard = epoch::pin();
            let seen = Ptr::new(latest.load(SeqCst));
            let new = filled(&heap, 64, byte).unwrap();
            // SAFETY: we were pinned before we found `seen`, and the swap unlinks what we free.
            unsafe {
                let first = seen.read();
                tenure::free(Ptr::new(latest.swap(new.as_raw(), SeqCst)));
                if byte == 0 {
                    thread::yield_now();
                }
                assert!(is_filled(seen, 64, first));
            }
            drop(guard);
        };
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    (0..=u8::MAX)
                        .cycle()
                        .take(20_000)
                        .for_each(read_and_replace)
                });
            }
        });
        // SAFETY: no other thread is left.
        unsafe { tenure::free(Ptr::new(latest.into_inner())) };
        drain();
        assert_eq!(heap.stats().live_blocks, 0);
    });
}

#[test]
fn trim_and_destroy_free_what_a_reader_held_back_until_the_heap_went_idle() {
    alone(|| {
        let idle_heap = || {
            let (heap, _reader) = (epoch_heap(), Sleeper::after(epoch::pin));
            // SAFETY: each block is live, and is freed once.
            (0..1000).for_each(|_| unsafe { tenure::free(filled(&heap, 256, 1).unwrap()) });
            assert_eq!(epoch::pending().count, 1000);
            heap
        };
        let trimmed = idle_heap();
        trimmed.trim();
        assert_eq!(trimmed.stats().held_bytes, 0);
        // SAFETY: no block is live.
        unsafe { idle_heap().destroy() }.unwrap();
        assert_eq!(epoch::pending(), Pending::default());
    });
}
