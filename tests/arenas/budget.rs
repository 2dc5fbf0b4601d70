//! Arenas in a heap's limit and in the report.

use tenure::{AllocCause, Arena, Heap};

use crate::support::in_child;
use crate::{arena_in_own_heap, bytes};

#[test]
fn an_arena_fills_its_heaps_limit_and_then_fails_cleanly() {
    let heap = Heap::builder().limit(1 << 20).build().unwrap();
    let mut arena = Arena::new_in(&heap);
    for _ in 0..2 {
        let filled = (0..)
            .take_while(|_| arena.try_alloc([7_u8; 1000]).is_ok())
            .count();
        assert!((950..1049).contains(&filled), "{filled}");
        assert_eq!(
            arena.try_alloc([7_u8; 1000]).unwrap_err().cause(),
            AllocCause::Limit
        );
        assert_eq!(
            arena
                .eval(|| tenure::alloc(bytes(20_000)))
                .unwrap_err()
                .cause(),
            AllocCause::Limit
        );
        assert_eq!(heap.alloc(bytes(1)).unwrap_err().cause(), AllocCause::Limit);
        arena.reset();
    }
    drop(arena);
    assert_eq!(heap.stats().held_bytes, 0);
}

#[test]
fn an_arena_in_a_full_heap_works_once_there_is_room() {
    let heap = Heap::builder().limit(0).build().unwrap();
    assert_eq!(
        Arena::with_capacity_in(1, 1, &heap).unwrap_err().cause(),
        AllocCause::Limit
    );
    let arena = Arena::new_in(&heap);
    assert_eq!(arena.try_alloc(1).unwrap_err().cause(), AllocCause::Limit);
    assert_eq!(arena.stats().pages, 0);
    heap.set_limit(None);
    arena.eval(|| _ = arena.alloc(String::from("room")));
    assert_eq!((arena.stats().pages, arena.stats().live_objects), (1, 1));
}

#[test]
fn a_new_arena_counts_against_the_entered_heap_and_keeps_it_from_being_destroyed() {
    let heap = Heap::new().unwrap();
    let arena = heap.enter(Arena::new);
    assert_eq!(heap.stats().held_bytes, 16 << 10);
    // SAFETY: the heap has no block.
    let heap = unsafe { heap.destroy() }.unwrap_err();
    drop(arena);
    // SAFETY: as above.
    unsafe { heap.destroy() }.unwrap();
}

#[test]
fn an_arena_is_in_the_report_until_its_last_block_goes() {
    in_child(|| {
        let rows = || {
            let usage = tenure::usage();
            let arenas = usage.heaps.iter().filter(|row| row.is_arena);
            arenas
                .map(|row| (row.stats.live_blocks, row.stats.held_bytes))
                .collect::<Vec<_>>()
        };
        let arena = Arena::new();
        let kept = arena.eval(|| std::hint::black_box(Box::new(1)));
        assert_eq!(rows(), [(1, 16 << 10)]);
        drop(arena);
        assert_eq!(rows(), [(1, 16 << 10)]);
        drop(kept);
        assert_eq!(rows(), []);
    });
}

#[test]
fn a_small_arena_takes_one_slice() {
    let (arena, heap) = arena_in_own_heap();
    arena.alloc(1_u8);
    assert_eq!(heap.stats().held_bytes, 16 << 10);
}

#[test]
fn a_block_that_grows_in_place_is_counted_at_its_new_size() {
    in_child(|| {
        let live_bytes = || {
            let mut rows = tenure::usage().heaps.into_iter();
            rows.find(|row| row.is_arena).unwrap().stats.live_bytes
        };
        let arena = Arena::with_capacity(0, 1 << 16).unwrap();
        let grown = arena.eval(|| {
            let mut bytes = std::hint::black_box(vec![1_u8; 1000]);
            bytes.reserve_exact(4000);
            bytes
        });
        assert!((5000..5016).contains(&live_bytes()), "{}", live_bytes());
        drop(grown);
        assert_eq!(live_bytes(), 0);
    });
}
