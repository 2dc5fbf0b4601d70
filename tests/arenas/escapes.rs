//! Blocks that outlive their frame.

use std::collections::VecDeque;
use std::hint::black_box;
use std::sync::mpsc;
use std::thread;

use tenure::{Finalizable, ForeignPtr};

use crate::arena_in_own_heap;
use crate::support::within;

#[test]
fn an_escaped_string_survives_reset_reuse_and_the_arena() {
    let (mut arena, heap) = arena_in_own_heap();
    let kept = arena.eval(|| "kept ".repeat(20));
    arena.reset();
    assert_eq!((arena.stats().escaped_pages, arena.stats().pages), (1, 1));
    for _ in 0..10 {
        arena.eval(|| drop(black_box(vec![0xFF_u8; 12_000])));
        arena.alloc([0xFF_u8; 12_000]);
        arena.reset();
    }
    drop(arena);
    assert_eq!(kept, "kept ".repeat(20));
    assert_eq!(heap.stats().held_bytes, 16 << 10);
    thread::spawn(|| drop(kept)).join().unwrap();
    assert_eq!(heap.stats().held_bytes, 0);
}

#[test]
fn an_escaped_block_freed_in_a_later_eval_gives_its_page_back() {
    let (mut arena, _heap) = arena_in_own_heap();
    let kept = arena.eval(|| [Box::new(1), Box::new(2)]);
    arena.reset();
    let [first, second] = black_box(kept);
    arena.eval(|| drop(first));
    assert_eq!((arena.stats().escaped_pages, *second), (1, 2));
    arena.eval(|| drop(second));
    assert_eq!(arena.stats().escaped_pages, 0);
}

#[test]
fn an_escaped_handle_stays_open_and_takes_finalizers() {
    let (log, closed) = mpsc::channel();
    let (mut arena, heap) = arena_in_own_heap();
    let handle = arena.eval(|| ForeignPtr::new(7));
    arena.reset();
    drop(arena);
    handle.add_finalizer(move || log.send(()).unwrap()).unwrap();
    assert_eq!((*handle.get().unwrap(), closed.try_iter().count()), (7, 0));
    drop(handle);
    assert_eq!((closed.try_iter().count(), heap.stats().held_bytes), (1, 0));
}

#[test]
fn a_block_that_an_arenas_value_owns_does_not_escape() {
    let (mut arena, _heap) = arena_in_own_heap();
    arena.eval(|| _ = arena.alloc(vec![1_u8; 100]));
    arena.reset();
    assert_eq!(arena.stats().escaped_pages, 0);
}

#[test]
fn steady_escapes_use_bounded_memory() {
    let (mut arena, heap) = arena_in_own_heap();
    let mut recent = VecDeque::with_capacity(5);
    for frame in 0..3000 {
        recent.push_back(arena.eval(|| format!("frame {frame}")));
        arena.reset();
        if recent.len() > 4 {
            assert_eq!(recent.pop_front().unwrap(), format!("frame {}", frame - 4));
        }
    }
    assert_eq!(arena.stats().escaped_pages, 4);
    assert!(heap.stats().peak_held_bytes <= 6 * (16 << 10));
}

#[test]
fn steady_escapes_that_no_page_can_hold_use_bounded_memory() {
    let (mut arena, heap) = arena_in_own_heap();
    let mut frames = |count| {
        for _ in 0..count {
            let escaped = arena.eval(|| {
                // This fills a page of its own, so the small block needs another.
                let big = Vec::<u8>::with_capacity((2 << 20) - 100);
                drop(black_box(Vec::<u8>::with_capacity(20_000)));
                big
            });
            arena.reset();
            drop(black_box(escaped));
        }
        heap.stats().held_bytes
    };
    let early = frames(5);
    assert_eq!(frames(50), early);
}

#[test]
fn frees_on_another_thread_race_with_resets() {
    within(|| {
        let (mut arena, heap) = arena_in_own_heap();
        let (send, receive) = mpsc::sync_channel::<(u8, Vec<u8>)>(4);
        let consumer = thread::spawn(move || {
            receive
                .iter()
                .for_each(|(fill, block)| assert!(block.iter().all(|&byte| byte == fill)));
        });
        for fill in (0..=u8::MAX).cycle().take(10_000) {
            let block = arena.eval(|| vec![fill; 40]);
            send.send((fill, block)).unwrap();
            arena.reset();
        }
        drop((send, arena));
        consumer.join().unwrap();
        assert_eq!(heap.stats().held_bytes, 0);
    });
}
