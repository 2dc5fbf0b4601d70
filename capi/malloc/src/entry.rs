//! Exports the functions of `allocate.rs`, and tells each who called it.
//!
//! Rust 1.85 cannot read a return address, so a stub in assembly passes it as one more argument.
//! The stubs are exported by way of `tenure_malloc_exports`, which lists the same names.

use core::ffi::{c_char, c_int, c_void};

use libc::wchar_t;
use tenure_malloc_exports as _;

use crate::allocate;
use crate::caller::Caller;

/// Copies the return address to the register that follows the given arguments.
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
macro_rules! pass_caller {
    ($a:ident) => { pass_caller!(in "rsi") };
    ($a:ident $b:ident) => { pass_caller!(in "rdx") };
    ($a:ident $b:ident $c:ident) => { pass_caller!(in "rcx") };
    (in $register:literal) => { concat!("endbr64; mov ", $register, ", [rsp]; jmp {body}") };
}

#[cfg(target_arch = "aarch64")]
#[rustfmt::skip]
macro_rules! pass_caller {
    ($a:ident) => { pass_caller!(in "x1") };
    ($a:ident $b:ident) => { pass_caller!(in "x2") };
    ($a:ident $b:ident $c:ident) => { pass_caller!(in "x3") };
    (in $register:literal) => { concat!("bti c; mov ", $register, ", x30; b {body}") };
}

macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),+) -> $result:ty;)*) => {$(
        // The stub relies on this signature.
        const _: unsafe extern "C" fn($($type,)+ Caller) -> $result = allocate::$name;

        #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
        core::arch::global_asm!(
            ".pushsection .text.tenure_stubs,\"ax\",@progbits",
            ".p2align 4",
            concat!(".globl ", stringify!($name)),
            concat!(".type ", stringify!($name), ",@function"),
            concat!(stringify!($name), ":"),
            ".cfi_startproc",
            pass_caller!($($argument)+),
            ".cfi_endproc",
            concat!(".size ", stringify!($name), ", . - ", stringify!($name)),
            ".popsection",
            body = sym allocate::$name,
        );

        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),+) -> $result {
            let body: unsafe extern "C" fn($($type,)+ Caller) -> $result = allocate::$name;
            // SAFETY: the caller's promises are the same.
            unsafe { body($($argument,)+ Caller::UNKNOWN) }
        }
    )*};
}

export! {
    fn aligned_alloc(align: usize, size: usize) -> *mut c_void;
    fn calloc(count: usize, size: usize) -> *mut c_void;
    fn malloc(size: usize) -> *mut c_void;
    fn memalign(align: usize, size: usize) -> *mut c_void;
    fn posix_memalign(result: *mut *mut c_void, align: usize, size: usize) -> c_int;
    fn pvalloc(size: usize) -> *mut c_void;
    fn realloc(block: *mut c_void, size: usize) -> *mut c_void;
    fn reallocarray(block: *mut c_void, count: usize, size: usize) -> *mut c_void;
    fn strdup(text: *const c_char) -> *mut c_char;
    fn strndup(text: *const c_char, most: usize) -> *mut c_char;
    fn valloc(size: usize) -> *mut c_void;
    fn wcsdup(text: *const wchar_t) -> *mut wchar_t;
}
