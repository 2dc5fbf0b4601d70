//! Waiting for room.

use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use pollster::block_on;
use tenure::{AllocCause, AllocError, Buffer, Checks, Growth, Heap, Reclaim, epoch, signal};

use crate::blocks::*;
use crate::bystanders::then_sleep;
use crate::support::{PATIENCE, in_child, within};
use crate::{in_line, limited, poll_once};

pub type Outcome = Result<Buffer, AllocError>;

fn take(heap: &Heap, bytes: usize) -> Buffer {
    heap.wait_for_room(bytes, PATIENCE).unwrap()
}

fn cause_at_once(heap: &Heap, bytes: usize) -> AllocCause {
    match poll_once(&mut heap.room(bytes)) {
        Poll::Ready(outcome) => outcome.unwrap_err().cause(),
        Poll::Pending => panic!("a request for {bytes} bytes waits"),
    }
}

/// Three producers, blocking and not, send buffers of these sizes to two consumers.
fn run_pipeline(heap: &Heap, sizes: std::ops::Range<usize>) {
    thread::scope(|scope| {
        let consumers = [(); 2].map(|()| {
            let (send, receive) = mpsc::channel::<Buffer>();
            scope.spawn(|| {
                for buffer in receive {
                    assert!(is_all(&buffer, buffer.capacity() as u8));
                    thread::yield_now();
                }
            });
            send
        });
        for seed in 0..3 {
            let (consumers, sizes) = (consumers.clone(), sizes.clone());
            scope.spawn(move || {
                let mut random = Rng::with_seed(seed);
                for turn in 0..400 {
                    let size = random.usize(sizes.clone());
                    let mut buffer = match random.bool() {
                        true => take(heap, size),
                        false => block_on(heap.room(size)).unwrap(),
                    };
                    buffer.resize(size.min(300), size as u8);
                    consumers[turn % 2].send(buffer).unwrap();
                }
            });
        }
    });
}

#[test]
fn a_pipeline_stays_within_every_kind_of_bound_and_nothing_fails() {
    within(|| {
        const BOUND: usize = 256 * KIB;
        let (outer, bounded) = (limited(BOUND), || Heap::builder().limit(BOUND));
        let builders = [
            bounded(),
            bounded().retain(true).growth(Growth::By(BOUND)),
            bounded().checks(Checks::Full).zeroed(true),
            bounded().reclaim(Reclaim::Epoch),
            Heap::builder().initial(BOUND).growth(Growth::Fixed),
            Heap::builder().within(&outer),
        ];
        for heap in builders.map(|builder| builder.build().unwrap()) {
            for sizes in [0..8 * KIB, 0..200 * KIB] {
                run_pipeline(&heap, sizes);
            }
            epoch::barrier(PATIENCE).unwrap();
            let stats = heap.stats();
            assert_eq!((stats.failed_allocs, stats.live_blocks), (0, 0));
            let payer = if outer.stats().peak_held_bytes > 0 {
                &outer
            } else {
                &heap
            };
            assert!(payer.stats().peak_held_bytes <= BOUND);
        }
    });
}

#[test]
fn waiters_are_served_in_order_and_a_small_one_does_not_overtake() {
    within(|| {
        let heap = limited(MIB);
        let (half, quarter) = (take(&heap, MIB / 2), take(&heap, MIB / 4));
        let (big, mut small) = (in_line(&heap, MIB), in_line(&heap, 1));
        drop(quarter);
        thread::sleep(Duration::from_millis(20));
        assert!(poll_once(&mut small).is_pending());
        drop(half);
        let big = block_on(big).unwrap();
        assert!(poll_once(&mut small).is_pending());
        drop(big);
        assert_eq!(block_on(small).unwrap().capacity(), 1);
    });
}

#[test]
fn a_waiter_that_is_not_polled_again_holds_up_no_other() {
    within(|| {
        let heap = limited(MIB);
        let all = take(&heap, MIB);
        let (_forgetful, second) = (in_line(&heap, MIB / 2), in_line(&heap, MIB / 2));
        drop(all);
        block_on(second).unwrap();
    });
}

