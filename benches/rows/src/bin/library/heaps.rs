//! Heaps against mimalloc's heaps.

use std::alloc::Layout;
use std::hint::black_box;
use std::iter;

use tenure_rows::memory::{KIB, resident};
use tenure_rows::{Contest, Plan, Request, Sample};

const BLOCK: Layout = Layout::new::<[u64; 8]>();

trait Heap: Sized {
    fn create() -> Self;

    fn allocate(&self) -> *mut u8;

    /// # Safety
    ///
    /// `block` is a live block of this heap.
    unsafe fn free(&self, block: *mut u8);

    /// Frees every block at once. The rows keep no address beyond it.
    fn end(self);

    #[inline(always)]
    fn written_block(&self) -> *mut u8 {
        let block = black_box(self.allocate());
        // SAFETY: the block is fresh and not empty.
        unsafe { block.write_volatile(1) };
        block
    }

    #[inline(always)]
    fn pair(&self) {
        // SAFETY: the block is this heap's, and is not used again.
        unsafe { self.free(self.written_block()) }
    }
}

impl Heap for tenure::Heap {
    fn create() -> Self {
        Self::new().unwrap()
    }

    #[inline(always)]
    fn allocate(&self) -> *mut u8 {
        self.alloc(BLOCK).unwrap().as_raw()
    }

    #[inline(always)]
    unsafe fn free(&self, block: *mut u8) {
        // SAFETY: the caller's contract is the callee's.
        unsafe { tenure::free(tenure::Ptr::new(block)) }
    }

    fn end(self) {
        // SAFETY: no block of the heap is used again.
        assert!(unsafe { self.destroy() }.is_ok());
    }
}

impl Heap for mimalloc::Heap {
    fn create() -> Self {
        Self::new()
    }

    #[inline(always)]
    fn allocate(&self) -> *mut u8 {
        let block = self.alloc(BLOCK);
        assert!(!block.is_null());
        block
    }

    #[inline(always)]
    unsafe fn free(&self, block: *mut u8) {
        // SAFETY: the caller's contract is the callee's, and every block has this layout.
        unsafe { self.dealloc(block, BLOCK) }
    }

    fn end(self) {
        // SAFETY: no block of the heap is used again.
        unsafe { self.destroy() }
    }
}

fn live_once<H: Heap>(blocks: usize) {
    let heap = H::create();
    (0..blocks).for_each(|_| _ = heap.written_block());
    heap.end();
}

pub fn life(request: &Request) {
    fn round<H: Heap>(plan: Plan, blocks: usize) -> Sample {
        plan.run(|clock, _| clock.repeat(blocks, || live_once::<H>(blocks)))
    }
    let blocks = 1000 * request.scale;
    Contest::new(request)
        .with("tenure", |plan| round::<tenure::Heap>(plan, blocks))
        .with("mimalloc", |plan| round::<mimalloc::Heap>(plan, blocks))
        .run();
}

/// A pair on each of `count` heaps in turn.
fn rotate(request: &Request, count: usize) {
    fn round<H: Heap>(plan: Plan, count: usize) -> Sample {
        plan.run(|clock, _| {
            let heaps: Vec<H> = iter::repeat_with(H::create).take(count).collect();
            let turns: Vec<&H> = heaps.iter().cycle().take(count.max(1000)).collect();
            clock.repeat(turns.len(), || turns.iter().for_each(|heap| heap.pair()));
            heaps.into_iter().for_each(H::end);
        })
    }
    Contest::new(request)
        .with("tenure", |plan| round::<tenure::Heap>(plan, count))
        .with("mimalloc", |plan| round::<mimalloc::Heap>(plan, count))
        .run();
}

pub fn pair(request: &Request) {
    rotate(request, 1);
}

pub fn alternate(request: &Request) {
    rotate(request, 2);
}

pub fn many(request: &Request) {
    rotate(request, 100 * request.scale);
}

fn kib_each<H: Heap>(count: usize) -> f64 {
    let before = resident();
    let heaps: Vec<H> = iter::repeat_with(H::create).take(count).collect();
    heaps.iter().for_each(|heap| _ = heap.written_block());
    let each = (resident() - before) / count as f64 / KIB;
    heaps.into_iter().for_each(H::end);
    each
}

pub fn kib_per_heap(request: &Request) {
    const HEAPS: usize = 1000;
    request.isolate("tenure", || kib_each::<tenure::Heap>(HEAPS));
    request.isolate("mimalloc", || {
        // Its best case: huge pages would make each heap's untouched space resident.
        // SAFETY: this option takes no pointer.
        let status = unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, 1_u64, 0_u64, 0_u64, 0_u64) };
        assert_eq!(status, 0);
        kib_each::<mimalloc::Heap>(HEAPS)
    });
}

pub fn kib_per_heap_of_many(request: &Request) {
    request.isolate("tenure", || kib_each::<tenure::Heap>(100_000));
}

pub fn bytes_per_heap_gone(request: &Request) {
    fn growth<H: Heap>() -> f64 {
        const HEAPS: usize = 20_000;
        let come_and_go = |heaps| {
            (0..heaps).for_each(|_| live_once::<H>(10));
            resident()
        };
        let settled = come_and_go(HEAPS / 4);
        (come_and_go(HEAPS) - settled) / HEAPS as f64
    }
    request.isolate("tenure", growth::<tenure::Heap>);
    request.isolate("mimalloc", growth::<mimalloc::Heap>);
}
