//! Thread-local storage on Linux, for x86-64 and AArch64.
//!
//! It is found through a TLS descriptor. In an executable the linker turns the lookup into a
//! constant. In a shared library it is a short call into the loader, which may allocate on a
//! thread's first use and never after. `__tls_get_addr`, which the compiler would call, may
//! allocate again after any `dlopen` or `dlclose`.
//!
//! The `static-tls` feature selects the initial-exec model, in which even the first use is a load.
//!
//! A lookup is `readonly` and not `nomem`: the compiler may share one between reads, but not
//! across a write or an unknown call, and a switch of fibers is both.

use core::arch::asm;
use core::marker::PhantomData;
use core::ptr;

#[cfg(target_arch = "x86_64")]
use crate::sync::plain::AtomicPtr;

macro_rules! storage {
    ($name:ident: $type:ty = $first:expr) => {
        #[inline(always)]
        fn $name() -> $crate::os::tls::Found<$type> {
            #[unsafe(link_section = ".tdata.tenure")]
            static IMAGE: $crate::os::tls::Image<$type> = $crate::os::tls::Image($first);

            let offset;
            // SAFETY: `IMAGE` is in a thread-local section, so this gives the distance from the
            // thread pointer to the calling thread's copy of it.
            unsafe {
                $crate::os::tls::look_up!(offset, IMAGE);
                $crate::os::tls::Found::at(offset)
            }
        }
    };
}
pub(crate) use storage;

/// What each thread's copy starts as. It has no ordinary address, so nothing may refer to it.
#[repr(transparent)]
pub(crate) struct Image<T>(pub(crate) T);

// SAFETY: a thread reaches only its own copy.
unsafe impl<T> Sync for Image<T> {}

#[cfg(all(target_arch = "x86_64", not(feature = "static-tls")))]
macro_rules! look_up {
    ($offset:ident, $image:path) => {
        // The ABI says that the call changes only `rax`, but glibc before 2.40 lets a thread's
        // first call change vector registers.
        core::arch::asm!(
            "lea rax, [rip + {image}@TLSDESC]",
            "call qword ptr [rax + {image}@TLSCALL]",
            image = sym $image,
            out("rax") $offset,
            out("xmm0") _, out("xmm1") _, out("xmm2") _, out("xmm3") _,
            out("xmm4") _, out("xmm5") _, out("xmm6") _, out("xmm7") _,
            out("xmm8") _, out("xmm9") _, out("xmm10") _, out("xmm11") _,
            out("xmm12") _, out("xmm13") _, out("xmm14") _, out("xmm15") _,
            out("zmm16") _, out("zmm17") _, out("zmm18") _, out("zmm19") _,
            out("zmm20") _, out("zmm21") _, out("zmm22") _, out("zmm23") _,
            out("zmm24") _, out("zmm25") _, out("zmm26") _, out("zmm27") _,
            out("zmm28") _, out("zmm29") _, out("zmm30") _, out("zmm31") _,
            out("k1") _, out("k2") _, out("k3") _, out("k4") _,
            out("k5") _, out("k6") _, out("k7") _, out("k0") _,
            options(pure, readonly),
        )
    };
}

#[cfg(all(target_arch = "x86_64", feature = "static-tls"))]
macro_rules! look_up {
    ($offset:ident, $image:path) => {
        core::arch::asm!(
            "mov {offset}, qword ptr [rip + {image}@GOTTPOFF]",
            image = sym $image,
            offset = out(reg) $offset,
            options(pure, nomem, nostack, preserves_flags),
        )
    };
}

#[cfg(all(target_arch = "aarch64", not(feature = "static-tls")))]
macro_rules! look_up {
    ($offset:ident, $image:path) => {
        core::arch::asm!(
            "adrp x0, :tlsdesc:{image}",
            "ldr x1, [x0, :tlsdesc_lo12:{image}]",
            "add x0, x0, :tlsdesc_lo12:{image}",
            ".tlsdesccall {image}",
            "blr x1",
            image = sym $image,
            out("x0") $offset,
            out("x1") _,
            out("x30") _,
            options(pure, readonly),
        )
    };
}

#[cfg(all(target_arch = "aarch64", feature = "static-tls"))]
macro_rules! look_up {
    ($offset:ident, $image:path) => {
        core::arch::asm!(
            "adrp {offset}, :gottprel:{image}",
            "ldr {offset}, [{offset}, :gottprel_lo12:{image}]",
            image = sym $image,
            offset = out(reg) $offset,
            options(pure, nomem, nostack, preserves_flags),
        )
    };
}
pub(crate) use look_up;

/// The calling thread's `T`, by its distance from the thread pointer.
pub(crate) struct Found<T>(usize, PhantomData<*const T>);

impl<T> Found<T> {
    /// # Safety
    ///
    /// The `T` lies at this offset, and the result is used on this thread.
    #[inline(always)]
    pub(crate) unsafe fn at(offset: usize) -> Self {
        Self(offset, PhantomData)
    }

    #[inline(always)]
    pub(crate) fn with<R>(self, access: impl FnOnce(&T) -> R) -> R {
        let thread: usize;
        // SAFETY: this reads the thread pointer. The copy is aligned and initialized, and lives
        // as long as the thread, in memory that the loader made and so has exposed.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!(
                "mov {thread}, qword ptr fs:[0]",
                thread = out(reg) thread,
                options(pure, readonly, nostack, preserves_flags),
            );
            #[cfg(target_arch = "aarch64")]
            asm!(
                "mrs {thread}, tpidr_el0",
                thread = out(reg) thread,
                options(pure, readonly, nostack, preserves_flags),
            );
            access(&*ptr::with_exposed_provenance(thread.wrapping_add(self.0)))
        }
    }
}

/// An instruction can add the thread pointer by itself here.
#[cfg(target_arch = "x86_64")]
impl<const COUNT: usize> Found<[AtomicPtr<()>; COUNT]> {
    #[inline(always)]
    pub(crate) fn read<const INDEX: usize>(self) -> *const () {
        const { assert!(INDEX < COUNT) };
        let value;
        // SAFETY: the word is this thread's, and one instruction is atomic against its handlers.
        unsafe {
            asm!(
                "mov {value}, qword ptr fs:[{offset} + {place}]",
                value = lateout(reg) value,
                offset = in(reg) self.0,
                place = const INDEX * size_of::<usize>(),
                options(pure, readonly, nostack, preserves_flags),
            );
        }
        value
    }

    #[inline(always)]
    pub(crate) fn write<const INDEX: usize>(self, value: *const ()) {
        const { assert!(INDEX < COUNT) };
        // SAFETY: as in `read`.
        unsafe {
            asm!(
                "mov qword ptr fs:[{offset} + {place}], {value}",
                value = in(reg) value,
                offset = in(reg) self.0,
                place = const INDEX * size_of::<usize>(),
                options(nostack, preserves_flags),
            );
        }
    }
}
