//! Stackful coroutines that suspend inside a heap, an arena or a scope, under `Tenure`.

#[path = "../support/mod.rs"]
mod support;

mod arenas;
mod heaps;
mod scopes;

use std::hint::black_box;
use std::sync::mpsc;
use std::thread;

use corosensei::{Coroutine, CoroutineResult, Yielder};
use tenure::{Heap, Ptr, Tenure};

#[global_allocator]
static ALLOCATOR: Tenure = Tenure;

type Pause = Yielder<(), ()>;

struct Fiber(Coroutine<(), (), ()>);

// SAFETY: a fiber here holds only what is `Send`, and borrows of it.
unsafe impl Send for Fiber {}

impl Fiber {
    /// Runs `body` up to its first pause.
    fn start(body: impl FnOnce(&Pause) + Send + 'static) -> Self {
        let mut fiber = Self(Coroutine::new(|pause, ()| body(pause)));
        assert!(!fiber.step());
        fiber
    }

    /// Returns whether the fiber has finished.
    fn step(&mut self) -> bool {
        self.0.resume(()) == CoroutineResult::Return(())
    }

    fn finish(mut self) {
        while !self.step() {}
    }

    fn finish_elsewhere(self) {
        elsewhere(|| self.finish());
    }
}

/// Runs `work` on a new thread, and waits for it to exit.
fn elsewhere<R: Send + 'static>(work: impl FnOnce() -> R + Send + 'static) -> R {
    // std's records of the thread should not land in a heap under test.
    Heap::standard().enter(|| thread::spawn(work).join().unwrap())
}

/// Whether the calling thread's next small allocation comes from `heap`.
fn allocates_in(heap: &Heap) -> bool {
    let mut block = black_box(Box::new([0_u8; 40]));
    heap.contains(Ptr::new(block.as_mut_ptr()))
}

/// Passes fibers between two threads that allocate between steps, `width` at a time.
fn pass_around(count: usize, width: usize, start: impl Fn(usize) -> Fiber + Sync) {
    let churn = || {
        let blocks: Vec<_> = (0..40_u8).map(|n| vec![n; 24 + usize::from(n)]).collect();
        assert!(
            (0..)
                .zip(&blocks)
                .all(|(n, block)| block.iter().all(|&byte| byte == n))
        );
    };
    let (sender, fibers) = mpsc::sync_channel::<Fiber>(width);
    thread::scope(|scope| {
        scope.spawn(|| {
            for mut fiber in fibers {
                while !fiber.step() {
                    churn();
                }
            }
        });
        let starter = scope.spawn(|| {
            let sender = sender;
            for number in 0..count {
                sender.send(start(number)).unwrap();
                churn();
            }
        });
        starter.join().unwrap();
    });
}
