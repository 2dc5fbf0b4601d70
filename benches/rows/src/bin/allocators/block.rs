//! An owned block of any allocator, which the compiler cannot optimise away.

use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;
use std::marker::PhantomData;
use std::ptr::NonNull;

/// The smallest page of any supported system.
const PAGE: usize = 4096;

/// It does not hold its allocator, which would make the workloads' tables larger
/// for some contenders than for others.
#[must_use = "a block leaks unless it is freed"]
pub struct Block<A: ?Sized> {
    start: NonNull<u8>,
    size: usize,
    allocator: PhantomData<fn(&A)>,
}

// SAFETY: a block has one owner, and any thread may free it.
unsafe impl<A: ?Sized> Send for Block<A> {}

#[inline(always)]
fn layout(size: usize) -> Layout {
    debug_assert!((1..1 << 30).contains(&size));
    // SAFETY: 8 is a power of two, and the workloads' sizes are far from overflow.
    unsafe { Layout::from_size_align_unchecked(size, 8) }
}

impl<A: GlobalAlloc + ?Sized> Block<A> {
    /// Allocates `size` bytes, at least one, and writes the first.
    #[inline(always)]
    pub fn new(allocator: &A, size: usize) -> Self {
        // SAFETY: no workload asks for zero bytes.
        let start = unsafe { allocator.alloc(layout(size)) };
        let mut block = Self {
            // Hidden, so that the compiler cannot pair the call with its free and drop both.
            start: NonNull::new(black_box(start)).expect("out of memory"),
            size,
            allocator: PhantomData,
        };
        block.touch(0);
        block
    }

    #[inline(always)]
    pub fn free(self, allocator: &A) {
        // SAFETY: the block is consumed, and came from this type of allocator with this layout.
        unsafe { allocator.dealloc(self.start.as_ptr(), layout(self.size)) }
    }

    /// Grows the block and writes its last byte.
    #[inline(always)]
    pub fn grow(&mut self, allocator: &A, size: usize) {
        // SAFETY: as for `free`, and the old address is replaced at once.
        let start = unsafe { allocator.realloc(self.start.as_ptr(), layout(self.size), size) };
        self.start = NonNull::new(black_box(start)).expect("out of memory");
        self.size = size;
        self.touch(size - 1);
    }

    /// Writes to each page, so that the whole block is resident.
    pub fn touched(mut self) -> Self {
        (0..self.size).step_by(PAGE).for_each(|at| self.touch(at));
        self.touch(self.size - 1);
        self
    }

    #[inline(always)]
    pub fn first_byte(&self) -> u8 {
        // SAFETY: `new` wrote it.
        unsafe { self.start.read_volatile() }
    }

    #[inline(always)]
    fn touch(&mut self, offset: usize) {
        // SAFETY: each caller in this file passes an offset below the size.
        unsafe { self.start.add(offset).write_volatile(1) }
    }
}