#[test]
fn a_cancelled_waiter_passes_on_its_turn_and_its_room() {
    within(|| {
        let heap = limited(MIB);
        let half = take(&heap, MIB / 2);
        let (waiting, second) = (in_line(&heap, MIB), in_line(&heap, MIB / 4));
        drop(waiting);
        drop(block_on(second).unwrap());

        let (served, second) = (in_line(&heap, MIB), in_line(&heap, MIB));
        drop(half);
        while heap.stats().live_bytes < MIB {
            thread::yield_now();
        }
        drop(served);
        drop(block_on(second).unwrap());
        assert_empty_and_valid(&heap);
    });
}

#[test]
fn a_request_that_can_never_fit_fails_at_once_even_behind_others() {
    within(|| {
        let outer = limited(MIB + 100);
        let inner = Heap::builder().within(&outer).build().unwrap();
        let fixed = Heap::builder().initial(MIB).growth(Growth::Fixed);
        let in_pieces = Heap::builder().initial(MIB).limit(2 * MIB);
        for (heap, cause) in [
            (outer, AllocCause::Limit),
            (inner, AllocCause::Limit),
            (fixed.build().unwrap(), AllocCause::Exhausted),
            (in_pieces.build().unwrap(), AllocCause::Limit),
        ] {
            assert_eq!(cause_at_once(&heap, MIB + 1), cause);
            let _full = fill(&heap, MIB);
            let _first = in_line(&heap, MIB);
            assert_eq!(cause_at_once(&heap, MIB + 1), cause);
            assert_eq!(cause_at_once(&heap, usize::MAX), AllocCause::TooLarge);
        }
    });
}

#[test]
fn a_new_limit_serves_a_waiter_or_fails_it() {
    within(|| {
        let heap = limited(MIB);
        let _all = take(&heap, MIB);
        let (fits, too_big) = (in_line(&heap, MIB / 4), in_line(&heap, MIB));
        heap.set_limit(Some(MIB + MIB / 4));
        let _served = block_on(fits).unwrap();
        heap.set_limit(Some(MIB / 2));
        assert_eq!(block_on(too_big).unwrap_err().cause(), AllocCause::Limit);
    });
}

#[test]
fn a_time_out_counts_as_one_failure_and_leaves_the_line() {
    within(|| {
        let heap = limited(MIB);
        let half = take(&heap, MIB / 2);
        for timeout in [Duration::ZERO, Duration::from_millis(10)] {
            let error = heap.wait_for_room(MIB, timeout).unwrap_err();
            assert_eq!(error.cause(), AllocCause::TimedOut);
        }
        assert_eq!(heap.stats().failed_allocs, 2);
        drop((heap.wait_for_room(1, Duration::ZERO).unwrap(), half));
        // SAFETY: the heap has no block.
        assert!(unsafe { heap.destroy() }.is_ok());
    });
}

#[test]
fn a_free_into_a_sleeping_threads_cache_serves_a_waiter() {
    within(|| {
        let heap = limited(4 * MIB);
        let (other, (go, gone)) = (heap.clone(), mpsc::channel());
        let consumer = thread::spawn(move || {
            let blocks = many(&other, 10, 100);
            go.send(in_line(&other, 4 * MIB)).unwrap();
            thread::sleep(Duration::from_millis(20));
            then_sleep(move || (earn_a_lane(&other), drop(blocks))).1
        });
        let request = gone.recv().unwrap();
        let _sleeper = consumer.join().unwrap();
        block_on(request).unwrap();
    });
}

#[test]
fn a_block_that_a_reader_held_back_serves_a_waiter_afterwards() {
    within(|| {
        let heap = Heap::builder().limit(MIB).reclaim(Reclaim::Epoch);
        let heap = heap.build().unwrap();
        let (most, reader) = (take(&heap, MIB * 3 / 4), epoch::pin());
        let mut request = in_line(&heap, MIB / 2);
        drop(most);
        thread::sleep(Duration::from_millis(20));
        assert!(poll_once(&mut request).is_pending());
        drop(reader);
        block_on(request).unwrap();
    });
}

