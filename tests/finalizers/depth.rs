//! Teardown of any depth, on a small stack.

use std::thread;

use tenure::{Finalizable, Finalization, ForeignBuilder, ForeignPtr};

use crate::support::in_child;
use crate::witness::{Log, OnDrop};

const DEEP: usize = 50_000;

/// In a child, because running out of stack aborts.
fn on_a_small_stack(body: impl FnOnce() + Send + 'static) {
    in_child(|| {
        let small = thread::Builder::new().stack_size(256 << 10);
        small.spawn(body).unwrap().join().unwrap();
    });
}

/// The root and the leaf of a line of children, numbered from the root.
fn lineage(log: &Log<usize>) -> (ForeignPtr<usize>, ForeignPtr<usize>) {
    let root = log.object(0);
    let leaf = (1..DEEP).fold(root.clone(), |parent, number| {
        ForeignBuilder::new()
            .parent(&parent)
            .build(number, log.recorder())
            .unwrap()
    });
    (root, leaf)
}

#[test]
fn long_list_of_values_is_dropped() {
    struct Link(#[expect(dead_code, reason = "only dropped")] (OnDrop, Option<ForeignPtr<Link>>));

    on_a_small_stack(|| {
        let log = Log::new();
        let link = |next, number| Some(ForeignPtr::new(Link((log.on_drop(number), next))));
        drop((0..DEEP).fold(None, link));
        assert!(log.take().into_iter().eq((0..DEEP).rev()));
    });
}

#[test]
fn long_line_of_parents_is_released_from_the_leaf() {
    on_a_small_stack(|| {
        let log = Log::new();
        drop(lineage(&log));
        assert!(log.take().into_iter().eq((0..DEEP).rev()));
    });
}

#[test]
fn long_line_of_children_is_finalized_from_the_top() {
    on_a_small_stack(|| {
        let log = Log::new();
        let (root, _leaf) = lineage(&log);
        assert_eq!(root.finalize().unwrap(), Finalization::Done);
        assert!(log.take().into_iter().eq((0..DEEP).rev()));
    });
}

#[test]
fn long_chain_of_finalize_calls_ends() {
    on_a_small_stack(|| {
        let log = Log::new();
        let mut chain = vec![log.object(0)];
        for number in 1..DEEP {
            let (next, record) = (chain[number - 1].clone(), log.recorder());
            chain.push(ForeignPtr::with_finalizer(number, move |number| {
                record(number);
                next.finalize().map(drop)
            }));
        }
        assert_eq!(chain[DEEP - 1].finalize().unwrap(), Finalization::Done);
        assert!(log.take().into_iter().eq((0..DEEP).rev()));
    });
}

#[test]
fn wide_family_is_finalized_newest_first() {
    let log = Log::new();
    let parent = log.object(0);
    let child = |number| {
        ForeignBuilder::new()
            .parent(&parent)
            .build(number, log.recorder())
    };
    let _children: Vec<_> = (1..DEEP).map(child).collect();
    parent.finalize().unwrap();
    assert!(log.take().into_iter().eq((0..DEEP).rev()));
}

#[test]
fn parent_outlives_what_its_child_owned_at_every_depth() {
    for depth in 0..40 {
        let log = Log::new();
        let parent = log.object("parent");
        let owned = (ForeignPtr::new(log.object("first")), log.object("second"));
        let child = parent.child(owned, |owned, _| drop(owned)).unwrap();
        drop(parent);
        let wrap = |inner, _| ForeignPtr::<dyn Send + Sync>::from(Box::new(inner) as Box<_>);
        drop((0..depth).fold(
            ForeignPtr::from(Box::new(child) as Box<dyn Send + Sync>),
            wrap,
        ));
        assert_eq!(
            log.take(),
            ["first", "second", "parent"],
            "at depth {depth}"
        );
    }
}
