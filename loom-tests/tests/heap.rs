//! The heap's own protocols, with `--cfg tenure_loom_heap`.
//!
//! Beside what each model asserts, loom checks every use of a lane, a block and a heap's record
//! for races, and `check` fails an execution that leaks a record or a slice, or gives one back
//! twice. The first thread runs no exit hook until its model returns, so while it joins the
//! others it is a thread that sleeps.

#![cfg(all(loom, tenure_loom_heap))]

use std::alloc::Layout;

use loom::thread::JoinHandle;
use loom_tests::Outcomes;
use tenure::__private::rig::{self, Census, census, check, spawn};
use tenure::{Arena, Fault, ForeignPtr, Growth, Heap, Ptr, Reclaim};

/// A refill carves four of these, so the fifth drains the inbox.
const SMALL: usize = 1024;
/// A page has one of these, and a bin two.
const MEDIUM: usize = 32 << 10;
const LARGE: usize = 80 << 10;
/// One of these in an inbox makes its thread count as asleep.
const BULKY: usize = 256 << 10;

/// A live block, which its user writes to first and last.
struct Block(Ptr<u8>);

impl Block {
    fn new(heap: &Heap, size: usize) -> Self {
        Self::written(heap.alloc(layout(size)).unwrap())
    }

    fn from_default_heap() -> Self {
        Self::written(tenure::alloc(layout(SMALL)).unwrap())
    }

    fn written(block: Ptr<u8>) -> Self {
        rig::write(block);
        Self(block)
    }

    fn give_up(self) -> Ptr<u8> {
        rig::write(self.0);
        self.0
    }

    fn free(self) {
        // SAFETY: the block is live, and this consumes it.
        unsafe { tenure::free(self.give_up()) };
    }

    fn resize(self, size: usize) -> Self {
        // SAFETY: the block is live, and this consumes it.
        Self::written(unsafe { tenure::realloc(self.give_up(), layout(size)) }.unwrap())
    }
}

fn layout(size: usize) -> Layout {
    Layout::from_size_align(size, 16).unwrap()
}

fn new_heap() -> Heap {
    Heap::new().unwrap()
}

fn blocks<const N: usize>(heap: &Heap, size: usize) -> [Block; N] {
    [(); N].map(|()| Block::new(heap, size))
}

/// Blocks whose lane is idle, for their thread has exited.
fn blocks_of_an_idle_lane<const N: usize>(heap: &Heap) -> [Block; N] {
    let heap = heap.clone();
    spawn(move || blocks(&heap, SMALL)).join().unwrap()
}

fn spawn_with<T: 'static>(heap: &Heap, body: impl FnOnce(&Heap) -> T + 'static) -> JoinHandle<T> {
    let heap = heap.clone();
    spawn(move || body(&heap))
}

fn join_all(threads: [JoinHandle<()>; 2]) {
    for thread in threads {
        thread.join().unwrap();
    }
}

fn free_all(blocks: impl IntoIterator<Item = Block>) {
    blocks.into_iter().for_each(Block::free);
}

fn destroy(heap: Heap) -> Result<(), Heap> {
    // SAFETY: no model uses a block of a heap that it has destroyed.
    unsafe { heap.destroy() }
}

#[track_caller]
fn assert_live(heap: &Heap, blocks: usize) {
    assert_eq!(heap.stats().live_blocks, blocks);
    heap.validate().unwrap();
}

#[track_caller]
fn assert_every_heap_has_ended() {
    assert_eq!(census(), Census::default());
}

mod remote_frees {
    use super::*;

    #[test]
    fn meet_an_owner_that_refills() {
        static REUSED: Outcomes = Outcomes::new();
        check(2, || {
            let heap = new_heap();
            let [first, second, third, fourth] = blocks(&heap, SMALL);
            let freed = [first.0, second.0];
            let freer = spawn(move || free_all([first, second]));
            let fifth = Block::new(&heap, SMALL);
            REUSED.note(freed.contains(&fifth.0));
            freer.join().unwrap();
            assert_live(&heap, 3);
            free_all([third, fourth, fifth]);
        });
        REUSED.assert_both("the owner reused a block that was freed remotely");
    }

    #[test]
    fn from_two_threads_meet_an_owner_that_drains() {
        check(2, || {
            let heap = new_heap();
            let [first, second, kept] = blocks(&heap, SMALL);
            let freers = [first, second].map(|block| spawn(move || block.free()));
            let large = Block::new(&heap, LARGE);
            join_all(freers);
            assert_live(&heap, 2);
            free_all([kept, large]);
        });
    }

