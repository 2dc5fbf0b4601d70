//! `finalized`, the future of an object's end.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use tenure::{
    Finalizable, FinalizeError, Finalized, ForeignBuilder, ForeignPtr, MutVar, Queue, realtime,
};

use crate::support::{in_child, within};
use crate::witness::{Log, library_bytes, on_another_thread, reported_during};

struct Calling<F>(F);

impl<F: Fn()> Wake for Calling<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

type Outcome = Poll<Result<(), FinalizeError>>;

fn poll_with(done: &mut Finalized, wake: impl Fn() + Send + Sync + 'static) -> Outcome {
    let waker = Waker::from(Arc::new(Calling(wake)));
    Pin::new(done).poll(&mut Context::from_waker(&waker))
}

fn block_on(mut done: Finalized) -> Result<(), FinalizeError> {
    loop {
        let sleeper: Thread = thread::current();
        match poll_with(&mut done, move || sleeper.unpark()) {
            Poll::Ready(outcome) => return outcome,
            Poll::Pending => thread::park(),
        }
    }
}

fn messages(outcome: Result<(), FinalizeError>) -> Vec<&'static str> {
    let errors = outcome.unwrap_err();
    errors
        .iter()
        .map(|it| *it.downcast_ref().unwrap())
        .collect()
}

fn failing(message: &'static str, parents: &[&ForeignPtr<&str>]) -> ForeignPtr<&'static str> {
    let builder = (parents.iter()).fold(ForeignBuilder::new(), |it, &parent| it.parent(parent));
    builder.build(message, Err::<(), _>).unwrap()
}

#[test]
fn it_neither_keeps_nor_closes_the_object_and_wakes_its_newest_waker() {
    let log = Log::new();
    let file = log.object("closed");
    let mut done = file.finalized();
    for name in ["stale", "woken"] {
        let log = log.clone();
        assert!(poll_with(&mut done, move || log.push(name)).is_pending());
    }
    assert!(!file.is_closed());
    drop(file.try_unique().unwrap());
    assert_eq!(log.take(), ["closed", "woken"]);
    assert!(block_on(done).is_ok());
}

#[test]
fn it_resolves_for_an_end_on_another_thread() {
    within(|| {
        let queue = Queue::spawn();
        for _ in 0..2000 {
            let file = ForeignBuilder::new()
                .run_on(&queue)
                .build("full", Err::<(), _>);
            let done = file.unwrap().finalized();
            assert_eq!(messages(block_on(done)), ["full"]);
        }
    });
}

#[test]
fn it_has_each_descendants_error_once_and_the_hook_has_none() {
    let root = failing("root", &[]);
    let (left, right) = (failing("left", &[&root]), failing("right", &[&root]));
    let leaf = failing("leaf", &[&left, &right]);
    let (done, left_done) = (root.finalized(), left.finalized());
    let reported = reported_during(|| {
        drop((root, left, right, leaf));
        assert_eq!(messages(block_on(left_done)), ["leaf", "left"]);
        assert_eq!(messages(block_on(done)), ["leaf", "right", "left", "root"]);
    });
    assert!(reported.is_empty());
}

#[test]
fn an_error_that_no_future_reads_goes_to_the_hook_once() {
    let file = failing("full", &[]);
    let [first, second] = [file.finalized(), file.finalized()];
    assert!(reported_during(|| drop((file, first))).is_empty());
    assert_eq!(reported_during(|| drop(second)).len(), 1);
}

#[test]
fn an_error_that_finalize_returned_reaches_futures_and_not_the_hook() {
    let file = failing("full", &[]);
    let [read, unread] = [file.finalized(), file.finalized()];
    assert!(file.finalize().is_err());
    assert!(reported_during(|| drop(unread)).is_empty());
    assert_eq!(messages(block_on(read)), ["full"]);
    assert_eq!(messages(block_on(file.finalized())), ["full"]);
}

#[test]
fn its_waker_runs_outside_a_variables_lock() {
    let (log, var) = (
        Log::new(),
        MutVar::new(Some(ForeignPtr::new(String::new()))),
    );
    let mut done = var
        .update(|held| held.as_ref().unwrap().finalized())
        .unwrap();
    let (reader, woken) = (var.clone(), log.clone());
    assert!(poll_with(&mut done, move || woken.push(reader.get().is_ok())).is_pending());
    var.update(|held| *held = None).unwrap();
    assert_eq!(log.take(), [true]);
}

#[test]
fn a_scope_may_make_and_drop_one() {
    let (file, queue) = (failing("full", &[]), Queue::new());
    let earlier = file.finalized();
    let done = realtime::scope(&queue, || {
        drop(earlier);
        file.finalized()
    });
    queue.drain();
    assert_eq!(reported_during(|| drop(file)).len(), 1);
    assert_eq!(messages(block_on(done)), ["full"]);
}

#[test]
fn futures_that_are_dropped_leave_nothing_behind() {
    in_child(|| {
        let file = ForeignPtr::new(3);
        let before = library_bytes();
        let mut many: Vec<_> = (0..10_000).map(|_| file.finalized()).collect();
        assert!(
            many.iter_mut()
                .all(|done| poll_with(done, || ()).is_pending())
        );
        drop(many);
        assert_eq!(library_bytes(), before);
    });
}

#[test]
fn a_future_is_woken_to_close_what_only_its_thread_may() {
    within(|| {
        let (log, env) = (Log::new(), ForeignPtr::new(()));
        let builder = ForeignBuilder::new().parent(&env);
        // SAFETY: any thread may use a name.
        let _txn: ForeignPtr<tenure::Local<_>> =
            unsafe { builder.build_resource("txn", log.recorder()) }.unwrap();
        let bound = tenure::LocalQueue::of_thread().build("bound", log.recorder());
        let bound = bound.unwrap();
        let ends: [(&(dyn Finalizable + Sync), _); 2] = [(&env, "txn"), (&bound, "bound")];
        for (object, closed) in ends {
            let (mut done, wakes) = (object.finalized(), log.clone());
            assert!(poll_with(&mut done, move || wakes.push("woken")).is_pending());
            on_another_thread(|| object.finalize().unwrap());
            assert_eq!(log.take(), ["woken"]);
            assert!(poll_with(&mut done, || ()).is_ready());
            assert_eq!(log.take(), [closed]);
        }
    });
}
