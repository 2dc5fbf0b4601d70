//! What walking a stack needs of Linux: the modules' tables, a test of an address, and a signal mask.

use core::arch::asm;
use core::ffi::{c_int, c_void};
use core::ptr::{self, NonNull};
use core::slice;

use libc::{Elf64_Ehdr, Elf64_Phdr};

use super::errno::keeping_errno;
use super::system::compare_word;

/// `struct dl_find_object` in `<dlfcn.h>`.
#[repr(C)]
struct Found {
    flags: u64,
    mapping: [usize; 2],
    object: *const c_void,
    eh_frame_hdr: *mut u8,
    reserved: [u64; 7],
}

/// `_dl_find_object`, which came with glibc 2.35. It takes no lock, and any handler may call it.
fn find_object() -> Option<unsafe extern "C" fn(*const c_void, *mut Found) -> c_int> {
    let address: *const ();
    // SAFETY: stable Rust cannot declare a weak symbol, so this reads its slot in the global
    // offset table. That is null or the function, from before any code runs.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            ".weak _dl_find_object",
            "mov {0}, qword ptr [rip + _dl_find_object@GOTPCREL]",
            out(reg) address,
            options(pure, nomem, nostack, preserves_flags),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            ".weak _dl_find_object",
            "adrp {0}, :got:_dl_find_object",
            "ldr {0}, [{0}, :got_lo12:_dl_find_object]",
            out(reg) address,
            options(pure, nomem, nostack, preserves_flags),
        );
        core::mem::transmute(address)
    }
}

/// The `.eh_frame_hdr` section of the module that has code at `address`.
///
/// Without `_dl_find_object`, only the main program and the module of this code are known.
pub(crate) fn unwind_index(address: usize) -> Option<NonNull<u8>> {
    let Some(find) = find_object() else {
        return permanent_unwind_index(address);
    };
    let mut found = core::mem::MaybeUninit::<Found>::uninit();
    // SAFETY: the function only compares the address, and on success sets the field.
    unsafe {
        (find(ptr::without_provenance(address), found.as_mut_ptr()) == 0).then_some(())?;
        NonNull::new((*found.as_ptr()).eh_frame_hdr)
    }
}

fn permanent_unwind_index(address: usize) -> Option<NonNull<u8>> {
    unsafe extern "C" {
        /// The linker puts this at the start of each module.
        static __ehdr_start: Elf64_Ehdr;
    }
    let search = |headers: usize, count: usize, bias: &dyn Fn(&Elf64_Phdr) -> Option<usize>| {
        // SAFETY: the loader has mapped and so exposed this many headers, for as long as we run.
        let headers: &[Elf64_Phdr] =
            unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(headers), count) };
        let bias = headers.iter().find_map(bias).unwrap_or(0);
        let start = |header: &Elf64_Phdr| bias.wrapping_add(header.p_vaddr as usize);
        let of_type = |kind| headers.iter().filter(move |header| header.p_type == kind);
        of_type(libc::PT_LOAD)
            .find(|header| address.wrapping_sub(start(header)) < header.p_memsz as usize)?;
        let index = start(of_type(libc::PT_GNU_EH_FRAME).next()?);
        NonNull::new(ptr::with_exposed_provenance_mut(index))
    };
    let bias_if = |kind, actual: usize| {
        move |header: &Elf64_Phdr| {
            (header.p_type == kind).then(|| actual.wrapping_sub(header.p_vaddr as usize))
        }
    };
    // SAFETY: the header is mapped, and never changes.
    let own = unsafe { &__ehdr_start };
    let start = ptr::from_ref(own).addr();
    let headers = start + own.e_phoff as usize;
    search(headers, own.e_phnum.into(), &bias_if(libc::PT_LOAD, start)).or_else(|| {
        // SAFETY: the call has no conditions.
        let entry = |name| keeping_errno(|| unsafe { libc::getauxval(name) }) as usize;
        let headers = Some(entry(libc::AT_PHDR)).filter(|&headers| headers != 0)?;
        let count = entry(libc::AT_PHNUM);
        search(headers, count, &bias_if(libc::PT_PHDR, headers))
    })
}

/// Whether the kernel can read the four bytes at an aligned address. False where it will not say.
pub(crate) fn is_readable(address: usize) -> bool {
    matches!(compare_word(address, 0), Ok(()) | Err(libc::EAGAIN))
}

/// Holds the calling thread's signals back until it is dropped.
pub(crate) struct HeldSignals(u64);

impl HeldSignals {
    /// Those that an instruction raises stay as they are, for to block one makes it fatal.
    const HELD: u64 = !(1 << (libc::SIGILL - 1)
        | 1 << (libc::SIGTRAP - 1)
        | 1 << (libc::SIGBUS - 1)
        | 1 << (libc::SIGFPE - 1)
        | 1 << (libc::SIGSEGV - 1)
        | 1 << (libc::SIGSYS - 1));

    pub(crate) fn new() -> Option<Self> {
        change_mask(libc::SIG_BLOCK, Self::HELD).map(Self)
    }
}

impl Drop for HeldSignals {
    fn drop(&mut self) {
        change_mask(libc::SIG_SETMASK, self.0);
    }
}

/// Returns the old mask. The C library's call would let its own signals through.
fn change_mask(how: c_int, mask: u64) -> Option<u64> {
    let mut old = 0_u64;
    let (new, out) = (&raw const mask, &raw mut old);
    // SAFETY: the kernel reads one set of 8 bytes, and writes another.
    let call = || unsafe { libc::syscall(libc::SYS_rt_sigprocmask, how, new, out, 8_usize) };
    (keeping_errno(call) == 0).then_some(old)
}

#[cfg(all(test, not(tenure_model)))]
mod tests {
    use super::*;

    #[test]
    fn the_program_is_found_without_the_loaders_help() {
        let own = (change_mask as *const ()).addr();
        assert!(permanent_unwind_index(own).is_some());
        assert_eq!(permanent_unwind_index(own), unwind_index(own));
        assert_eq!(permanent_unwind_index(4096), None);
    }
}