    #[test]
    fn share_an_idle_lane() {
        check(2, || {
            let heap = new_heap();
            let [first, second] = blocks_of_an_idle_lane(&heap);
            let freer = spawn(move || first.free());
            second.free();
            freer.join().unwrap();
            assert_eq!(heap.stats().held_bytes, 0);
        });
    }

    #[test]
    fn take_the_lane_when_its_backlog_grows() {
        check(2, || {
            let heap = new_heap();
            let (bulky, small) = (Block::new(&heap, BULKY), Block::new(&heap, SMALL));
            let freer = spawn(move || bulky.free());
            small.free();
            freer.join().unwrap();
            assert!(heap.stats().held_bytes < BULKY);
        });
    }

    #[test]
    fn leave_lists_that_validate_can_follow() {
        check(2, || {
            let heap = new_heap();
            let [freed, kept] = blocks(&heap, SMALL);
            let freer = spawn(move || freed.free());
            // With the lane idle again, the freer may have it, and a scope does not wait for that.
            if let Err(finding) = tenure::signal::scope(|| heap.validate()) {
                assert_eq!(finding.fault(), Fault::LanesInUse(1));
            }
            freer.join().unwrap();
            kept.free();
        });
    }
}

mod thread_exit {
    use super::*;

    #[test]
    fn strands_no_remote_free() {
        check(2, || {
            let heap = new_heap();
            let [remote, cached] = blocks(&heap, SMALL);
            cached.free();
            let freer = spawn(move || remote.free());
            rig::exit_thread();
            freer.join().unwrap();
            assert_eq!(heap.stats().held_bytes, 0);
        });
    }

    #[test]
    fn hands_the_lane_to_the_next_thread() {
        static INHERITED: Outcomes = Outcomes::new();
        check(2, || {
            let heap = new_heap();
            let old = Block::new(&heap, SMALL);
            let next = spawn_with(&heap, |heap| Block::new(heap, SMALL));
            rig::exit_thread();
            let new = next.join().unwrap();
            INHERITED.note(census().lanes == 1);
            assert_live(&heap, 2);
            free_all([old, new]);
        });
        INHERITED.assert_both("the second thread got the first one's lane");
    }

    #[test]
    fn and_a_taker_do_not_both_get_the_lane() {
        check(2, || {
            let heap = new_heap();
            Block::new(&heap, SMALL).free();
            let taker = spawn_with(&heap, Heap::trim);
            rig::exit_thread();
            taker.join().unwrap();
            assert_eq!(heap.stats().held_bytes, 0);
        });
    }
}

mod taking_a_lane {
    use super::*;

    #[test]
    fn meets_the_owner_allocating() {
        check(2, || {
            let heap = new_heap();
            let first = Block::new(&heap, SMALL);
            let taker = spawn_with(&heap, Heap::trim);
            let [second, third] = blocks(&heap, SMALL);
            taker.join().unwrap();
            assert_live(&heap, 3);
            free_all([first, second, third]);
        });
    }

    #[test]
    fn meets_the_owner_freeing() {
        check(2, || {
            let heap = new_heap();
            let [first, second, overflowing] = blocks(&heap, MEDIUM);
            first.free();
            let taker = spawn_with(&heap, Heap::trim);
            free_all([second, overflowing]);
            taker.join().unwrap();
            assert_live(&heap, 0);
        });
    }

    #[test]
    fn meets_the_owner_binding_it() {
        check(2, || {
            let heap = new_heap();
            let [old] = blocks_of_an_idle_lane(&heap);
            let taker = spawn_with(&heap, Heap::trim);
            let new = Block::new(&heap, SMALL);
            taker.join().unwrap();
            assert_live(&heap, 2);
            free_all([old, new]);
        });
    }

    #[test]
    fn meets_the_owner_moving_on_to_another_lane() {
        check(2, || {
            let (heap, other) = (new_heap(), new_heap());
            let [elsewhere] = blocks_of_an_idle_lane(&other);
            let first = Block::new(&heap, SMALL);
            let taker = spawn_with(&heap, Heap::trim);
            let second = Block::new(&heap, SMALL);
            elsewhere.free();
            taker.join().unwrap();
            free_all([first, second]);
        });
    }

