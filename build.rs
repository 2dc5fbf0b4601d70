//! Refuses unsupported targets, and names the combinations of flags that the source tests.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is_set = |name| env::var_os(name).is_some();
    let is = |name, value| env::var(name).is_ok_and(|actual| actual == value);
    let has_elf_tls = is("CARGO_CFG_TARGET_OS", "linux")
        && (is("CARGO_CFG_TARGET_ARCH", "x86_64") || is("CARGO_CFG_TARGET_ARCH", "aarch64"));
    let sanitizers = env::var("CARGO_CFG_SANITIZE").unwrap_or_default();
    let has_system = is("CARGO_CFG_TARGET_OS", "linux") || is("CARGO_CFG_TARGET_OS", "macos");

    // A `compile_error!` would come with an error for each system call that the target lacks.
    if !has_system || !is("CARGO_CFG_TARGET_POINTER_WIDTH", "64") {
        println!("cargo::error=tenure supports only 64-bit Linux and macOS");
    }
    if is_set("CARGO_FEATURE_PROFILE") && !has_elf_tls {
        println!("cargo::error=tenure's `profile` feature needs Linux on x86-64 or AArch64");
    }
    // Without optimization, a function that is forced inline keeps every stack slot of its own.
    // A fast path's frame then takes kilobytes of a signal stack.
    if !is("OPT_LEVEL", "0") {
        println!("cargo::rustc-cfg=tenure_optimized");
    }
    if is_set("CARGO_FEATURE_ASAN") && sanitizers.split(',').any(|name| name == "address") {
        println!("cargo::rustc-cfg=tenure_asan");
    }
    if is_set("CARGO_CFG_LOOM") && is_set("CARGO_FEATURE_LOOM") {
        println!("cargo::rustc-cfg=tenure_model");
    } else if has_elf_tls && sanitizers.is_empty() {
        // A sanitizer would take the words' image for an ordinary static, and pad it.
        println!("cargo::rustc-cfg=tenure_elf_tls");
    }
}
