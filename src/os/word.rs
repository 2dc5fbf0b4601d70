//! Thread-local pointers that a signal handler may read and write.
//!
//! They have no destructor, so using one registers nothing, and they work
//! until the thread's last instruction.
//!
//! No model can check the orderings here, for they order a thread only against its handlers.

/// Declares a module whose `get` and `set` reach one thread-local pointer.
/// It starts as null, or as the address of the static that is given.
macro_rules! thread_word {
    ($(#[$attribute:meta])* $vis:vis mod $name:ident: *const $type:ty $(= &$first:path)?;) => {
        $(#[$attribute])*
        #[allow(dead_code, reason = "each word uses a part")]
        $vis mod $name {
            use core::sync::atomic::Ordering::{Relaxed, SeqCst};

            #[allow(unused_imports, reason = "for the caller's type and static")]
            use super::*;
            use $crate::sync::plain::{AtomicPtr, compiler_fence};

            $crate::os::word::storage!($type $(, $first)?);

            #[inline(always)]
            pub(crate) fn get() -> *const $type {
                with(|word| word.load(Relaxed))
            }

            #[inline(always)]
            pub(crate) fn set(value: *const $type) {
                // ORDERING: the fences keep the store in place for this thread's handlers.
                compiler_fence(SeqCst);
                with(|word| word.store(value.cast_mut(), Relaxed));
                compiler_fence(SeqCst);
            }

            /// Stores `new` unless a handler has changed the word from `old`.
            pub(crate) fn replace(old: *const $type, new: *const $type) -> bool {
                let (old, new) = (old.cast_mut(), new.cast_mut());
                // ORDERING: SeqCst keeps the exchange in place for this thread's handlers.
                with(|word| word.compare_exchange(old, new, SeqCst, Relaxed)).is_ok()
            }
        }
    };
}
pub(crate) use thread_word;

#[cfg(not(tenure_static_tls))]
macro_rules! storage {
    (@first) => { AtomicPtr::new(core::ptr::null_mut()) };
    (@first $first:path) => { AtomicPtr::new((&raw const $first).cast_mut()) };
    ($type:ty $(, $first:path)?) => {
        $crate::sync::local! {
            static WORD: AtomicPtr<$type> = $crate::os::word::storage!(@first $($first)?);
        }

        #[inline(always)]
        fn with<R>(access: impl Fn(&AtomicPtr<$type>) -> R + Copy) -> R {
            // Only loom ever refuses, while it destroys a thread's locals.
            WORD.try_with(access)
                .unwrap_or_else(|_| access(&$crate::os::word::storage!(@first $($first)?)))
        }
    };
}

/// The initial-exec model, in which the loader never allocates on first access.
#[cfg(tenure_static_tls)]
macro_rules! storage {
    (@first) => { ".quad 0" };
    (@first $first:path) => { ".quad {first}" };
    ($type:ty $(, $first:path)?) => {
        /// Lends its mangled name, which no other word or copy of the crate shares.
        static UNIQUE: u8 = 0;

        core::arch::global_asm!(
            ".pushsection .tdata.tenure,\"awT\",@progbits",
            ".p2align 3",
            ".globl {unique}.word",
            ".hidden {unique}.word",
            "{unique}.word:",
            $crate::os::word::storage!(@first $($first)?),
            ".popsection",
            unique = sym UNIQUE,
            $(first = sym $first,)?
        );

        #[inline(always)]
        fn with<R>(access: impl Fn(&AtomicPtr<$type>) -> R + Copy) -> R {
            let word: *const AtomicPtr<$type>;
            // SAFETY: this is the ABI's initial-exec sequence for the word above,
            // which is aligned, initialized, and lives as long as the thread.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                core::arch::asm!(
                    "mov {word}, qword ptr fs:[0]",
                    "add {word}, qword ptr [rip + {unique}.word@GOTTPOFF]",
                    word = out(reg) word,
                    unique = sym UNIQUE,
                    options(pure, nomem, nostack),
                );
                #[cfg(target_arch = "aarch64")]
                core::arch::asm!(
                    "mrs {word}, tpidr_el0",
                    "adrp {offset}, :gottprel:{unique}.word",
                    "ldr {offset}, [{offset}, :gottprel_lo12:{unique}.word]",
                    "add {word}, {word}, {offset}",
                    word = out(reg) word,
                    offset = out(reg) _,
                    unique = sym UNIQUE,
                    options(pure, nomem, nostack),
                );
                access(&*word)
            }
        }
    };
}
pub(crate) use storage;