    #[test]
    fn meets_a_second_taker_and_a_new_binding() {
        check(1, || {
            let heap = new_heap();
            let first = Block::new(&heap, SMALL);
            let takers = [(); 2].map(|()| spawn_with(&heap, Heap::trim));
            let second = Block::new(&heap, SMALL);
            join_all(takers);
            free_all([first, second]);
        });
    }
}

mod the_last_handle {
    use super::*;

    #[test]
    fn and_the_owners_last_free_end_the_heap_once() {
        for size in [SMALL, LARGE] {
            check(2, move || {
                let heap = new_heap();
                let block = Block::new(&heap, size);
                let dropper = spawn(move || drop(heap));
                block.free();
                dropper.join().unwrap();
                assert_every_heap_has_ended();
            });
        }
    }

    #[test]
    fn and_a_remote_last_free_end_the_heap_once() {
        check(2, || {
            let heap = new_heap();
            let block = Block::new(&heap, SMALL);
            let freer = spawn(move || block.free());
            drop(heap);
            freer.join().unwrap();
            assert_every_heap_has_ended();
        });
    }

    #[test]
    fn ends_the_heap_while_its_owner_sleeps() {
        check(2, || {
            let heap = new_heap();
            let block = Block::new(&heap, SMALL);
            let threads = [spawn(move || block.free()), spawn(move || drop(heap))];
            join_all(threads);
            assert_every_heap_has_ended();
        });
    }

    #[test]
    fn sees_the_lane_that_another_handle_bound() {
        check(2, || {
            let heap = new_heap();
            let other = spawn_with(&heap, |_| {});
            Block::new(&heap, SMALL).free();
            drop(heap);
            other.join().unwrap();
            assert_every_heap_has_ended();
        });
    }

    #[test]
    fn meets_a_realloc_that_adds_a_lane() {
        check(2, || {
            let heap = new_heap();
            let block = Block::new(&heap, SMALL);
            let resizer = spawn(move || block.resize(LARGE).free());
            drop(heap);
            resizer.join().unwrap();
            assert_every_heap_has_ended();
        });
    }

    #[test]
    fn meets_the_owner_reallocating() {
        check(2, || {
            let heap = new_heap();
            let (block, cached) = (Block::new(&heap, SMALL / 4), Block::new(&heap, SMALL));
            cached.free();
            let dropper = spawn(move || drop(heap));
            let moved = block.resize(SMALL);
            dropper.join().unwrap();
            spawn(move || moved.free()).join().unwrap();
            assert_every_heap_has_ended();
        });
    }

    /// The two heaps share a slot of the thread's table.
    #[test]
    fn meets_the_owner_calling_another_heap() {
        for succeeds in [true, false] {
            check(2, move || {
                let (heap, other) = (new_heap(), new_heap());
                other.fail_after(Some(succeeds.into()));
                Block::new(&heap, SMALL).free();
                let dropper = spawn(move || drop(heap));
                let block = other.alloc(layout(SMALL)).map(Block::written);
                dropper.join().unwrap();
                assert_eq!((census().heaps, block.is_ok()), (1, succeeds));
                free_all(block);
            });
        }
    }

    #[test]
    fn meets_a_report() {
        static REPORTED: Outcomes = Outcomes::new();
        check(2, || {
            // The report finds this record while it is being used again.
            drop(new_heap());
            let builder = spawn(|| Block::new(&new_heap(), LARGE).free());
            REPORTED.note(rig::reported_heaps() == 1);
            builder.join().unwrap();
            assert_every_heap_has_ended();
        });
        REPORTED.assert_both("the report showed the heap");
    }

    #[test]
    fn meets_a_search_by_name_and_the_records_next_heap() {
        static FOUND: Outcomes = Outcomes::new();
        check(2, || {
            let heap = new_heap();
            let find = rig::finder(&heap);
            let builder = spawn(move || {
                drop(heap);
                Heap::builder().limit(1).build().unwrap()
            });
            let limit = find().map(|heap| heap.limit());
            assert_eq!(limit.flatten(), None, "the search found the next heap");
            FOUND.note(limit.is_some());
            drop(builder.join().unwrap());
            assert_every_heap_has_ended();
        });
        FOUND.assert_both("the search found the heap");
    }
}

mod destroying {
    use super::*;

