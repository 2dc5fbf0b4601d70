//! When finalizers run, and in what order.

use std::sync::{Barrier, mpsc};
use std::time::Duration;
use std::{mem, thread};

use tenure::{
    Finalizable, Finalization, ForeignBuilder, ForeignPtr, Heap, Object, OwnedRef, Refusal,
    WaitError,
};

use crate::support::{PATIENCE, within};
use crate::witness::Log;

#[test]
fn last_drop_finalizes_at_once_whichever_handle_it_is() {
    for first_goes_last in [false, true] {
        let log = Log::new();
        let mut first = log.object("file");
        let mut second = first.clone();
        if first_goes_last {
            mem::swap(&mut first, &mut second);
        }
        drop(first);
        assert!(log.take().is_empty());
        drop(second);
        assert_eq!(log.take(), ["file"]);
    }
}

#[test]
fn finalizers_run_newest_first_then_the_value_then_attachments() {
    for is_explicit in [false, true] {
        let log = Log::new();
        let object = ForeignPtr::new(log.on_drop("value"));
        object.attach(log.on_drop("old attachment")).unwrap();
        object.add_finalizer(log.note("old")).unwrap();
        object.attach(log.on_drop("new attachment")).unwrap();
        object.add_finalizer(log.note("new")).unwrap();
        if is_explicit {
            assert_eq!(object.finalize().unwrap(), Finalization::Done);
        } else {
            drop(object);
        }
        let order = ["new", "old", "value", "new attachment", "old attachment"];
        assert_eq!(log.take(), order);
    }
}

#[test]
fn finalize_inside_with_is_deferred_until_the_closure_returns() {
    let log = Log::new();
    let file = log.object("file");
    let inside = file.with(|name| {
        assert_eq!(file.finalize().unwrap(), Finalization::Deferred);
        assert_eq!(file.finalize().unwrap(), Finalization::Deferred);
        assert!(file.get().is_err());
        assert!(file.is_closed() && !file.is_finalized());
        assert!(log.take().is_empty());
        *name
    });
    assert_eq!(inside, Ok("file"));
    assert_eq!(log.take(), ["file"]);
    assert_eq!(file.finalize().unwrap(), Finalization::Done);
    drop(file);
    assert!(log.take().is_empty());
}

#[test]
fn last_borrower_runs_what_another_thread_closed() {
    within(|| {
        let log = Log::new();
        let record = log.recorder();
        let text = ForeignPtr::with_finalizer(String::from("alive"), move |_| {
            record(thread::current().id());
        });
        let step = Barrier::new(2);
        let borrower = thread::scope(|scope| {
            let borrower = scope.spawn(|| {
                text.with(|text| {
                    step.wait();
                    step.wait();
                    assert_eq!(text, "alive");
                })
            });
            step.wait();
            assert_eq!(text.finalize().unwrap(), Finalization::Deferred);
            assert!(text.get().is_err());
            step.wait();
            borrower.thread().id()
        });
        assert_eq!(log.take(), [borrower]);
    });
}

#[test]
fn owned_borrow_outlives_its_handle_and_clones_after_closing() {
    let log = Log::new();
    let first = log.object("file").get_owned().unwrap();
    let handle = OwnedRef::handle(&first);
    assert_eq!(handle.finalize().unwrap(), Finalization::Deferred);
    let second = first.clone();
    drop((first, handle));
    assert_eq!(*second, "file");
    assert!(log.take().is_empty());
    let handle = OwnedRef::into_handle(second);
    assert_eq!(log.take(), ["file"]);
    assert!(handle.is_finalized());
}

#[test]
fn closed_object_refuses_every_call_and_hands_things_back() {
    let log = Log::new();
    let bytes = ForeignPtr::<[u8]>::from(&b"gone"[..]);
    let weak = bytes.downgrade();
    bytes.finalize().unwrap();

    assert!(bytes.get().is_err() && bytes.get_owned().is_err());
    assert!(bytes.with(|_| unreachable!()).is_err());
    assert!(bytes.with_ptr(|_| unreachable!()).is_err());
    assert!(bytes.map(|bytes| &bytes[0]).is_err());
    assert_eq!(bytes.slice(..).unwrap_err(), Refusal::Closed);
    assert!(weak.upgrade().is_none() && bytes.downgrade().upgrade().is_none());
    assert!(bytes.clone().into_c().is_err());
    assert_eq!(
        bytes.clone().into_c_data().unwrap_err().cause(),
        Refusal::Closed
    );

    let rejected = bytes.add_finalizer(log.note("late")).unwrap_err();
    assert_eq!(rejected.cause(), Refusal::Closed);
    assert!(log.take().is_empty());
    rejected.into_inner()();
    assert_eq!(log.take(), ["late"]);
    assert_eq!(bytes.attach(vec![1]).unwrap_err().into_inner(), [1]);
}

#[test]
fn forgotten_borrow_leaks_the_object() {
    let log = Log::new();
    let file = log.object("file");
    mem::forget(file.get().unwrap());
    drop(file);
    assert!(log.take().is_empty());
}

