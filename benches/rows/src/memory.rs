//! The process's resident memory, as the kernel reports it.

use std::fs;

pub const KIB: f64 = 1024.0;
pub const MIB: f64 = 1024.0 * KIB;

/// Resident anonymous bytes, counted page by page.
pub fn resident() -> f64 {
    read_bytes("/proc/self/smaps_rollup", "Anonymous:")
}

/// How many bytes `work` adds to the most that was ever resident.
pub fn peak_during(work: impl FnOnce()) -> f64 {
    let before = read_bytes("/proc/self/status", "VmRSS:");
    work();
    read_bytes("/proc/self/status", "VmHWM:") - before
}

fn read_bytes(path: &str, field: &str) -> f64 {
    let text = fs::read_to_string(path).unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(field));
    let kib = line.unwrap().trim_end_matches("kB").trim();
    kib.parse::<f64>().unwrap() * KIB
}