    #[test]
    fn waits_for_a_retired_blocks_reclaim() {
        check(2, || {
            let heap = Heap::builder().reclaim(Reclaim::Epoch).build().unwrap();
            let [retired, live] = blocks(&heap, SMALL);
            retired.free();
            let next = new_heap();
            let reclaimer = spawn_with(&next, |next| {
                rig::reclaim();
                // This gets the heap's slices, if they are back.
                Block::new(next, LARGE)
            });
            live.give_up();
            destroy(heap).unwrap();
            reclaimer.join().unwrap().free();
            drop(next);
            assert_every_heap_has_ended();
        });
    }

    #[test]
    fn meets_the_owners_exit() {
        check(2, || {
            let (heap, next) = (new_heap(), new_heap());
            let (live, freed) = (Block::new(&heap, LARGE), Block::new(&heap, LARGE));
            let destroyer = spawn(move || {
                freed.free();
                live.give_up();
                destroy(heap).unwrap();
            });
            rig::exit_thread();
            Block::new(&next, LARGE).free();
            destroyer.join().unwrap();
            assert_eq!((census().heaps, census().slices), (1, 0));
        });
    }

    #[test]
    fn is_refused_until_the_other_handle_is_gone() {
        static REFUSED: Outcomes = Outcomes::new();
        check(2, || {
            let heap = new_heap();
            let other = heap.clone();
            let destroyer = spawn(move || destroy(other).err());
            Block::new(&heap, SMALL).give_up();
            drop(heap);
            let refused = destroyer.join().unwrap();
            REFUSED.note(refused.is_some());
            refused.into_iter().for_each(|heap| destroy(heap).unwrap());
            assert_every_heap_has_ended();
        });
        REFUSED.assert_both("destroy was refused");
    }

    #[test]
    fn is_refused_until_the_last_object_is_gone() {
        for reclaim in [Reclaim::Immediate, Reclaim::Epoch] {
            let refused = &*Box::leak(Box::new(Outcomes::new()));
            check(2, move || {
                let heap = Heap::builder().reclaim(reclaim).build().unwrap();
                let object = ForeignPtr::new_in([0_u8; 900], &heap).unwrap();
                let destroyer = spawn(move || destroy(heap).err());
                drop(object);
                let heap = destroyer.join().unwrap();
                refused.note(heap.is_some());
                heap.into_iter().for_each(|heap| destroy(heap).unwrap());
                rig::reclaim();
                assert_every_heap_has_ended();
            });
            refused.assert_both("destroy was refused");
        }
    }
}

mod slices_and_records {
    use super::*;

    #[test]
    fn pass_from_heap_to_heap() {
        check(2, || {
            let use_a_heap = || Block::new(&new_heap(), LARGE).free();
            let other = spawn(use_a_heap);
            use_a_heap();
            other.join().unwrap();
            assert_every_heap_has_ended();
        });
    }

    #[test]
    fn left_from_a_growth_step_go_to_one_thread() {
        check(2, || {
            let growth = Growth::By(2 * LARGE);
            let heap = Heap::builder().growth(growth).build().unwrap();
            let other = spawn_with(&heap, |heap| Block::new(heap, LARGE));
            let ours = Block::new(&heap, LARGE);
            let theirs = other.join().unwrap();
            assert!(ours.0.addr().abs_diff(theirs.0.addr()) >= LARGE);
            free_all([ours, theirs]);
        });
    }
}

mod an_arenas_reset {
    use super::*;

    fn arena() -> Arena {
        Arena::new_in(&new_heap())
    }

    #[test]
    fn reuses_a_page_only_after_its_remote_free() {
        static REUSED: Outcomes = Outcomes::new();
        check(2, || {
            let mut arena = arena();
            let escaped = arena.eval(Block::from_default_heap);
            let address = escaped.0;
            let freer = spawn(move || escaped.free());
            arena.reset();
            let next = arena.eval(Block::from_default_heap);
            REUSED.note(next.0 == address);
            freer.join().unwrap();
            let stats = arena.stats();
            assert_eq!((stats.pages, stats.escaped_pages), (1, 0));
            next.free();
        });
        REUSED.assert_both("the next frame got the same address");
    }

    #[test]
    fn at_its_drop_leaves_the_page_to_the_last_free() {
        check(2, || {
            let arena = arena();
            let escaped = [(); 2].map(|()| arena.eval(Block::from_default_heap));
            let freers = escaped.map(|block| spawn(move || block.free()));
            drop(arena);
            join_all(freers);
            assert_every_heap_has_ended();
        });
    }
}
