//! Finds where the allocator's own frames end, so that a stack starts with whoever asked for memory.

use super::symbols::{Call, Site};

/// How the names of the allocator's functions begin, after any `<`.
const FUNCTIONS: [&str; 11] = [
    "tenure::",
    "tenure_capi::",
    "tenure_malloc::",
    "__rust_",
    "__rustc",
    "core::",
    "alloc::alloc::",
    "alloc::raw_vec::",
    "allocator_api2::stable::raw_vec::",
    "allocator_api2::stable::alloc::",
    "&A as allocator_api2::",
];

/// Parts of the paths of the same, for inlined calls that are known only by a short name.
const FILES: [&str; 5] = [
    "library/core/src/",
    "library/alloc/src/alloc.rs",
    "library/alloc/src/raw_vec",
    "/src/stable/raw_vec.rs",
    "/src/stable/alloc/",
];

/// Where the walk starts, within the package.
const FIRST_FILE: &str = "src/unwind/";

/// How many of a stack's sites are wholly the allocator's, and how many calls of the next.
///
/// If that is all of them, nothing is left out.
pub(super) fn count(stack: &[&Site]) -> (usize, usize) {
    let first = stack.first().and_then(|site| site.calls.first());
    let package = first.and_then(|call| Some(call.file.rsplit_once(FIRST_FILE)?.0));
    let is_own = |call: &Call| {
        let function = call.function.trim_start_matches('<');
        let in_package = package.and_then(|package| call.file.strip_prefix(package));
        FUNCTIONS.iter().any(|start| function.starts_with(start))
            || FILES.iter().any(|part| call.file.contains(part))
            || in_package.is_some_and(|file| {
                file.starts_with("src/")
                    || file.starts_with("capi/src/")
                    || file.starts_with("capi/malloc/src/")
            })
    };
    let mut sites = stack.iter().enumerate();
    let end = sites.find_map(|(index, site)| match site.calls.is_empty() {
        true => Some((index, 0)),
        false => Some((index, site.calls.iter().position(|call| !is_own(call))?)),
    });
    end.unwrap_or((0, 0))
}
