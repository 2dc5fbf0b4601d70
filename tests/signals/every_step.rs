//! A handler at each instruction of each path.

use std::sync::{Mutex, OnceLock};
use std::thread;

use tenure::{Heap, Pool, Pooled, Ptr};

use crate::blocks::*;
use crate::stepper::interrupt_everywhere;
use crate::support::in_child;

const SIZE: usize = 2048;

static HEAP: OnceLock<Heap> = OnceLock::new();
/// The handler frees these and puts its own in their place.
static HANDLERS_BLOCKS: Mutex<[Option<Block>; 3]> = Mutex::new([const { None }; 3]);

fn heap() -> &'static Heap {
    HEAP.get().unwrap_or_else(Heap::standard)
}

fn replace_blocks() {
    let mut blocks = HANDLERS_BLOCKS.lock().unwrap();
    for (block, size) in blocks.iter_mut().zip([SIZE, SIZE, 70 * KIB]) {
        *block = Some(Block::new(heap(), size));
    }
}

fn use_a_heap_with_blocks_for_the_handler() {
    HEAP.set(Heap::new().unwrap()).unwrap();
    replace_blocks();
}

/// Checks that `mine` and the handler's blocks are whole, apart, and all that is live.
fn settle(mine: Vec<Block>) {
    let later = many(heap(), 20, SIZE);
    heap().validate().unwrap();
    drop((
        mine,
        later,
        std::mem::take(&mut *HANDLERS_BLOCKS.lock().unwrap()),
    ));
    assert_empty_and_valid(heap());
    heap().trim();
    assert_eq!(heap().stats().held_bytes, 0);
}

fn interrupt_alloc(size: usize, others: Vec<Block>) {
    let (heap, layout) = (heap(), bytes(size));
    interrupt_everywhere(
        || heap.alloc(layout),
        replace_blocks,
        |outcome| {
            let mut mine = others;
            mine.push(Block::made_by(layout, |_| outcome).unwrap());
            settle(mine);
        },
    );
}

fn interrupt_free(block: Block) {
    let block: Ptr<u8> = block.leak();
    // SAFETY: the block is live, and each copy of the process frees it once.
    interrupt_everywhere(
        || unsafe { tenure::free(block) },
        replace_blocks,
        |()| settle(Vec::new()),
    );
}

#[test]
fn the_first_alloc_of_a_process_can_be_interrupted() {
    in_child(|| interrupt_alloc(SIZE, Vec::new()));
}

#[test]
fn an_alloc_from_the_cache_can_be_interrupted() {
    in_child(|| {
        use_a_heap_with_blocks_for_the_handler();
        drop(many(heap(), 3, SIZE));
        interrupt_alloc(SIZE, Vec::new());
    });
}

#[test]
fn an_alloc_that_collects_remote_frees_can_be_interrupted() {
    in_child(|| {
        use_a_heap_with_blocks_for_the_handler();
        let mut blocks = many(heap(), 62, SIZE);
        let remote = blocks.split_off(60);
        thread::spawn(move || drop(remote)).join().unwrap();
        interrupt_alloc(SIZE, blocks);
    });
}

#[test]
fn a_large_alloc_can_be_interrupted() {
    in_child(|| {
        use_a_heap_with_blocks_for_the_handler();
        interrupt_alloc(70 * KIB, Vec::new());
    });
}

#[test]
fn a_local_free_can_be_interrupted() {
    in_child(|| {
        use_a_heap_with_blocks_for_the_handler();
        interrupt_free(Block::new(heap(), SIZE));
    });
}

#[test]
fn a_free_into_an_idle_lane_can_be_interrupted() {
    in_child(|| {
        let set_up = || {
            use_a_heap_with_blocks_for_the_handler();
            Block::new(heap(), SIZE)
        };
        interrupt_free(thread::spawn(set_up).join().unwrap());
    });
}

#[test]
fn a_large_free_can_be_interrupted() {
    in_child(|| {
        use_a_heap_with_blocks_for_the_handler();
        interrupt_free(Block::new(heap(), 70 * KIB));
    });
}

#[test]
fn a_trim_can_be_interrupted() {
    in_child(|| {
        use_a_heap_with_blocks_for_the_handler();
        drop(many(heap(), 10, SIZE));
        interrupt_everywhere(|| heap().trim(), replace_blocks, |()| settle(Vec::new()));
    });
}

#[test]
fn the_last_handle_can_be_interrupted_by_the_last_free() {
    in_child(|| {
        let child = Heap::builder().within(heap()).build().unwrap();
        HANDLERS_BLOCKS.lock().unwrap()[0] = Some(Block::new(&child, SIZE));
        interrupt_everywhere(|| drop(child), replace_blocks, |()| settle(Vec::new()));
    });
}

#[test]
fn a_pool_can_be_interrupted_by_a_handler_that_reorders_it() {
    static POOL: OnceLock<Pool<u8>> = OnceLock::new();
    static KEPT: Mutex<Option<Pooled<u8>>> = Mutex::new(None);

    /// Leaves the top slot on top, with another slot behind it.
    fn reorder() {
        let [top, second] = [1, 2].map(|value| POOL.get().unwrap().alloc(value).unwrap());
        *KEPT.lock().unwrap() = Some(second);
        drop(top);
    }

    in_child(|| {
        let pool = POOL.get_or_init(|| Pool::new_in(heap(), 4, 0).unwrap());
        interrupt_everywhere(
            || drop(pool.alloc(0)),
            reorder,
            |()| {
                let kept = KEPT.lock().unwrap().take();
                let rest: Vec<_> = (0..5).flat_map(|_| pool.alloc(3)).collect();
                assert_eq!(rest.len() + kept.iter().count(), 4);
                assert!(kept.is_none_or(|value| *value == 2));
            },
        );
    });
}