#[test]
fn finalizer_may_use_its_own_object() {
    let log = Log::new();
    let object = ForeignPtr::new(());
    let (own, record) = (object.clone(), log.recorder());
    let reenter = move || {
        let is_refused = own.get().is_err() && own.add_finalizer(|| ()).is_err();
        record((own.finalize().unwrap(), is_refused));
    };
    object.add_finalizer(reenter).unwrap();
    assert_eq!(object.finalize().unwrap(), Finalization::Done);
    assert_eq!(log.take(), [(Finalization::Deferred, true)]);
}

#[test]
fn wait_finalized_times_out_and_then_wakes_every_waiter() {
    within(|| {
        let log = Log::new();
        let file = log.object("file");
        let too_soon = file.wait_finalized(Duration::from_millis(1));
        assert!(matches!(too_soon, Err(WaitError::TimedOut)));
        let (ready, started) = mpsc::channel();
        thread::scope(|scope| {
            for timeout in [PATIENCE * 2, Duration::MAX] {
                let (file, ready) = (&file, ready.clone());
                scope.spawn(move || {
                    ready.send(()).unwrap();
                    file.wait_finalized(timeout).unwrap();
                    assert!(file.is_finalized());
                });
            }
            started.iter().take(2).for_each(drop);
            file.finalize().unwrap();
        });
        file.wait_finalized(Duration::ZERO).unwrap();
        assert_eq!(log.take(), ["file"]);
    });
}

#[test]
fn wrapper_is_finalizable_through_one_method_and_as_a_trait_object() {
    struct Socket(ForeignPtr<&'static str>);

    impl Finalizable for Socket {
        fn object(&self) -> &Object {
            self.0.object()
        }
    }

    let log = Log::new();
    let socket = Socket(log.object("socket"));
    socket.add_finalizer(log.note("goodbye")).unwrap();
    let erased: &dyn Finalizable = &socket;
    let builder = ForeignBuilder::new().parent(erased);
    let _stream = builder.build("stream", log.recorder()).unwrap();
    assert_eq!(erased.finalize().unwrap(), Finalization::Done);
    assert_eq!(log.take(), ["stream", "goodbye", "socket"]);
}

#[test]
fn wrapper_is_asked_for_its_object_once_per_call() {
    struct Counting(ForeignPtr<()>, std::cell::Cell<usize>);

    impl Finalizable for Counting {
        fn object(&self) -> &Object {
            self.1.set(self.1.get() + 1);
            self.0.object()
        }
    }

    let wrapper = Counting(ForeignPtr::new(()), 0.into());
    wrapper.add_finalizer(|| ()).unwrap();
    wrapper.attach(()).unwrap();
    let child = ForeignBuilder::new().parent(&wrapper).build((), drop);
    drop(child.unwrap());
    wrapper.finalize().unwrap();
    wrapper.wait_finalized(Duration::ZERO).unwrap();
    assert_eq!(wrapper.1.get(), 5);
}

#[test]
fn object_with_a_finalizer_is_one_block_with_a_small_header() {
    let heap = Heap::new().unwrap();
    let plain = heap.enter(|| ForeignPtr::with_finalizer(7_u64, drop));
    assert_eq!((heap.stats().live_blocks, heap.stats().live_bytes), (1, 48));

    let builder = ForeignBuilder::new().heap(&heap).label("child");
    let child = builder.parent(&plain).build(8_u64, drop).unwrap();
    assert_eq!(heap.stats().live_blocks, 2);

    plain.finalize().unwrap();
    assert_eq!(heap.stats().live_blocks, 2);
    drop((plain, child));
    assert_eq!(heap.stats().live_blocks, 0);
}

#[test]
fn million_objects_all_run_and_leave_no_block() {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    static RAN: AtomicUsize = AtomicUsize::new(0);
    let heap = Heap::new().unwrap();
    heap.enter(|| {
        for _ in 0..1_000_000 {
            ForeignPtr::with_finalizer(1, |one| _ = RAN.fetch_add(one, Relaxed));
        }
    });
    assert_eq!(
        (RAN.load(Relaxed), heap.stats().live_blocks),
        (1_000_000, 0)
    );
}

#[test]
fn overaligned_values_are_aligned_with_and_without_extras() {
    #[derive(Clone)]
    #[repr(align(256))]
    struct Wide(u8);

    for is_tracked in [false, true] {
        let heap = Heap::builder().track(is_tracked).build().unwrap();
        let items = tenure::Unique::filled_in(Wide(1), 3, &heap)
            .unwrap()
            .share();
        let labelled = ForeignBuilder::new().heap(&heap).label("wide");
        let objects = [
            ForeignPtr::new_in(Wide(1), &heap).unwrap(),
            labelled.build(Wide(1), drop).unwrap(),
            items.map(|items| &items[2]).unwrap(),
        ];
        for object in objects {
            assert_eq!(object.as_ptr_unguarded().addr() % 256, 0);
            assert_eq!(object.get().unwrap().0, 1);
        }
        drop(items);
        assert_eq!(heap.stats().live_blocks, 0);
    }
}
