//! Finalizers that fail or panic, and heaps that are full.

use std::alloc::Layout;
use std::cell::Cell;
use std::time::Duration;
use std::{fmt, io, panic, thread};

use tenure::{
    AllocCause, Finalizable, Finalization, ForeignBuilder, ForeignPtr, Heap, Queue, Refusal,
    Unique, WaitError,
};

use crate::support::{child_outcome, in_child};
use crate::witness::{Log, OnDrop, reported_during};

fn failing(code: i32) -> ForeignPtr<i32> {
    ForeignPtr::with_finalizer(code, Err::<(), i32>)
}

#[test]
fn finalize_on_any_clone_returns_the_error_once() {
    for chosen in 0..3 {
        let reported = reported_during(|| {
            let first = failing(5);
            let clones = [first.clone(), first.clone(), first];
            let errors = clones[chosen].finalize().unwrap_err();
            assert_eq!(errors.downcast_ref(), Some(&5));
            assert_eq!(errors.iter().len(), 1);
            for clone in &clones {
                assert_eq!(clone.finalize().unwrap(), Finalization::Done);
            }
        });
        assert!(reported.is_empty());
    }
}

#[test]
fn error_with_no_caller_goes_to_the_hook_and_to_no_other_call() {
    let reported = reported_during(|| {
        drop(failing(1));
        let owner = ForeignPtr::new(failing(2));
        assert_eq!(owner.finalize().unwrap(), Finalization::Done);
        let borrowed = failing(3);
        let closing = borrowed.with(|_| borrowed.finalize().unwrap());
        assert_eq!(closing, Ok(Finalization::Deferred));
    });
    let codes: Vec<i32> = reported
        .iter()
        .map(|errors| *errors.downcast_ref().unwrap())
        .collect();
    assert_eq!(codes, [1, 2, 3]);
}

#[test]
fn one_error_holds_every_failure_in_order_with_the_label() {
    let log = Log::new();
    let disk_full = |_| Err(io::Error::other("disk full"));
    let file = ForeignBuilder::new()
        .label("a\nfile")
        .build(3, disk_full)
        .unwrap();
    file.add_finalizer(log.note("still ran")).unwrap();
    file.add_finalizer(|| panic!("flush broke")).unwrap();

    let errors = file.finalize().unwrap_err();
    assert_eq!(log.take(), ["still ran"]);
    assert_eq!(errors.label(), Some("a\nfile"));
    let panics: Vec<_> = errors.iter().map(|failure| failure.is_panic()).collect();
    assert_eq!(panics, [true, false]);
    assert_eq!(errors.downcast_ref(), Some(&"flush broke"));
    assert!(errors.downcast_ref::<io::Error>().is_some());
    assert_eq!(
        errors.to_string(),
        r#"finalizing "a\nfile" panicked: flush broke; finalizing "a\nfile" failed: disk full"#
    );
}

#[test]
fn parent_returns_its_childrens_errors_under_their_own_labels() {
    let parent = ForeignBuilder::new()
        .label("db")
        .build(1, Err::<(), i32>)
        .unwrap();
    let builder = ForeignBuilder::new().label("query").parent(&parent);
    let _child = builder.build(2, Err::<(), i32>).unwrap();
    let errors = parent.finalize().unwrap_err();
    let seen = errors
        .iter()
        .map(|failure| (failure.label(), failure.downcast_ref()));
    assert_eq!(
        Vec::from_iter(seen),
        [(Some("query"), Some(&2)), (Some("db"), Some(&1))]
    );
    assert_eq!(errors.label(), Some("db"));
}

#[test]
fn every_waiter_gets_the_errors_which_go_with_the_block() {
    struct NotSync(
        Cell<u8>,
        #[expect(dead_code, reason = "only dropped")] OnDrop,
    );

    impl fmt::Display for NotSync {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            write!(f, "code {}", self.0.get())
        }
    }

    let log = Log::new();
    let error = NotSync(Cell::new(4), log.on_drop("error"));
    let file = ForeignPtr::with_finalizer((), |()| Err(error));
    file.finalize().unwrap_err();
    for _ in 0..2 {
        let Err(WaitError::Failed(errors)) = file.wait_finalized(Duration::ZERO) else {
            panic!("the error was lost");
        };
        assert_eq!(errors.to_string(), "finalizing () failed: code 4");
    }
    let queue = Queue::new();
    tenure::realtime::scope(&queue, || drop(file));
    assert!(log.take().is_empty());
    assert_eq!(queue.drain(), 0);
    assert_eq!(log.take(), ["error"]);
}

#[test]
fn finalizers_that_panic_during_unwinding_are_both_reported() {
    let reported = reported_during(|| {
        let unwound = panic::catch_unwind(|| {
            let _first = ForeignPtr::with_finalizer((), |()| panic!("first"));
            let _second = ForeignPtr::new(OnDrop::new(|| panic!("second")));
            panic!("the thread");
        });
        assert_eq!(unwound.unwrap_err().downcast_ref(), Some(&"the thread"));
    });
    let messages = reported
        .iter()
        .map(|errors| *errors.downcast_ref::<&str>().unwrap());
    assert_eq!(Vec::from_iter(messages), ["second", "first"]);
}

