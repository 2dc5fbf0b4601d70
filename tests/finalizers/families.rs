//! Parents and children.

use std::time::Duration;

use tenure::{
    Finalizable, Finalization, ForeignBuilder, ForeignPtr, Heap, Queue, Refusal, realtime,
};

use crate::support::in_child;
use crate::witness::{Log, library_bytes};

type Name = ForeignPtr<&'static str>;

fn statement(connection: &Name, name: &'static str, log: &Log) -> Name {
    let log = log.clone();
    let finalizer = move |name, connection: &&str| {
        assert_eq!(*connection, "connection");
        log.push(name);
    };
    connection.child(name, finalizer).unwrap()
}

fn child_of(parents: &[&Name], name: &'static str, log: &Log) -> Name {
    let builder = (parents.iter()).fold(ForeignBuilder::new(), |builder, &parent| {
        builder.parent(parent)
    });
    builder.build(name, log.recorder()).unwrap()
}

#[test]
fn connection_is_finalized_last_in_every_drop_order() {
    let names = ["connection", "insert", "select"];
    for order in [
        [0, 1, 2],
        [0, 2, 1],
        [1, 0, 2],
        [1, 2, 0],
        [2, 0, 1],
        [2, 1, 0],
    ] {
        let log = Log::new();
        let connection = log.object(names[0]);
        let [insert, select] = [1, 2].map(|index| statement(&connection, names[index], &log));
        let mut handles = [connection, insert, select].map(Some);
        for index in order {
            assert!(handles.iter().flatten().all(|handle| handle.get().is_ok()));
            handles[index] = None;
        }
        let children = order.into_iter().filter(|&index| index != 0);
        let expected: Vec<_> = children.chain([0]).map(|index| names[index]).collect();
        assert_eq!(log.take(), expected);
    }
}

#[test]
fn finalizing_a_parent_closes_descendants_newest_first() {
    let log = Log::new();
    let connection = log.object("connection");
    let old = statement(&connection, "old", &log);
    let new = statement(&connection, "new", &log);
    let row = child_of(&[&old], "row", &log);
    assert_eq!(connection.finalize().unwrap(), Finalization::Done);
    assert_eq!(log.take(), ["new", "row", "old", "connection"]);
    assert!(old.is_finalized() && new.is_finalized() && row.get().is_err());
}

#[test]
fn borrowed_child_defers_its_parent_but_not_its_siblings() {
    let log = Log::new();
    let connection = log.object("connection");
    let _idle = statement(&connection, "idle", &log);
    let busy = statement(&connection, "busy", &log).get_owned().unwrap();
    assert_eq!(connection.finalize().unwrap(), Finalization::Deferred);
    assert_eq!(log.take(), ["idle"]);
    drop(busy);
    assert_eq!(log.take(), ["busy", "connection"]);
}

#[test]
fn child_of_several_parents_precedes_each_and_closes_with_any() {
    let log = Log::new();
    let (left, right) = (log.object("left"), log.object("right"));
    let child = child_of(&[&left, &right, &left], "child", &log);
    assert_eq!(right.finalize().unwrap(), Finalization::Done);
    assert_eq!(log.take(), ["child", "right"]);
    assert!(child.is_finalized() && left.get().is_ok());
    drop(left);
    assert_eq!(log.take(), ["left"]);
}

#[test]
fn diamond_is_finalized_once_from_the_top() {
    let log = Log::new();
    let top = log.object("top");
    let [left, middle, right] =
        ["left", "middle", "right"].map(|name| child_of(&[&top], name, &log));
    let _bottom = child_of(&[&left, &right], "bottom", &log);
    drop((left, right));
    top.finalize().unwrap();
    assert_eq!(log.take(), ["bottom", "right", "middle", "left", "top"]);
    assert!(middle.is_finalized());
}

