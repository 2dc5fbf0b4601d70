//! A heap as the allocator of a collection.

use std::alloc::Layout;
use std::thread;

use allocator_api2::alloc::Allocator;
use allocator_api2::{boxed::Box, vec::Vec};
use hashbrown::HashMap;
use tenure::{Heap, Ptr};

use crate::blocks::*;

#[test]
fn a_vector_grows_and_shrinks_in_its_heap() {
    let heap = Heap::new().unwrap();
    let mut numbers = Vec::new_in(&heap);
    (0..100_000_u64).for_each(|number| numbers.push(number));
    assert!(heap.contains(Ptr::new(numbers.as_mut_ptr())));
    numbers.truncate(10);
    numbers.shrink_to_fit();
    assert!(numbers.iter().copied().eq(0..10));
    assert!(heap.stats().live_bytes < 1000);

    numbers.clear();
    numbers.shrink_to_fit();
    drop(numbers);
    assert_empty_and_valid(&heap);
}

#[test]
fn a_box_keeps_its_alignment_and_its_heap() {
    #[repr(align(4096))]
    struct Aligned(u8);

    let mut boxed = Box::new_in(Aligned(7), Heap::new().unwrap());
    let address = Ptr::new(&raw mut *boxed);
    assert_eq!(address.addr() % 4096, 0);
    assert!(Box::allocator(&boxed).contains(address));
    assert_eq!(thread::spawn(move || boxed.0).join().unwrap(), 7);
}

#[test]
fn zero_sized_values_leave_no_block() {
    let heap = Heap::new().unwrap();
    drop(Box::new_in((), &heap));
    drop(Vec::<u8, _>::new_in(&heap).into_boxed_slice());
    drop(Vec::<(), _>::with_capacity_in(100, &heap));
    let empty = heap.allocate(bytes(0)).unwrap();
    // SAFETY: each call gets the block that the one before gave, with its layout.
    unsafe {
        let grown = heap.grow(empty.cast(), bytes(0), bytes(100)).unwrap();
        let shrunk = heap.shrink(grown.cast(), bytes(100), bytes(0)).unwrap();
        heap.deallocate(shrunk.cast(), bytes(0));
    }
    assert_empty_and_valid(&heap);
}

#[test]
fn a_hash_map_lives_in_its_heap() {
    let heap = Heap::new().unwrap();
    let mut squares = HashMap::new_in(heap.clone());
    squares.extend((0..10_000_u64).map(|number| (number, number * number)));
    assert!(heap.stats().live_bytes >= 10_000 * 16);
    assert_eq!(thread::spawn(move || squares[&99]).join().unwrap(), 9801);
    assert_empty_and_valid(&heap);
}

#[test]
fn a_limit_fails_a_reservation_and_keeps_the_contents() {
    let heap = Heap::builder().limit(MIB).build().unwrap();
    let (mut list, mut map) = (Vec::new_in(&heap), HashMap::new_in(&heap));
    list.push(1_u64);
    map.insert(1_u64, 2_u64);
    assert!(list.try_reserve(MIB).is_err() && map.try_reserve(MIB).is_err());
    assert_eq!((list[0], map[&1]), (1, 2));
}

#[test]
fn grow_zeroed_clears_the_new_part() {
    let heap = Heap::new().unwrap();
    for (old, new) in [(100, 110), (100, 5000), (70 * KIB, MIB)] {
        drop([Block::new(&heap, new), Block::new(&heap, old + 10)]);
        let [old, new] = [old, new].map(|size| Layout::from_size_align(size, 8).unwrap());
        let block = heap.allocate(old).unwrap().cast::<u8>();
        // SAFETY: the block is live, and each call gets its current layout.
        unsafe {
            block.write_bytes(9, old.size());
            let grown = heap.grow_zeroed(block, old, new).unwrap();
            let (head, tail) = grown.as_ref().split_at(old.size());
            assert!(is_all(head, 9) && is_all(tail, 0));
            heap.deallocate(grown.cast(), new);
        }
    }
}
