//! `TENURE_PROFILE`, in an optimized C program without frame pointers that preloads the library.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

#[path = "../../../tests/c/driver.rs"]
#[allow(
    unused_imports,
    unused_macros,
    reason = "this binary has no list of cases"
)]
mod driver;
#[path = "../../../../tests/support/pprof.rs"]
mod pprof;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use driver::{Link, library, passes, program};
use pprof::Pprof;

/// The program, and an empty folder that it starts in.
fn profiled(test: &str, path: &str, interval: &str) -> (Command, PathBuf) {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"))
        .join("profiles")
        .join(test);
    let _may_be_new = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    let mut command = program("profiled", Link::Nothing, &["-O2", "-fomit-frame-pointer"]);
    command
        .current_dir(&folder)
        .env("LD_PRELOAD", library("libtenure_malloc.so"));
    command.envs([
        ("TENURE_PROFILE", path),
        ("TENURE_PROFILE_INTERVAL", interval),
    ]);
    (command, folder)
}

fn read(path: PathBuf) -> Pprof {
    Pprof::decode(&fs::read(path).unwrap())
}

#[test]
fn the_profile_names_who_holds_memory_at_exit() {
    let (mut command, folder) = profiled("holders", "heap.pb.gz", "1");
    assert_eq!(passes(&mut command).stderr, "");
    let profile = read(folder.join("heap.pb.gz"));
    for (name, bytes) in [
        ("holds_small_blocks", 64_000),
        ("holds_large_blocks", 512 << 20),
    ] {
        let stack = profile.stacks.iter().find(|stack| stack.has(name)).unwrap();
        assert_eq!(stack.functions[..2], [name, "main"]);
        assert_eq!(profile.bytes_under(name), bytes);
    }
}

#[test]
fn a_library_that_is_loaded_in_anothers_place_is_walked_and_named() {
    let (mut command, folder) = profiled("plugins", "heap.pb.gz", "1");
    for (name, level) in [("unloaded", "-O0"), ("loaded", "-O2")] {
        let flags = ["-shared", "-fPIC", level, &format!("-DPLUGIN={name}")];
        let plugin = program("profiled", Link::Nothing, &flags);
        command.arg(plugin.get_program()).arg(name);
    }
    passes(&mut command);
    let profile = read(folder.join("heap.pb.gz"));
    let plugins = profile
        .stacks
        .iter()
        .filter(|stack| (stack.blocks, stack.bytes) == (10, 20_480));
    assert_eq!(plugins.filter(|stack| stack.has("main")).count(), 2);
    assert!(profile.bytes_under("loaded") >= 20_480);
}

#[test]
fn the_path_may_have_the_process_id() {
    let (mut command, folder) = profiled("id", "heap-%p.pb.gz", " 64K ");
    passes(&mut command);
    let file = fs::read_dir(folder).unwrap().next().unwrap().unwrap();
    let name = file.file_name().into_string().unwrap();
    let id = name
        .strip_prefix("heap-")
        .and_then(|rest| rest.strip_suffix(".pb.gz"));
    assert!(id.unwrap().parse::<u32>().unwrap() > 1);
    assert_eq!(read(file.path()).period, 64 << 10);
}

#[test]
fn a_bad_interval_gets_a_line_and_the_default() {
    for text in ["0", "-5", "k", "1.5m", "99999999999999g"] {
        let (mut command, folder) = profiled("interval", "heap.pb.gz", text);
        let expected = format!(
            "tenure: unknown value \"{text}\" in TENURE_PROFILE_INTERVAL: \
             use a number of bytes above 0, such as 4096, 64k or 2m. Going on with 512k.\n"
        );
        assert_eq!(passes(&mut command).stderr, expected);
        assert_eq!(read(folder.join("heap.pb.gz")).period, 512 << 10);
    }
}

#[test]
fn an_unwritable_path_gets_a_line_though_standard_error_is_closed() {
    let (mut command, folder) = profiled("unwritable", "missing/heap.pb.gz", "");
    let expected = format!(
        "tenure: cannot write the profile to {:?}, from TENURE_PROFILE: \
         No such file or directory (os error 2)\n",
        folder.canonicalize().unwrap().join("missing/heap.pb.gz")
    );
    assert_eq!(passes(&mut command).stderr, expected);
}

#[test]
fn a_path_that_is_too_long_gets_a_line() {
    let (mut command, _) = profiled("long", &"x".repeat(5000), "");
    assert!(
        passes(&mut command)
            .stderr
            .starts_with("tenure: TENURE_PROFILE is too long")
    );
}
