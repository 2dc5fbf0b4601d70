//! How many replaced 1 MiB values wait to be dropped. The values count themselves,
//! so every contender is measured alike, and none is taken at its word.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::time::Duration;

use arc_swap::ArcSwap;
use crossbeam_epoch::{Atomic, Owned};
use seize::Guard;
use tenure::{AtomicForeignPtr, ForeignPtr};
use tenure_rows::Request;

use crate::cells::beside_reader;

const SIZE: usize = 1 << 20;
const STORES: usize = 1000;

static LIVE: AtomicUsize = AtomicUsize::new(0);

/// One more live value, until it is dropped.
struct Counted;

impl Counted {
    fn new() -> Self {
        LIVE.fetch_add(1, Relaxed);
        Self
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        LIVE.fetch_sub(1, Relaxed);
    }
}

/// In MiB. The value in the cell is not garbage.
fn garbage() -> usize {
    LIVE.load(Relaxed) - 1
}

trait Value: Send + Sync + 'static {
    fn new() -> Self;
}

type Inline = (Counted, [u8; SIZE]);

impl Value for Inline {
    fn new() -> Self {
        (Counted::new(), [1; SIZE])
    }
}

/// A value whose bytes lie behind a pointer, where no cell can see their size.
type Boxed = (Counted, Vec<u8>);

impl Value for Boxed {
    fn new() -> Self {
        (Counted::new(), vec![1; SIZE])
    }
}

trait Cell: Sync {
    fn create() -> Self;
    fn replace(&self);
    fn read(&self);
    /// The library's one call for "reclaim now".
    fn settle(&self);
}

impl<V: Value> Cell for AtomicForeignPtr<V> {
    fn create() -> Self {
        Self::new(ForeignPtr::new(V::new())).unwrap()
    }

    fn replace(&self) {
        assert!(self.store(ForeignPtr::new(V::new())).is_ok());
    }

    fn read(&self) {
        black_box(&*self.load());
    }

    fn settle(&self) {
        tenure::epoch::barrier(Duration::from_secs(10)).unwrap();
    }
}

impl<V: Value> Cell for ArcSwap<V> {
    fn create() -> Self {
        Self::from_pointee(V::new())
    }

    fn replace(&self) {
        self.store(Arc::new(V::new()));
    }

    fn read(&self) {
        black_box(&**self.load());
    }

    fn settle(&self) {}
}

impl<V: Value> Cell for Atomic<V> {
    fn create() -> Self {
        Self::new(V::new())
    }

    fn replace(&self) {
        let new = Owned::new(V::new());
        let guard = &crossbeam_epoch::pin();
        // ORDERING: AcqRel publishes the value to `read` and to the next swap.
        let old = self.swap(new, AcqRel, guard);
        // SAFETY: the swap made `old` unreachable, and gave it to this thread alone.
        unsafe { guard.defer_destroy(old) };
    }

    fn read(&self) {
        // ORDERING: Acquire pairs with the swap in `replace`.
        black_box(self.load(Acquire, &crossbeam_epoch::pin()));
    }

    fn settle(&self) {
        crossbeam_epoch::pin().flush();
    }
}

struct Seized<V> {
    value: AtomicPtr<V>,
    collector: seize::Collector,
}

impl<V: Value> Cell for Seized<V> {
    fn create() -> Self {
        Self {
            value: AtomicPtr::new(Box::into_raw(Box::new(V::new()))),
            collector: seize::Collector::new(),
        }
    }

    fn replace(&self) {
        let new = Box::into_raw(Box::new(V::new()));
        let guard = self.collector.enter();
        // ORDERING: AcqRel publishes the value to `read` and to the next swap.
        let old = guard.swap(&self.value, new, AcqRel);
        // SAFETY: `old` came from a `Box`, and the swap made it unreachable.
        unsafe { guard.defer_retire(old, seize::reclaim::boxed) };
    }

    fn read(&self) {
        // ORDERING: Acquire pairs with the swap in `replace`.
        black_box(self.collector.enter().protect(&self.value, Acquire));
    }

    fn settle(&self) {
        self.collector.enter().flush();
    }
}

#[derive(Clone, Copy)]
enum Figure {
    Peak,
    PeakBesideReader,
    Left,
}

fn measure<C: Cell>(figure: Figure) -> f64 {
    let cell = C::create();
    let replace = |_| {
        cell.replace();
        garbage()
    };
    let peak = || (0..STORES).map(replace).max().unwrap();
    let mib = match figure {
        Figure::Peak => peak(),
        Figure::PeakBesideReader => beside_reader(|| cell.read(), peak),
        Figure::Left => {
            peak();
            cell.settle();
            garbage()
        }
    };
    mib as f64
}

fn compare<V: Value>(request: &Request, figure: Figure) {
    request.isolate("tenure", || measure::<AtomicForeignPtr<V>>(figure));
    request.isolate("crossbeam-epoch", || measure::<Atomic<V>>(figure));
    if request.all_peers {
        request.isolate("seize", || measure::<Seized<V>>(figure));
        request.isolate("arc-swap", || measure::<ArcSwap<V>>(figure));
    }
}

pub fn peak(request: &Request) {
    compare::<Inline>(request, Figure::Peak);
}

pub fn left(request: &Request) {
    compare::<Inline>(request, Figure::Left);
}

pub fn peak_beside_reader(request: &Request) {
    compare::<Inline>(request, Figure::PeakBesideReader);
}

pub fn peak_of_boxed(request: &Request) {
    compare::<Boxed>(request, Figure::Peak);
}