#[test]
fn only_its_own_thread_may_wait_for_an_unshared_heap() {
    within(|| {
        let heap = Heap::builder().limit(MIB).shared(false).build().unwrap();
        let all = take(&heap, MIB);
        let request = in_line(&heap, 100);
        thread::scope(|scope| {
            scope.spawn(|| assert_eq!(cause_at_once(&heap, 1), AllocCause::WrongThread));
        });
        drop(all);
        block_on(request).unwrap();
    });
}

#[test]
fn waiting_takes_nothing_from_a_full_heap_that_is_entered() {
    within(|| {
        let heap = limited(MIB);
        let all = take(&heap, MIB);
        let request = heap.enter(|| {
            assert!(heap.wait_for_room(1, Duration::from_millis(2)).is_err());
            in_line(&heap, 1)
        });
        drop(all);
        block_on(request).unwrap();
    });
}

#[test]
fn a_scope_never_waits_and_may_drop_a_waiter() {
    within(|| {
        let heap = limited(MIB);
        let all = take(&heap, MIB);
        let (first, second) = (in_line(&heap, MIB), in_line(&heap, 1));
        signal::scope(|| {
            let error = heap.wait_for_room(1, Duration::MAX).unwrap_err();
            assert_eq!(error.cause(), AllocCause::TimedOut);
            assert!(poll_once(&mut heap.room(1)).is_pending());
            drop((first, all));
        });
        signal::run_deferred();
        block_on(second).unwrap();
    });
}

#[test]
fn only_the_newest_waker_is_called_and_never_by_the_free() {
    struct Noting(AtomicUsize, thread::Thread);

    impl Wake for Noting {
        fn wake(self: Arc<Self>) {
            assert_ne!(thread::current().id(), self.1.id());
            self.0.fetch_add(1, Relaxed);
            self.1.unpark();
        }
    }

    within(|| {
        let heap = limited(MIB);
        let (all, mut request) = (take(&heap, MIB), pin!(heap.room(1)));
        let wakers = [(); 2].map(|()| Arc::new(Noting(AtomicUsize::new(0), thread::current())));
        for waker in wakers.clone().map(Waker::from) {
            assert!((request.as_mut().poll(&mut Context::from_waker(&waker))).is_pending());
        }
        drop(all);
        while wakers[1].0.load(Relaxed) == 0 {
            thread::park();
        }
        assert_eq!(wakers[0].0.load(Relaxed), 0);
        assert!(poll_once(&mut request).is_ready());
    });
}

#[test]
fn a_hundred_thousand_waiters_may_leave_in_any_order() {
    within(|| {
        let heap = limited(16 * MIB);
        let all = take(&heap, 16 * MIB);
        let mut requests = Vec::from_iter((0..100_000).map(|_| in_line(&heap, 16)));
        Rng::with_seed(1).shuffle(&mut requests);
        requests.truncate(10_000);
        drop(all);
        (requests.into_iter()).for_each(|request| drop(block_on(request).unwrap()));
        assert_empty_and_valid(&heap);
    });
}

#[test]
fn what_an_inner_heap_keeps_is_no_room_in_an_outer_one() {
    within(|| {
        let fixed = Heap::builder().initial(MIB).growth(Growth::Fixed);
        let roomy = Heap::builder().initial(MIB / 2).limit(MIB + MIB / 4);
        for (outer, cause) in [
            (limited(MIB), AllocCause::Limit),
            (fixed.build().unwrap(), AllocCause::Exhausted),
            (roomy.build().unwrap(), AllocCause::Limit),
        ] {
            let inner = Heap::builder().within(&outer).initial(MIB / 4);
            let inner = inner.build().unwrap();
            assert_eq!(cause_at_once(&inner, MIB * 3 / 4 + 1), cause);
            let most = take(&inner, MIB * 3 / 4);
            let request = in_line(&inner, MIB * 3 / 4);
            drop(most);
            block_on(request).unwrap();
        }
    });
}

