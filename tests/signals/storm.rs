//! Two nesting signals at 10 kHz and more on each of three threads.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::time::Duration;
use std::{ptr, thread};

use tenure::{Checks, Growth, Heap, HeapBuilder, Pool, Ptr};

use crate::blocks::*;
use crate::handlers::{Timer, install};
use crate::process::{errno, mapped_bytes, set_errno, set_limit};
use crate::support::in_child;

const ROOM: usize = 4096 * MIB;

static HEAP: OnceLock<Heap> = OnceLock::new();
static POOL: OnceLock<Pool<usize>> = OnceLock::new();
/// Each entry is null or a `Block` that was moved into a block of its own.
static SHELF: [AtomicPtr<Block>; 127] = [const { AtomicPtr::new(ptr::null_mut()) }; 127];

static TURNS: AtomicUsize = AtomicUsize::new(0);
static HANDLED: AtomicUsize = AtomicUsize::new(0);
static NESTED: AtomicUsize = AtomicUsize::new(0);

thread_local!(static DEPTH: Cell<u32> = const { Cell::new(0) });

fn is_over() -> bool {
    HANDLED.load(Relaxed) >= 10_000 && NESTED.load(Relaxed) >= 200
}

fn shelve(place: &AtomicPtr<Block>, block: *mut Block) {
    // ORDERING: AcqRel pairs with itself, and hands the blocks from thread to thread.
    let old = place.swap(block, AcqRel);
    if !old.is_null() {
        // SAFETY: the swap made the entry ours.
        unsafe {
            drop(old.read());
            tenure::free(Ptr::new(old));
        }
    }
}

/// Allocates, and frees what some thread or handler left earlier.
fn trade() {
    let (heap, turn) = (HEAP.get().unwrap(), TURNS.fetch_add(1, Relaxed));
    let pooled = POOL.get().unwrap().alloc(turn).unwrap();
    let mut block = Block::new(heap, [24, 24, 24, 100, 700, 3000][turn % 6]);
    match turn % 101 {
        0 => block.resize(bytes(70 * KIB)).unwrap(),
        // A system call fails and sets `errno`, even under an emulator, which ignores the limit.
        1 => drop(heap.alloc(bytes(1 << 43)).unwrap_err()),
        _ => {}
    }
    let holder = heap
        .alloc(std::alloc::Layout::new::<Block>())
        .unwrap()
        .cast::<Block>();
    // SAFETY: the block is new, and fits a `Block`.
    unsafe { holder.write(block) };
    shelve(&SHELF[turn % SHELF.len()], holder.as_raw());
    assert_eq!(*pooled, turn);
}

extern "C" fn on_signal(_: c_int) {
    if is_over() {
        return;
    }
    let outer = DEPTH.replace(DEPTH.get() + 1);
    let before = errno();
    trade();
    assert_eq!(errno(), before);
    DEPTH.set(outer);
    HANDLED.fetch_add(1, Relaxed);
    NESTED.fetch_add(usize::from(outer > 0), Relaxed);
}

fn weather_a_storm(builder: HeapBuilder, between_trades: fn(&Heap)) {
    let heap = HEAP.get_or_init(|| builder.build().unwrap());
    POOL.get_or_init(|| Pool::new_in(Heap::standard(), 1, 1).unwrap());
    set_limit(libc::RLIMIT_AS as _, mapped_bytes() + ROOM);
    install(libc::SIGUSR1, on_signal);
    install(libc::SIGUSR2, on_signal);
    let work = || {
        let _timers = [(100, libc::SIGUSR1), (83, libc::SIGUSR2)]
            .map(|(micros, signal)| Timer::every(Duration::from_micros(micros), signal));
        while !is_over() {
            set_errno(libc::EDOM);
            (0..20).for_each(|_| trade());
            between_trades(heap);
            assert_eq!(errno(), libc::EDOM);
        }
    };
    thread::scope(|scope| drop([(); 3].map(|()| scope.spawn(work))));
    SHELF
        .iter()
        .for_each(|place| shelve(place, ptr::null_mut()));
    assert_empty_and_valid(heap);
}

#[test]
fn a_heap_survives_nesting_handlers() {
    in_child(|| weather_a_storm(Heap::builder(), |_| ()));
}

#[test]
fn an_unchecked_heap_survives_nesting_handlers_and_trims() {
    in_child(|| weather_a_storm(Heap::builder().checks(Checks::Off), Heap::trim));
}

#[test]
fn a_fully_checked_heap_survives_nesting_handlers() {
    in_child(|| weather_a_storm(Heap::builder().checks(Checks::Full), |_| ()));
}

#[test]
fn a_fixed_heap_survives_nesting_handlers() {
    let fixed = Heap::builder()
        .for_signals(true)
        .initial(16 * MIB)
        .growth(Growth::Fixed);
    in_child(|| weather_a_storm(fixed, |_| ()));
}
