//! Sets `cfg(tenure_model)`, short for `cfg(all(loom, feature = "loom"))`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is_set = |name| std::env::var_os(name).is_some();
    if is_set("CARGO_CFG_LOOM") && is_set("CARGO_FEATURE_LOOM") {
        println!("cargo::rustc-cfg=tenure_model");
    }
}
