//! Reads words of a stack whose bounds nobody knows: a thread's, a coroutine's or a handler's.

use core::arch::asm;

use crate::os::unwind::is_readable;

/// No system has smaller pages.
const PAGE: usize = 4096;

/// Asks the kernel before it reads from another page, so a wrong table cannot cause a fault.
pub(super) struct Stack {
    /// The two pages that were last found readable. A frame's words may lie on both.
    pages: [usize; 2],
}

impl Stack {
    /// `pointer` is a stack pointer that is in use.
    pub(super) fn at(pointer: usize) -> Self {
        Self {
            pages: [pointer / PAGE; 2],
        }
    }

    pub(super) fn read(&mut self, address: usize) -> Option<usize> {
        (address % size_of::<usize>() == 0).then_some(())?;
        if !self.pages.contains(&(address / PAGE)) {
            is_readable(address).then_some(())?;
            self.pages = [address / PAGE, self.pages[0]];
        }
        let word;
        // SAFETY: the page is readable. The word belongs to no Rust value, so assembly reads it.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("mov {}, [{}]", lateout(reg) word, in(reg) address, options(nostack, readonly, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            asm!("ldr {}, [{}]", lateout(reg) word, in(reg) address, options(nostack, readonly, preserves_flags));
        }
        Some(word)
    }
}