#[test]
fn an_extent_that_has_moved_away_costs_nothing() {
    within(|| {
        let outer = limited(512 * MIB);
        let heap = Heap::builder().within(&outer).limit(256 * MIB).retain(true);
        let heap = heap.build().unwrap();
        let mut block = heap.alloc(bytes(40 * MIB)).unwrap();
        for size in [60 * MIB, 80 * MIB, 100 * MIB] {
            // SAFETY: the block is live, and the result takes its place.
            block = unsafe { tenure::realloc(block, bytes(size)) }.unwrap();
        }
        let rest = 256 * MIB - heap.stats().held_bytes;
        let others = take(&outer, 400 * MIB);
        let request = in_line(&heap, rest);
        drop(others);
        block_on(request).unwrap();
        // SAFETY: the block is live.
        unsafe { tenure::free(block) };
    });
}

/// Has a request that waits poll itself again on the thread that wakes it, for ever.
struct Greedy(
    Heap,
    Mutex<Option<Pin<Box<dyn Future<Output = Outcome> + Send>>>>,
);

impl Wake for Greedy {
    fn wake(self: Arc<Self>) {
        let (waker, mut request) = (Waker::from(Arc::clone(&self)), self.1.lock().unwrap());
        while let Some(pending) = request.as_mut() {
            match pending.as_mut().poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(_) => *request = Some(Box::pin(self.0.room(MIB))),
                Poll::Pending => break,
            }
        }
    }
}

#[test]
fn a_line_that_never_empties_holds_up_no_other() {
    in_child(|| {
        let (busy, other) = (limited(MIB), limited(MIB));
        let (all, all_of_other) = (take(&busy, MIB), take(&other, MIB));
        for _ in 0..2 {
            let request = Mutex::new(Some(Box::pin(busy.room(MIB)) as _));
            Arc::new(Greedy(busy.clone(), request)).wake();
        }
        let request = in_line(&other, MIB);
        drop((all, all_of_other));
        block_on(request).unwrap();
    });
}

struct Calling<F>(F);

impl<F: Fn() + Send + Sync + 'static> Wake for Calling<F> {
    fn wake(self: Arc<Self>) {
        (self.0)();
    }
}

fn in_line_calling(heap: &Heap, body: impl Fn() + Send + Sync + 'static) -> impl Sized {
    let (mut request, waker) = (heap.room(1), Waker::from(Arc::new(Calling(body))));
    assert!((Pin::new(&mut request).poll(&mut Context::from_waker(&waker))).is_pending());
    request
}

#[test]
fn a_waker_that_panics_holds_up_no_other() {
    in_child(|| {
        let heap = limited(MIB);
        let all = take(&heap, MIB);
        let _first = in_line_calling(&heap, || panic!("in a waker"));
        let second = in_line(&heap, 1);
        drop(all);
        block_on(second).unwrap();
    });
}

#[test]
fn a_waker_that_waits_for_room_does_not_wait_for_itself() {
    in_child(|| {
        let (heap, other, (send, receive)) = (limited(MIB), limited(MIB), mpsc::channel());
        let (all, _all_of_other) = (take(&heap, MIB), take(&other, MIB));
        let wait = move || send.send(other.wait_for_room(1, Duration::MAX)).unwrap();
        let (_first, second) = (in_line_calling(&heap, wait), in_line(&heap, 1));
        drop(all);
        block_on(second).unwrap();
        let error = receive.recv().unwrap().unwrap_err();
        assert_eq!(error.cause(), AllocCause::TimedOut);
    });
}

#[test]
fn thousands_of_inner_heaps_share_one_limit() {
    in_child(|| {
        let outer = limited(MIB);
        let all = take(&outer, MIB);
        let inner = |_| Heap::builder().within(&outer).build().unwrap();
        let requests = (0..3000).map(inner).map(|heap| in_line(&heap, 64 * KIB));
        let runtime = tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap();
        let tasks = requests.map(|request| runtime.spawn(async { request.await.map(drop) }));
        let tasks = Vec::from_iter(tasks);
        drop(all);
        for task in tasks {
            runtime.block_on(task).unwrap().unwrap();
        }
        assert_eq!(outer.stats().held_bytes, 0);
    });
}
