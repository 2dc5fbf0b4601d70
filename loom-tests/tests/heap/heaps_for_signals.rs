//! The chain of heaps that signal scopes choose from. Each model ends with a search, which mends
//! what its races have left stale.

use tenure::__private::rig::{heap_for_signals, offered};

use crate::*;

#[test]
fn an_older_heap_is_found_while_two_newer_ones_go() {
    check(2, || {
        let [oldest, middle, newest] = [(); 3].map(|()| offered());
        let other = spawn(move || drop(middle));
        drop(newest);
        assert!(heap_for_signals().is_some());
        other.join().unwrap();
        assert!(heap_for_signals() == Some(oldest));
        assert!(heap_for_signals().is_none());
    });
}

#[test]
fn a_search_never_misses_a_heap_that_stays_while_another_is_replaced() {
    static FOUND_THE_OLDEST: Outcomes = Outcomes::new();
    check(2, || {
        let [oldest, newest] = [(); 2].map(|()| offered());
        let other = spawn(move || {
            drop(newest);
            offered()
        });
        FOUND_THE_OLDEST.note(heap_for_signals().unwrap() == oldest);
        let replacement = other.join().unwrap();
        assert!(heap_for_signals() == Some(replacement));
        assert!(heap_for_signals() == Some(oldest));
        assert!(heap_for_signals().is_none());
    });
    FOUND_THE_OLDEST.assert_both("the search fell between the two newer heaps");
}

#[test]
fn two_heaps_that_are_built_at_once_are_both_found() {
    check(2, || {
        let other = spawn(offered);
        let mut heaps = vec![offered(), other.join().unwrap()];
        while let Some(found) = heap_for_signals() {
            heaps.retain(|heap| *heap != found);
        }
        assert!(heaps.is_empty());
    });
}
