//! A handler that takes or frees a sample, at each step of code that does the same or reads them.

use std::ptr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use tenure::{Queue, realtime};

use crate::stepper::interrupt_everywhere;
use crate::support::in_child;
use crate::*;

static HEAP: LazyLock<Heap> = LazyLock::new(|| exact().build().unwrap());
static KEPT: AtomicPtr<u8> = AtomicPtr::new(ptr::null_mut());

/// The debug form has the total, without the cost of naming the stacks.
fn has_bytes(profile: &tenure::Profile, bytes: usize) -> bool {
    format!("{profile:?}").ends_with(&format!("bytes: {bytes} }}"))
}

fn pair() {
    free(first_site(&HEAP, 64));
}

fn keep_one() {
    KEPT.store(second_site(&HEAP, 64).as_raw(), Relaxed);
}

fn assert_only_the_kept_block_is_a_sample(_: ()) {
    let kept = KEPT.load(Relaxed);
    assert!(has_bytes(
        &HEAP.profile(),
        if kept.is_null() { 0 } else { 64 }
    ));
    free(Ptr::new(kept));
    assert!(has_bytes(&HEAP.profile(), 0));
}

#[test]
fn a_sample_that_interrupts_a_walk_is_kept_until_its_free() {
    in_child(|| {
        pair();
        interrupt_everywhere(pair, keep_one, assert_only_the_kept_block_is_a_sample);
    });
}

/// A real-time scope leaves the walk out, so the interruptions lie closer together.
#[test]
fn two_samples_in_one_slice_are_both_counted_in_its_tag() {
    in_child(|| {
        pair();
        realtime::scope(&Queue::new(), || {
            interrupt_everywhere(pair, keep_one, assert_only_the_kept_block_is_a_sample);
        });
    });
}

#[test]
fn a_report_drops_a_record_that_another_heap_reuses_meanwhile() {
    static OTHER: LazyLock<Heap> = LazyLock::new(|| exact().build().unwrap());
    in_child(|| {
        free(first_site(&OTHER, 1024));
        keep_one();
        let reuse = || {
            free(Ptr::new(KEPT.load(Relaxed)));
            first_site(&OTHER, 1024);
        };
        let check = |profile| {
            assert!(
                has_bytes(&profile, 64) || has_bytes(&profile, 0),
                "{profile:?}"
            )
        };
        interrupt_everywhere(|| HEAP.profile(), reuse, check);
    });
}