#[test]
fn closed_parent_fails_a_build_and_nothing_leaks() {
    let log = Log::new();
    let (open, closed) = (log.object("open"), log.object("closed"));
    closed.finalize().unwrap();

    let builder = ForeignBuilder::new().parent(&open).parent(&closed);
    let error = builder.build("child", log.recorder()).unwrap_err();
    assert_eq!(error.cause(), Refusal::Closed);
    assert_eq!(open.finalize().unwrap(), Finalization::Done);
    assert_eq!(log.take(), ["closed", "child", "open"]);

    let mut error = closed.child(vec![1], |_, _| unreachable!()).unwrap_err();
    assert_eq!(
        error.to_string(),
        "cannot make the object: its parent is closed"
    );
    assert_eq!(error.take_value::<String>(), None);
    assert_eq!(error.take_value(), Some(vec![1]));
    assert_eq!(error.take_value::<Vec<i32>>(), None);

    drop(closed.child(log.on_drop("not taken"), |_, _| ()));
    assert_eq!(log.take(), ["not taken"]);
}

#[test]
fn parent_keeps_nothing_of_children_that_came_and_went() {
    in_child(|| {
        let before = library_bytes();
        let parent = ForeignPtr::new(());
        let churn = |count| (0..count).for_each(|id| drop(parent.child(id, |_, _| ()).unwrap()));
        churn(1);
        let with_one = library_bytes();
        churn(10_000);
        assert_eq!(library_bytes(), with_one);
        drop(parent);
        assert_eq!(library_bytes(), before);
    });
}

#[test]
fn refused_child_precedes_a_parent_that_is_closed_but_borrowed() {
    let (log, queue) = (Log::new(), Queue::new());
    let parents = [log.object("first"), log.object("second")];
    let borrows = parents.each_ref().map(|parent| parent.get().unwrap());
    for parent in &parents {
        assert_eq!(parent.finalize().unwrap(), Finalization::Deferred);
    }
    let builder = ForeignBuilder::new()
        .parent(&parents[0])
        .parent(&parents[1]);
    let refused = builder.run_on(&queue).build("child", log.recorder());
    assert_eq!(refused.unwrap_err().cause(), Refusal::Closed);
    drop(borrows);
    assert!(log.take().is_empty());
    assert_eq!(queue.drain(), 1);
    assert_eq!(log.take(), ["child", "second", "first"]);
}

#[test]
fn child_that_finds_no_room_still_keeps_its_parent_waiting() {
    let (log, full) = (Log::new(), Heap::new().unwrap());
    full.fail_after(Some(0));
    let parent = log.object("parent");
    let (same, record) = (parent.clone(), log.recorder());
    let finalizer = move |name| {
        same.finalize().unwrap();
        record(name);
    };
    let builder = ForeignBuilder::new().heap(&full).parent(&parent);
    builder.build("child", finalizer).unwrap_err();
    assert_eq!(log.take(), ["child", "parent"]);
}

#[test]
fn child_built_in_a_scope_precedes_all_its_parents() {
    let (log, queue) = (Log::new(), Queue::new());
    let parents = ["first", "second", "third"].map(|name| log.object(name));
    realtime::scope(&queue, || {
        drop(child_of(&parents.each_ref(), "child", &log))
    });
    drop(parents);
    assert!(log.take().is_empty());
    assert_eq!(queue.drain(), 1);
    assert_eq!(log.take(), ["child", "third", "second", "first"]);
}

#[test]
fn child_that_panics_still_precedes_its_parent() {
    let log = Log::new();
    let parent = log.object("parent");
    let child = child_of(&[&parent], "child", &log);
    child.add_finalizer(|| panic!("on purpose")).unwrap();
    parent.finalize().unwrap_err();
    assert_eq!(log.take(), ["child", "parent"]);
}

#[test]
fn once_a_wait_for_a_child_has_ended_it_holds_no_parent() {
    let (log, kept) = (Log::new(), ForeignPtr::new(()));
    let watcher = ForeignPtr::new(());
    let builder = ForeignBuilder::new().parent(&kept).parent(&watcher);
    let child = builder.build((), drop).unwrap();
    let (waited_for, record) = (child.clone(), log.recorder());
    // This is the first user's code to run after the child's finalizer.
    let watch = move || {
        waited_for.wait_finalized(Duration::ZERO).unwrap();
        record((waited_for.is_finalized(), kept.finalize().unwrap()));
    };
    watcher.add_finalizer(watch).unwrap();
    drop(watcher);
    child.finalize().unwrap();
    assert_eq!(log.take(), [(true, Finalization::Done)]);
}
