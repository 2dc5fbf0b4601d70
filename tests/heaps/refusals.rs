//! Heaps that cannot be built, and what the error says.

use tenure::{AllocCause, Growth, Heap, HeapBuilder, HeapError, Location};

use crate::blocks::*;

/// Checks that the message has each of the words.
#[track_caller]
fn refusal(builder: HeapBuilder, words: &[&str]) -> HeapError {
    let error = builder.build().unwrap_err();
    assert!(
        words.iter().all(|word| error.to_string().contains(word)),
        "{error}"
    );
    error
}

#[test]
fn contradictory_attributes_are_both_named() {
    let (new, parent) = (Heap::builder, Heap::new().unwrap());
    let cases = [
        (new().growth(Growth::Fixed), ["Fixed", "initial"]),
        (new().initial(2 * MIB).limit(MIB), ["initial", "limit"]),
        (new().initial(1000).limit(1000), ["initial", "limit"]),
        (
            new().soft_limit(2 * MIB).limit(MIB),
            ["soft_limit", " limit"],
        ),
        (
            new().area(dirty_area(MIB)).within(&parent),
            ["area", "within"],
        ),
        (
            new().area(dirty_area(MIB)).initial(2 * MIB),
            ["area", "initial"],
        ),
        (
            new().area(dirty_area(MIB)).limit(MIB / 2),
            ["area", "limit"],
        ),
        (
            new()
                .area(dirty_area(17 * MIB))
                .location(Location::Below16M),
            ["area", "location"],
        ),
        (
            new().within(&parent).location(Location::Below2G),
            ["within", "location"],
        ),
    ];
    for (builder, words) in cases {
        assert!(matches!(refusal(builder, &words), HeapError::Conflict(_)));
    }
    // SAFETY: the heap has no blocks. Success shows that no refusal kept a handle.
    unsafe { parent.destroy() }.unwrap();
}

#[test]
fn an_unusable_attribute_is_named() {
    let new = Heap::builder;
    let cases = [
        (new().initial(0), ["initial", "zero"]),
        (new().growth(Growth::By(0)), ["growth", "zero"]),
        (new().name(""), ["name", "empty"]),
        (new().name(&"n".repeat(129)), ["name", "128"]),
        (new().name(&"é".repeat(65)), ["name", "128"]),
    ];
    for (builder, words) in cases {
        assert!(matches!(refusal(builder, &words), HeapError::Invalid(_)));
    }
    let longest = "é".repeat(64);
    assert_eq!(
        new().name(&longest).build().unwrap().name(),
        Some(&*longest)
    );
}

#[test]
fn a_duplicate_name_leaves_the_first_heap_alone() {
    let first = Heap::builder().name("taken").build().unwrap();
    for name in ["taken", "standard", "library"] {
        assert_eq!(
            refusal(Heap::builder().name(name), &["name"]),
            HeapError::DuplicateName
        );
    }
    assert_eq!(Heap::named("taken"), Some(first.clone()));
    assert_eq!(Heap::named("standard").as_ref(), Some(Heap::standard()));
}

#[test]
fn an_area_needs_one_whole_slice() {
    for size in [0, 1, SLICE - 1, SLICE] {
        assert_eq!(
            refusal(Heap::builder().area(dirty_area(size)), &["area", "small"]),
            HeapError::AreaTooSmall
        );
    }
    let smallest = Heap::builder()
        .area(dirty_area(2 * SLICE))
        .growth(Growth::Fixed);
    assert_eq!(fill(&smallest.build().unwrap(), 1024).0.len(), 16);
}

#[test]
fn initial_memory_that_cannot_be_had_leaves_nothing_taken() {
    let parent = Heap::builder().limit(MIB).build().unwrap();
    let named = || Heap::builder().name("never built");
    let cases = [
        (named().initial(usize::MAX), AllocCause::TooLarge),
        (named().initial(2 * MIB).within(&parent), AllocCause::Limit),
        (
            named().initial(17 * MIB).location(Location::Below16M),
            AllocCause::OutOfMemory,
        ),
    ];
    for (builder, cause) in cases {
        assert_eq!(
            refusal(builder, &["initial"]),
            HeapError::Alloc(cause.into())
        );
    }
    assert_eq!(parent.stats().held_bytes, 0);
    named().build().unwrap();
}

#[test]
fn a_step_too_large_to_take_does_not_stop_a_heap() {
    for retain in [false, true] {
        let builder = Heap::builder()
            .growth(Growth::By(usize::MAX))
            .limit(MIB)
            .retain(retain);
        assert!(fill(&builder.build().unwrap(), 1024).0.len() >= 900);
    }
}

#[test]
fn heaps_nest_thirty_two_deep() {
    let mut heap = Heap::new().unwrap();
    for _ in 1..32 {
        heap = Heap::builder().within(&heap).build().unwrap();
    }
    Block::new(&heap, 8);
    refusal(Heap::builder().within(&heap), &["within", "32"]);
}

#[test]
fn a_location_must_hold_for_the_heap_outside() {
    let at = |location| Heap::builder().location(location);
    let [anywhere, low] =
        [Location::Anywhere, Location::Below16M].map(|place| at(place).build().unwrap());
    refusal(
        at(Location::Above2G).within(&anywhere),
        &["location", "within"],
    );
    refusal(
        at(Location::Below2G).within(&anywhere),
        &["location", "within"],
    );
    at(Location::Below2G).within(&low).build().unwrap();
}
