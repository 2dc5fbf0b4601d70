//! Keeps the buffers of `stdin` and `stdout` out of heaps that may be destroyed.
//!
//! glibc calls `malloc` for a stream's buffer at its first use. Where `malloc`
//! follows the heap stack, a first `printf` under `hppush` would leave `stdout`
//! pointing into that heap.

use core::ffi::c_int;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use tenure::Heap;

unsafe extern "C" {
    static mut stdin: *mut libc::FILE;
    static mut stdout: *mut libc::FILE;
    fn ftrylockfile(stream: *mut libc::FILE) -> c_int;
    fn funlockfile(stream: *mut libc::FILE);
    /// What a stream's first use calls. It leaves an existing buffer alone.
    fn _IO_doallocbuf(stream: *mut libc::FILE);
}

static IS_DUE: AtomicBool = AtomicBool::new(false);

/// Says that `malloc` follows the heap stack in this process.
pub fn note_malloc_is_ours() {
    IS_DUE.store(true, Relaxed);
}

/// Gives both streams their buffers, from the standard heap, before the first heap is created.
pub(crate) fn allocate_buffers() {
    if !IS_DUE.load(Relaxed) {
        return;
    }
    // SAFETY: the standard streams stay valid even when closed, and we hold each
    // one's lock. A stream that another thread has locked is getting its buffer.
    Heap::standard().enter(|| unsafe {
        for stream in [stdin, stdout] {
            if ftrylockfile(stream) == 0 {
                _IO_doallocbuf(stream);
                funlockfile(stream);
            }
        }
    });
    IS_DUE.store(false, Relaxed);
}
