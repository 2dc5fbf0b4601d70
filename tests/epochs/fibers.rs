//! Finalizers and readers that suspend their stackful coroutine.

use std::{ptr, thread};

use corosensei::{Coroutine, Yielder};
use tenure::epoch;
use tenure::{AtomicForeignPtr, ForeignPtr};

use crate::{BRIEFLY, Finalized, alone, drain};

struct Fiber(Coroutine<(), (), ()>);

// SAFETY: a fiber that these tests move has nothing on its stack that is bound to a thread.
unsafe impl Send for Fiber {}

impl Fiber {
    /// Drops a cell, and suspends inside its value's finalizer.
    fn in_a_finalizer(finalized: &Finalized) -> Self {
        let held = finalized.object(());
        let mut fiber = Coroutine::new(move |yielder: &Yielder<(), ()>, ()| {
            let yielder = ptr::from_ref(yielder).expose_provenance();
            let value = ForeignPtr::with_finalizer(held, move |_held| {
                // SAFETY: the drop below runs this at once, on the yielder's own fiber.
                unsafe { &*ptr::with_exposed_provenance::<Yielder<(), ()>>(yielder) }.suspend(());
            });
            drop(AtomicForeignPtr::new(value).unwrap());
        });
        assert!(fiber.resume(()).as_yield().is_some());
        Self(fiber)
    }

    fn finish(mut self) {
        assert!(self.0.resume(()).as_return().is_some());
    }
}

fn assert_reclaims_as_usual() {
    drain();
    let finalized = Finalized::default();
    drop(AtomicForeignPtr::new(finalized.object(0)).unwrap());
    assert_eq!((finalized.count(), epoch::pending().count), (1, 0));
}

#[test]
fn a_finalizer_may_resume_on_another_thread() {
    alone(|| {
        let finalized = Finalized::default();
        let fiber = Fiber::in_a_finalizer(&finalized);
        let elsewhere = thread::spawn(|| {
            assert!(epoch::barrier(BRIEFLY).is_err());
            fiber.finish();
            assert_reclaims_as_usual();
        });
        elsewhere.join().unwrap();
        assert_eq!(finalized.count(), 1);
        assert_reclaims_as_usual();
    });
}

#[test]
fn a_suspended_finalizer_does_not_stop_its_thread_from_reclaiming() {
    alone(|| {
        let finalized = Finalized::default();
        let fiber = Fiber::in_a_finalizer(&finalized);
        let cell = AtomicForeignPtr::new(finalized.object(0)).unwrap();
        (0..1000).for_each(|value| cell.store(finalized.object(value)).unwrap());
        assert_eq!(finalized.count(), 1000);

        // The second is now inside the first, as far as the thread can tell, and ends last.
        let second = Fiber::in_a_finalizer(&finalized);
        fiber.finish();
        second.finish();
        assert_eq!(finalized.count(), 1002);
        assert_reclaims_as_usual();
    });
}

#[test]
fn a_suspended_readers_guard_holds_until_its_fiber_is_dropped() {
    alone(|| {
        let finalized = Finalized::default();
        let first = epoch::pin();
        let mut fiber = Coroutine::new(|yielder: &Yielder<(), ()>, ()| {
            let _guard = epoch::pin();
            yielder.suspend(());
        });
        fiber.resume(());
        drop(first);
        drop(AtomicForeignPtr::new(finalized.object(0)).unwrap());
        assert_eq!(finalized.count(), 0);
        drop(fiber);
        assert_eq!(finalized.count(), 1);
    });
}
