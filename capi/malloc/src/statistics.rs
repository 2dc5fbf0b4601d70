//! `mallinfo`, `mallinfo2`, `malloc_stats` and `malloc_info`, for all of the program's heaps.

use core::ffi::c_int;

use tenure::__private::{set_errno, totals, without_cancellation};
use tenure_capi::startup;

/// `struct mallinfo` and `struct mallinfo2`. The fields that stay zero are about glibc's chunks.
#[derive(Default)]
#[repr(C)]
struct Info<T> {
    /// All the memory from the system.
    arena: T,
    ordblks: T,
    smblks: T,
    hblks: T,
    hblkhd: T,
    usmblks: T,
    fsmblks: T,
    /// The part of `arena` in live blocks, and the rest.
    uordblks: T,
    fordblks: T,
    /// What `malloc_trim` would return at the least.
    keepcost: T,
}

fn info<T: Default>(convert: fn(usize) -> T) -> Info<T> {
    startup::ensure();
    let totals = without_cancellation(totals);
    Info {
        arena: convert(totals.system_bytes),
        uordblks: convert(totals.live_bytes),
        fordblks: convert(totals.system_bytes - totals.live_bytes),
        keepcost: convert(totals.idle_bytes),
        ..Info::default()
    }
}

#[unsafe(no_mangle)]
extern "C" fn mallinfo() -> Info<c_int> {
    info(|bytes| bytes.try_into().unwrap_or(c_int::MAX))
}

#[unsafe(no_mangle)]
extern "C" fn mallinfo2() -> Info<usize> {
    info(|bytes| bytes)
}

/// Writes the usage report, and then the totals in glibc's words.
#[unsafe(no_mangle)]
unsafe extern "C" fn malloc_stats() {
    unsafe extern "C" {
        static mut stderr: *mut libc::FILE;
    }
    let text = || {
        let (usage, totals) = (tenure::usage(), totals());
        format!(
            "{usage}\nTotal (incl. mmap):\nsystem bytes     = {:10}\nin use bytes     = {:10}\n",
            totals.system_bytes, totals.live_bytes
        )
    };
    // SAFETY: the program keeps null or a stream in the variable.
    unsafe { write_to(stderr, text) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn malloc_info(options: c_int, stream: *mut libc::FILE) -> c_int {
    if options != 0 || stream.is_null() {
        set_errno(libc::EINVAL);
        return -1;
    }
    // SAFETY: the caller passes an open stream.
    if unsafe { write_to(stream, xml) } {
        0
    } else {
        -1
    }
}

/// Returns whether all of the text was written.
///
/// # Safety
///
/// `stream` is null or a stream.
unsafe fn write_to(stream: *mut libc::FILE, text: impl FnOnce() -> String) -> bool {
    startup::ensure();
    !stream.is_null()
        && without_cancellation(|| {
            let text = text();
            // SAFETY: the caller vouches for the stream.
            unsafe { libc::fwrite(text.as_ptr().cast(), 1, text.len(), stream) == text.len() }
        })
}

/// An element for each heap of the usage report, and then the totals.
fn xml() -> String {
    let mut text = String::from("<malloc version=\"1\">\n");
    for heap in tenure::usage().heaps {
        let stats = heap.stats;
        text += &format!(
            "<heap nr=\"{}\" name=\"{}\">\n{}<system type=\"max\" size=\"{}\"/>\n</heap>\n",
            heap.serial,
            escaped(&heap.name),
            figures(stats.live_blocks, stats.live_bytes, stats.held_bytes),
            stats.peak_held_bytes,
        );
    }
    let totals = totals();
    text + &figures(totals.live_blocks, totals.live_bytes, totals.system_bytes) + "</malloc>\n"
}

/// glibc calls the free bytes "rest".
fn figures(live_blocks: usize, live_bytes: usize, all_bytes: usize) -> String {
    format!(
        "<total type=\"live\" count=\"{live_blocks}\" size=\"{live_bytes}\"/>\n\
         <total type=\"rest\" count=\"0\" size=\"{}\"/>\n\
         <system type=\"current\" size=\"{all_bytes}\"/>\n",
        all_bytes - live_bytes
    )
}

/// A name as the value of an attribute. A character that XML forbids becomes a space.
fn escaped(name: &str) -> String {
    let is_forbidden = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
    name.replace(is_forbidden, " ")
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('"', "&quot;")
}
