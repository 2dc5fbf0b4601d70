//! Blocks that notice when something else writes to them.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::alloc::Layout;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{mem, slice, thread};

use tenure::{AllocError, Heap, Ptr};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
pub const SLICE: usize = 16 * KIB;
/// Large enough for a mapping of its own.
pub const HUGE: usize = 33 * MIB;
/// Sizes from the smallest class to a run of slices.
pub const SIZES: [usize; 8] = [1, 16, 100, 1000, 5000, 40 * KIB, 65 * KIB, MIB];

pub fn bytes(size: usize) -> Layout {
    Layout::from_size_align(size, 1).unwrap()
}

pub fn is_all(bytes: &[u8], value: u8) -> bool {
    // Comparing slices is quick in a debug build too.
    bytes.is_empty() || (bytes[0] == value && bytes[1..] == bytes[..bytes.len() - 1])
}

/// A live block, filled with a byte that is checked when it is dropped.
#[derive(Debug)]
pub struct Block {
    ptr: Ptr<u8>,
    size: usize,
    fill: u8,
    /// Whether what the block grows by must be zero. Otherwise it may not be read.
    grows_zeroed: bool,
}

impl Block {
    pub fn new(heap: &Heap, size: usize) -> Self {
        Self::try_new(heap, bytes(size)).unwrap()
    }

    pub fn try_new(heap: &Heap, layout: Layout) -> Result<Self, AllocError> {
        Self::made_by(layout, |layout| heap.alloc(layout))
    }

    pub fn in_default_heap(size: usize) -> Self {
        Self::made_by(bytes(size), tenure::alloc).unwrap()
    }

    /// `alloc` gives a new block of the layout, which this then owns.
    pub fn made_by(
        layout: Layout,
        alloc: impl FnOnce(Layout) -> Result<Ptr<u8>, AllocError>,
    ) -> Result<Self, AllocError> {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let fill = (MADE.fetch_add(1, Relaxed) % 255 + 1) as u8;
        let block = Self {
            ptr: alloc(layout)?,
            size: layout.size(),
            fill,
            grows_zeroed: false,
        };
        block.refill(layout);
        Ok(block)
    }

    /// Like `made_by`, and checks that the block arrives as zeros.
    pub fn zeroed_by(
        layout: Layout,
        alloc: impl FnOnce(Layout) -> Result<Ptr<u8>, AllocError>,
    ) -> Result<Self, AllocError> {
        Self::made_by(layout, |layout| {
            let ptr = alloc(layout)?;
            // SAFETY: the block is live, and this long.
            let contents = unsafe { slice::from_raw_parts(ptr.as_raw(), layout.size()) };
            assert!(is_all(contents, 0), "{layout:?} is not zero");
            Ok(ptr)
        })
    }

    fn refill(&self, layout: Layout) {
        assert_eq!(self.addr() % layout.align().max(16), 0, "{layout:?}");
        assert!(self.usable_size() >= self.size);
        // SAFETY: the block is live, and this long.
        unsafe { self.ptr.as_raw().write_bytes(self.fill, self.size) };
    }

    pub fn ptr(&self) -> Ptr<u8> {
        self.ptr
    }

    pub fn addr(&self) -> usize {
        self.ptr.addr()
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn usable_size(&self) -> usize {
        // SAFETY: the block is live.
        unsafe { tenure::usable_size(self.ptr) }
    }

    fn contents(&self) -> &[u8] {
        // SAFETY: the block is live, and this long.
        unsafe { slice::from_raw_parts(self.ptr.as_raw(), self.size) }
    }

    pub fn is_intact(&self) -> bool {
        is_all(self.contents(), self.fill)
    }

    /// Says whether `resize` and `move_to` are to check that the new tail is zero.
    pub fn growing_zeroed(&mut self, is_expected: bool) -> &mut Self {
        self.grows_zeroed = is_expected;
        self
    }

    /// Reallocates, and checks what was kept.
    pub fn resize(&mut self, layout: Layout) -> Result<(), AllocError> {
        // SAFETY: the block is live, and `moved` forgets the old address.
        let ptr = unsafe { tenure::realloc(self.ptr, layout) }?;
        self.moved(ptr, layout);
        Ok(())
    }

    /// Like `resize`, into `heap`.
    pub fn move_to(&mut self, heap: &Heap, layout: Layout) -> Result<(), AllocError> {
        // SAFETY: the block is live, and `moved` forgets the old address.
        let ptr = unsafe { heap.realloc_in(self.ptr, layout) }?;
        self.moved(ptr, layout);
        Ok(())
    }

    fn moved(&mut self, ptr: Ptr<u8>, layout: Layout) {
        let kept = self.size.min(layout.size());
        (self.ptr, self.size) = (ptr, layout.size());
        let (head, tail) = self.contents().split_at(kept);
        assert!(is_all(head, self.fill), "realloc lost the contents");
        assert!(
            !self.grows_zeroed || is_all(tail, 0),
            "the tail from {kept} of {layout:?} is not zero"
        );
        self.refill(layout);
    }

    pub fn leak(self) -> Ptr<u8> {
        mem::ManuallyDrop::new(self).ptr
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        assert!(
            self.is_intact() || thread::panicking(),
            "{self:?} was overwritten"
        );
        // SAFETY: the block is live, and ours.
        unsafe { tenure::free(self.ptr) };
    }
}

pub fn many(heap: &Heap, count: usize, size: usize) -> Vec<Block> {
    (0..count).map(|_| Block::new(heap, size)).collect()
}

/// A thread has a lane of a heap after this many calls on it, at the latest.
pub const CALLS_FOR_A_LANE: usize = 2048;

/// Makes enough calls for the calling thread to have a cache of `heap`, unless that is full.
pub fn earn_a_lane(heap: &Heap) {
    for _ in 0..CALLS_FOR_A_LANE / 2 + 1 {
        // SAFETY: the block is live, and is not used again.
        let _ = (heap.alloc(bytes(16))).map(|block| unsafe { tenure::free(block) });
    }
}

/// Allocates until `heap` refuses.
pub fn fill(heap: &Heap, size: usize) -> (Vec<Block>, AllocError) {
    let mut blocks = Vec::new();
    loop {
        match Block::try_new(heap, bytes(size)) {
            Ok(block) => blocks.push(block),
            Err(error) => return (blocks, error),
        }
        assert!(blocks.len() * size < 1024 * MIB, "the heap never refused");
    }
}

#[track_caller]
pub fn assert_empty_and_valid(heap: &Heap) {
    heap.validate().unwrap();
    let stats = heap.stats();
    assert_eq!((stats.live_blocks, stats.live_bytes), (0, 0));
}

/// Memory for `HeapBuilder::area` that is neither zero nor aligned to a slice.
pub fn dirty_area(size: usize) -> &'static mut [mem::MaybeUninit<u8>] {
    /// Keeps each area in a leak checker's sight.
    static AREAS: Mutex<Vec<Ptr<u8>>> = Mutex::new(Vec::new());
    let memory = Vec::leak(vec![0xA5_u8; size + 1]);
    AREAS.lock().unwrap().push(Ptr::new(memory.as_mut_ptr()));
    // SAFETY: the memory is leaked, so nothing reads it as `u8` again.
    unsafe { slice::from_raw_parts_mut(memory[1..].as_mut_ptr().cast(), size) }
}
