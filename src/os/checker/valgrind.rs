//! Memcheck's client requests. Each page is one of its memory pools.

use super::{Event, RED_ZONE};

// The numbers are those of valgrind.h and memcheck.h, which never change them.
const RUNNING_ON_VALGRIND: usize = 0x1001;
const CREATE_MEMPOOL: usize = 0x1303;
const DESTROY_MEMPOOL: usize = 0x1304;
const MEMPOOL_ALLOC: usize = 0x1305;
const MEMPOOL_FREE: usize = 0x1306;
const MEMPOOL_CHANGE: usize = 0x1309;
const MAKE_MEM_NOACCESS: usize = 0x4D43_0000;
const MAKE_MEM_UNDEFINED: usize = 0x4D43_0001;

pub(crate) fn is_running() -> bool {
    request(RUNNING_ON_VALGRIND, [0; 4]) != 0
}

pub(crate) fn tell(event: Event) {
    match event {
        Event::Mapped(_) => 0,
        Event::Allowed(bytes) => request(MAKE_MEM_UNDEFINED, [bytes.start, bytes.len(), 0, 0]),
        Event::Forbidden(bytes) => request(MAKE_MEM_NOACCESS, [bytes.start, bytes.len(), 0, 0]),
        Event::PageOpened { page } => request(CREATE_MEMPOOL, [page, RED_ZONE, 0, 0]),
        Event::PageClosed { page } => request(DESTROY_MEMPOOL, [page, 0, 0, 0]),
        Event::Allocated { page, bytes } => {
            request(MEMPOOL_ALLOC, [page, bytes.start, bytes.len(), 0])
        }
        Event::Freed { page, bytes } => request(MEMPOOL_FREE, [page, bytes.start, 0, 0]),
        // Memcheck gives up on blocks that overlap, so it keeps only the first byte of this one.
        Event::Subdivided { page, start } => request(MEMPOOL_CHANGE, [page, start, start, 1]),
    };
}

/// Valgrind's answer, or zero outside it.
fn request(code: usize, [first, second, third, fourth]: [usize; 4]) -> usize {
    let words = [code, first, second, third, fourth, 0];
    let mut answer = 0;
    // SAFETY: the rotations add up to whole turns, and the last instruction changes
    // nothing. Valgrind knows the sequence, reads `words`, and sets `answer`.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51",
            "xchg rbx, rbx",
            in("rax") words.as_ptr(),
            inout("rdx") answer,
            options(nostack),
        );
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!(
            "ror x12, x12, #3", "ror x12, x12, #13", "ror x12, x12, #51", "ror x12, x12, #61",
            "orr x10, x10, x10",
            in("x4") words.as_ptr(),
            inout("x3") answer,
            options(nostack),
        );
    }
    answer
}
