//! Makes `libtenure_malloc.so` export the functions that its `entry.rs` defines in assembly.
//!
//! rustc exports only the names that Rust code defines, in a library or in its dependencies. So this
//! crate defines them too. None of it is linked: it is an archive, and by the time that the
//! linker reads it, every one of its names has a definition.

#![cfg(all(not(test), target_os = "linux", target_env = "gnu"))]
#![cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]

macro_rules! names {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> ! {
            std::process::abort()
        }
    )*};
}

names! {
    aligned_alloc calloc malloc memalign posix_memalign pvalloc realloc reallocarray
    strdup strndup valloc wcsdup
}
