//! The registers that a walk follows, and calling a function on another stack.

use core::arch::asm;

use gimli::{Register, Vendor};

#[cfg(target_arch = "x86_64")]
mod names {
    use super::*;

    pub(crate) const STACK: Register = gimli::X86_64::RSP;
    pub(crate) const FRAME: Register = gimli::X86_64::RBP;
    pub(crate) const RETURN: Register = gimli::X86_64::RA;
    pub(crate) const VENDOR: Vendor = Vendor::Default;
}

#[cfg(target_arch = "aarch64")]
mod names {
    use super::*;

    pub(crate) const STACK: Register = gimli::AArch64::SP;
    pub(crate) const FRAME: Register = gimli::AArch64::X29;
    pub(crate) const RETURN: Register = gimli::AArch64::X30;
    pub(crate) const VENDOR: Vendor = Vendor::AArch64;
}

pub(super) use names::{FRAME, RETURN, STACK, VENDOR};

/// The bits of a return address that are no signature.
pub(super) const ADDRESS_MASK: usize = match cfg!(target_arch = "aarch64") {
    true => (1 << 48) - 1,
    false => usize::MAX,
};

/// One frame's registers. Compilers describe frames by no others, outside a prologue.
#[derive(Clone, Copy)]
pub(super) struct Registers {
    /// An address inside the instruction that the frame is running.
    pub(super) code: usize,
    pub(super) stack: usize,
    pub(super) frame: usize,
}

impl Registers {
    /// Those of the calling function, which must not return while they are in use.
    #[inline(always)]
    pub(super) fn here() -> Self {
        let (code, stack, frame);
        // SAFETY: this only reads registers. The outputs are named so that none is the frame pointer.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!(
                "lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp",
                out("rax") code, out("rcx") stack, out("rdx") frame,
                options(preserves_flags),
            );
            #[cfg(target_arch = "aarch64")]
            asm!(
                "adr x0, .", "mov x1, sp", "mov x2, x29",
                out("x0") code, out("x1") stack, out("x2") frame,
                options(preserves_flags),
            );
        }
        Self { code, stack, frame }
    }

    pub(super) fn get(&self, register: Register) -> Option<usize> {
        match register {
            STACK => Some(self.stack),
            FRAME => Some(self.frame),
            _ => None,
        }
    }
}

/// Calls `function` with `argument`, on the stack that ends at `top`.
///
/// # Safety
///
/// The stack is the caller's alone, is aligned to 16 bytes, and is deep enough. The call is sound.
#[inline(always)]
pub(super) unsafe fn call_on<T>(
    top: *mut u8,
    function: unsafe extern "C" fn(*mut T),
    argument: *mut T,
) {
    // SAFETY: the callee preserves the register that keeps the old stack, and cannot unwind.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "mov r12, rsp", "mov rsp, rsi", "call rax", "mov rsp, r12",
            in("rdi") argument, in("rsi") top, in("rax") function, out("r12") _,
            clobber_abi("C"),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "mov x20, sp", "mov sp, x1", "blr x2", "mov sp, x20",
            in("x0") argument, in("x1") top, in("x2") function, out("x20") _,
            clobber_abi("C"),
        );
    }
}
