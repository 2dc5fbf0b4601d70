//! [`Buffer`], the room that a waiter gets.

use core::mem::MaybeUninit;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;
use core::{fmt, slice};
use std::io;

use super::Outcome;
use crate::heap::{self, room};

/// Bytes in one block of a heap, with the fixed capacity that [`Heap::room`](crate::Heap::room) was asked for.
///
/// It starts empty. Fill it through [`io::Write`], [`resize`](Self::resize), or with the `bytes`
/// feature through `BufMut`. That feature also turns it into `Bytes`, with no copy. Its whole
/// capacity counts against the heap until it, or the last slice of those `Bytes`, is dropped.
///
/// ```
/// use std::io::Read;
///
/// let heap = tenure::Heap::builder().limit(1 << 20).build()?;
/// let mut chunk = heap.wait_for_room(4096, std::time::Duration::MAX)?;
/// chunk.resize(chunk.capacity(), 0);
/// let count = (&b"a short file"[..]).read(&mut chunk)?;
/// chunk.resize(count, 0);
/// assert_eq!(*chunk, *b"a short file");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Signal safety
///
/// Any handler may use or drop one.
pub struct Buffer {
    start: NonNull<u8>,
    len: usize,
    capacity: usize,
}

// SAFETY: it owns its bytes, as a `Vec` does, and any thread may free the block.
unsafe impl Send for Buffer {}
// SAFETY: a shared one only reads.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// Gives `None` if the request must wait.
    ///
    /// # Safety
    ///
    /// The attempt was for `capacity` bytes, and nothing else has its block.
    #[inline]
    pub(super) unsafe fn of_attempt(attempt: room::Attempt, capacity: usize) -> Option<Outcome> {
        let len = 0;
        Some(attempt.transpose()?.map(|start| Self {
            start,
            len,
            capacity,
        }))
    }

    /// Has a profile show the caller's stack for it, and not the server's.
    pub(super) fn adopt(&self) {
        heap::adopt_sample(self.start);
    }

    /// The most that it can hold.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Shortens it to `len`, or fills it up to there with `byte`.
    ///
    /// # Panics
    ///
    /// Panics if `len` is above the capacity.
    #[track_caller]
    pub fn resize(&mut self, len: usize, byte: u8) {
        let capacity = self.capacity;
        assert!(
            len <= capacity,
            "a buffer of {capacity} bytes cannot hold {len}"
        );
        let more = len.saturating_sub(self.len);
        self.spare()[..more].fill(MaybeUninit::new(byte));
        self.len = len;
    }

    #[inline]
    fn spare(&mut self) -> &mut [MaybeUninit<u8>] {
        // SAFETY: the block is ours, and has `capacity` bytes.
        unsafe {
            let end = self.start.add(self.len).cast();
            slice::from_raw_parts_mut(end.as_ptr(), self.capacity - self.len)
        }
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the block is ours.
        unsafe { heap::free_block(self.start) };
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the first `len` bytes have been written.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and they are ours alone.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl AsRef<[u8]> for Buffer {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

/// Appends as much as fits, as a write to a slice does.
impl io::Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let spare = self.spare();
        let count = bytes.len().min(spare.len());
        // SAFETY: both have that many bytes, and `bytes` cannot lie in a buffer that we may change.
        unsafe { (spare.as_mut_ptr()).copy_from_nonoverlapping(bytes.as_ptr().cast(), count) };
        self.len += count;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer")
            .field("len", &self.len)
            .field("capacity", &self.capacity)
            .finish()
    }
}

// SAFETY: the chunk is the whole of the spare capacity, which `advance_mut` does not pass.
#[cfg(feature = "bytes")]
unsafe impl bytes::BufMut for Buffer {
    #[inline]
    fn remaining_mut(&self) -> usize {
        self.capacity - self.len
    }

    #[inline]
    unsafe fn advance_mut(&mut self, count: usize) {
        assert!(count <= self.remaining_mut(), "past the buffer's capacity");
        self.len += count;
    }

    #[inline]
    fn chunk_mut(&mut self) -> &mut bytes::buf::UninitSlice {
        self.spare().into()
    }
}

#[cfg(feature = "bytes")]
impl From<Buffer> for bytes::Bytes {
    fn from(buffer: Buffer) -> Self {
        // `Bytes` boxes its owner, and the thread may have entered the heap that is full.
        heap::in_library(|| Self::from_owner(buffer))
    }
}