#[test]
fn error_that_panics_when_shown_or_dropped_stops_nothing() {
    struct Hostile;

    impl fmt::Display for Hostile {
        fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
            panic!("display");
        }
    }

    impl Drop for Hostile {
        fn drop(&mut self) {
            panic!("drop");
        }
    }

    let log = Log::new();
    let file = log.object("file");
    file.add_finalizer(|| Err(Hostile)).unwrap();
    assert!(
        file.finalize()
            .unwrap_err()
            .downcast_ref::<Hostile>()
            .is_some()
    );
    drop(file);
    assert_eq!(log.take(), ["file"]);
}

#[test]
fn errors_go_to_stderr_with_no_hook_or_a_hook_that_panics() {
    let outcome = child_outcome(|| {
        drop(failing(1));
        tenure::on_finalize_error(|_| panic!("the hook"));
        drop(failing(2));
    });
    assert!(outcome.status.success());
    for code in [1, 2] {
        let line = format!("tenure: finalizing i32 failed: {code}\n");
        assert!(outcome.stderr.contains(&line), "{}", outcome.stderr);
    }
}

#[test]
fn hook_may_replace_itself() {
    in_child(|| {
        let log = Log::new();
        let outer = log.clone();
        tenure::on_finalize_error(move |_| {
            let inner = outer.clone();
            tenure::on_finalize_error(move |_| inner.push("second"));
            outer.push("first");
        });
        drop((failing(1), failing(2)));
        assert_eq!(log.take(), ["first", "second"]);
    });
}

#[test]
fn heap_at_its_limit_refuses_objects_and_loses_nothing() {
    let log = Log::new();
    let heap = Heap::builder().limit(256 << 10).build().unwrap();
    let old = ForeignPtr::new_in([7_u8; 100], &heap).unwrap();
    let mut blocks = Vec::new();
    for size in (16..=512).step_by(16) {
        let layout = Layout::from_size_align(size, 16).unwrap();
        blocks.extend(std::iter::from_fn(|| heap.alloc(layout).ok()));
    }
    let is_limit =
        |cause| matches!(cause, Refusal::Alloc(error) if error.cause() == AllocCause::Limit);

    let error = ForeignPtr::new_in(log.on_drop("value"), &heap).unwrap_err();
    assert_eq!(error.cause(), AllocCause::Limit);
    assert!(Unique::filled_in(0_u8, 64, &heap).is_err());
    let error = ForeignBuilder::new()
        .heap(&heap)
        .build("built", log.recorder())
        .unwrap_err();
    assert!(is_limit(error.cause()) && error.to_string().contains("limit"));
    let record = log.recorder();
    let error = heap.enter(|| {
        old.child("child", |name, parent| {
            (parent[0] == 7).then(|| record(name)).ok_or("gone")
        })
    });
    assert!(is_limit(error.unwrap_err().cause()));
    assert_eq!(log.take(), ["value", "built", "child"]);

    assert!(is_limit(old.add_finalizer(|| ()).unwrap_err().cause()));
    assert_eq!(old.attach(5).unwrap_err().into_inner(), 5);
    assert_eq!(heap.enter(|| old.attach(6)).unwrap_err().into_inner(), 6);

    let queue = Queue::new();
    let queued = ForeignBuilder::new().heap(&heap).run_on(&queue);
    assert!(is_limit(
        queued.build("queued", log.recorder()).unwrap_err().cause()
    ));
    assert!(log.take().is_empty());
    assert_eq!((queue.drain(), log.take()), (1, vec!["queued"]));

    let panicked = thread::scope(|scope| {
        scope
            .spawn(|| heap.enter(|| log.object("infallible")))
            .join()
    });
    assert!(
        panicked
            .unwrap_err()
            .downcast_ref::<String>()
            .unwrap()
            .contains("limit")
    );
    assert_eq!(log.take(), ["infallible"]);

    assert_eq!(*old.get().unwrap(), [7; 100]);
    // SAFETY: the blocks are live, and are not used again.
    blocks
        .into_iter()
        .for_each(|block| unsafe { tenure::free(block) });
}

#[test]
fn impossible_array_is_an_error() {
    for len in [usize::MAX, usize::MAX / 8, 1 << 59] {
        let error = Unique::filled_in(0_u64, len, Heap::standard()).unwrap_err();
        assert_eq!(error.cause(), AllocCause::TooLarge);
    }
}

#[test]
fn closed_object_says_so() {
    let object = ForeignPtr::new(1);
    object.finalize().unwrap();
    assert_eq!(
        object.get().unwrap_err().to_string(),
        "the object is closed"
    );
}
