//! Sole owners.

use std::panic::{self, AssertUnwindSafe};
use std::ptr;
use std::sync::Arc;

use tenure::{Finalizable, ForeignBuilder, ForeignPtr, Heap, Queue, Unique};

use crate::witness::Log;

#[test]
fn unique_is_changed_then_shared_then_finalized() {
    let log = Log::new();
    let mut name = Unique::with_finalizer("old", log.recorder());
    *name = "new";
    let shared = name.share();
    assert_eq!(*shared.get().unwrap(), "new");
    drop(shared.try_unique().unwrap());
    assert_eq!(log.take(), ["new"]);
}

#[test]
fn into_inner_disarms_only_the_constructors_finalizer() {
    let log = Log::new();
    let captured = log.on_drop("captured");
    let shared = ForeignPtr::with_finalizer(log.on_drop("value"), move |_| {
        let _captured = captured;
        unreachable!()
    });
    shared.add_finalizer(log.note("added")).unwrap();
    let value = shared.try_unique().unwrap().into_inner();
    assert_eq!(log.take(), ["added", "captured"]);
    drop(value);
    assert_eq!(log.take(), ["value"]);
}

#[test]
fn into_inner_drops_the_value_once_wherever_it_was() {
    let count = Arc::new(());
    for unique in [
        Unique::new(count.clone()),
        Unique::from(Box::new(count.clone())),
    ] {
        let before = Arc::strong_count(&count);
        let value = unique.into_inner();
        assert_eq!(Arc::strong_count(&count), before);
        drop(value);
    }
    assert_eq!(Arc::strong_count(&count), 1);
}

#[test]
fn try_unique_fails_only_while_something_else_can_reach_the_value() {
    type Reacher = fn(&ForeignPtr<u8>) -> Box<dyn Send>;

    let reachers: [Reacher; 5] = [
        |object| Box::new(object.clone()),
        |object| Box::new(object.downgrade()),
        |object| Box::new(object.downgrade().clone()),
        |object| Box::new(object.get_owned().unwrap()),
        |object| Box::new(object.child((), |(), _| ()).unwrap()),
    ];
    for reach in reachers {
        let object = ForeignPtr::new(7);
        let other = reach(&object);
        let object = object.try_unique().unwrap_err().try_unique().unwrap_err();
        drop(other);
        assert_eq!(*object.try_unique().unwrap(), 7);
    }
}

#[test]
fn failed_try_unique_leaves_weak_references_working() {
    let object = ForeignPtr::new(7);
    let weak = object.downgrade();
    let object = object.try_unique().unwrap_err();
    assert!(weak.upgrade().is_some());
    drop(object);
    assert!(weak.upgrade().is_none());
}

#[test]
fn try_unique_always_refuses_closed_tied_and_viewed_objects() {
    let (parent, queue) = (ForeignPtr::new(()), Queue::new());
    let after = |step: fn(&ForeignPtr<u8>)| {
        let object = ForeignPtr::new(7);
        step(&object);
        object
    };
    let refused = [
        ForeignBuilder::new()
            .parent(&parent)
            .build(7, drop)
            .unwrap(),
        ForeignBuilder::new().run_on(&queue).build(7, drop).unwrap(),
        ForeignBuilder::new().at_exit().build(7, drop).unwrap(),
        after(|object| _ = object.finalize()),
        after(|object| drop(object.map(|byte| byte))),
        // SAFETY: the result is not dereferenced.
        after(|object| drop(unsafe { object.cast::<i8>() })),
        // SAFETY: the address is just past the value, and is not dereferenced.
        after(|object| drop(unsafe { object.byte_offset(1) })),
    ];
    assert!(
        refused
            .into_iter()
            .all(|object| object.try_unique().is_err())
    );

    let part = ForeignPtr::<[u8]>::from(vec![1, 2]).slice(1..).unwrap();
    assert!(part.try_unique().is_err());
    let labelled = ForeignBuilder::new().label("mine").build(7, drop).unwrap();
    assert_eq!(labelled.try_unique().unwrap().into_inner(), 7);
}

#[test]
fn clone_that_panics_drops_the_items_so_far_and_frees_the_block() {
    struct Fragile(Arc<()>);

    impl Clone for Fragile {
        fn clone(&self) -> Self {
            assert!(Arc::strong_count(&self.0) < 5, "too many");
            Self(self.0.clone())
        }
    }

    let heap = Heap::builder().track(true).build().unwrap();
    let count = Arc::new(());
    let fill = || Unique::filled_in(Fragile(count.clone()), 10, &heap).is_ok();
    assert!(panic::catch_unwind(AssertUnwindSafe(fill)).is_err());
    assert_eq!(
        (Arc::strong_count(&count), heap.stats().live_blocks),
        (1, 0)
    );
    assert!(heap.live_objects().unwrap().is_empty());

    let items = Unique::from_slice_in(&[count.clone(), count.clone()], &heap).unwrap();
    assert_eq!((items.len(), Arc::strong_count(&count)), (2, 3));
    drop(items);
    assert_eq!(Arc::strong_count(&count), 1);
}

#[test]
fn raw_constructors_refuse_null_and_pass_the_address_on() {
    let log = Log::new();
    let finalizer = || {
        let record = log.recorder();
        // SAFETY: each pointer below is null or came from a box.
        move |raw: *mut u8| record(*unsafe { Box::from_raw(raw) })
    };
    let raw = |byte| Box::into_raw(Box::new(byte));
    // SAFETY: each pointer is null, or a box that any thread may drop.
    unsafe {
        assert!(ForeignPtr::from_raw(ptr::null_mut(), finalizer()).is_none());
        assert!(Unique::from_raw(ptr::null_mut(), finalizer()).is_none());
        let error = ForeignBuilder::new()
            .build_raw(ptr::null_mut(), finalizer())
            .unwrap_err();
        assert_eq!(error.cause(), tenure::Refusal::Null);

        let first = raw(1);
        let shared = ForeignPtr::from_raw(first, finalizer()).unwrap();
        assert_eq!(shared.with_ptr(|address| address), Ok(first));
        drop(shared);
        *Unique::from_raw(raw(0), finalizer()).unwrap() = 2;
        ForeignBuilder::new()
            .build_raw(raw(3), finalizer())
            .unwrap();
    }
    assert_eq!(log.take(), [1, 2, 3]);
}
