//! What the library keeps about objects is not taken from the heap that its caller has entered.

use std::time::Duration;

use tenure::{
    Finalizable, ForeignBuilder, ForeignPtr, Heap, LocalQueue, MVar, MutVar, Queue, Refusal,
    StablePtr,
};

use crate::support::in_child;

#[test]
fn queues_families_waits_and_reports_work_inside_a_full_heap() {
    const BRIEF: Duration = Duration::from_millis(1);

    in_child(|| {
        let (full, home) = (
            Heap::new().unwrap(),
            Heap::builder().track(true).build().unwrap(),
        );
        let parents = [(); 3].map(|()| ForeignPtr::new(()));
        let (mvar, var, token) = (MVar::<u8>::empty(), MutVar::new(0), StablePtr::new(0));
        full.fail_after(Some(0));
        // A block that the full heap refuses aborts the process.
        let (listed, failures, kept) = full.enter(|| {
            let (queue, spawned, local) = (Queue::new(), Queue::spawn(), LocalQueue::new());
            let large = [1_u8; 100];
            queue.set_waker(move || _ = std::hint::black_box(large));
            local.set_waker(move || _ = std::hint::black_box(large));
            let builder = || ForeignBuilder::new().heap(&home).at_exit();
            let child = (parents.iter()).fold(builder(), |builder, parent| builder.parent(parent));
            let child = child.build((), |()| Err("to the caller")).unwrap();
            let queued = builder().run_on(&queue).build((), |()| Err("to stderr"));
            let listed = home.live_objects().unwrap().len();

            var.update(|_| drop((queued, spawned))).unwrap();
            queue.drain();
            tenure::on_finalize_error(move |_| _ = std::hint::black_box(large));
            child.wait_finalized(BRIEF).unwrap_err();
            let failures = parents[2].finalize().unwrap_err().iter().count();
            child.wait_finalized(BRIEF).unwrap_err();
            assert_eq!(mvar.take_timeout(BRIEF), Err(Refusal::TimedOut));
            token.free().unwrap();
            let kept = parents[2].child(7, |_, _| ()).unwrap_err().take_value();
            (listed, failures, kept)
        });
        assert_eq!((listed, failures, kept), (2, 1, Some(7)));
    });
}
