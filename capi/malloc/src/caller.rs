//! Tells whether a call comes from glibc.
//!
//! glibc keeps much of what it allocates: a thread's records, the loader's, locales, the time
//! zone, streams. None of that may lie in a pushed heap, which the program can destroy.

use core::ffi::{CStr, c_int, c_void};
use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::{ptr, slice};

use tenure::__private::default_is_standard;

/// Before glibc 2.34, these held parts of what `libc.so.6` has now.
const OLD_PARTS: [&[u8]; 3] = [b"/libpthread.so.0", b"/libdl.so.2", b"/librt.so.1"];

/// The start and the length of the code of each of glibc's objects. None is ever unloaded.
static CODE: [[AtomicUsize; 2]; 2 + OLD_PARTS.len()] =
    [const { [const { AtomicUsize::new(0) }; 2] }; 2 + OLD_PARTS.len()];
/// The lowest address in `CODE`, or zero until that is filled. The program's own code is usually below it.
static LOWEST: AtomicUsize = AtomicUsize::new(0);

/// The return address of a call.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Caller(usize);

impl Caller {
    /// The caller on an architecture without stubs. It may be glibc, and so counts as glibc.
    pub(crate) const UNKNOWN: Self = Self(usize::MAX);

    /// Whether the call must use the standard heap in place of the thread's default.
    #[inline(always)]
    pub(crate) fn skips_the_stack(self) -> bool {
        self.0 >= LOWEST.load(Relaxed) && !default_is_standard() && self.is_glibc()
    }

    #[inline(never)]
    fn is_glibc(self) -> bool {
        // ORDERING: Acquire pairs with the Release in `find_glibc`, and shows `CODE`.
        if LOWEST.load(Acquire) == 0 {
            // The program has pushed a heap before our constructor ran.
            find_glibc();
        }
        for [start, length] in &CODE {
            match length.load(Relaxed) {
                0 => break,
                length if self.0.wrapping_sub(start.load(Relaxed)) < length => return true,
                _ => {}
            }
        }
        self == Self::UNKNOWN
    }
}

/// Fills `CODE` from the front. Racing callers store the same values.
///
/// It takes a lock of the loader, so the constructor calls it before any handler has to.
#[cold]
#[inline(never)]
pub(crate) fn find_glibc() {
    unsafe extern "C" fn visit(
        object: *mut libc::dl_phdr_info,
        _: usize,
        found: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes a loaded object, and passes our counter on.
        let (code, found) = unsafe { (code_of_glibc(&*object), &mut *found.cast::<usize>()) };
        if let (Some(code), Some([start, length])) = (code, CODE.get(*found)) {
            start.store(code.start, Relaxed);
            length.store(code.len(), Relaxed);
            *found += 1;
        }
        0
    }

    let mut found = 0_usize;
    // SAFETY: `visit` takes the pointer for what it is.
    unsafe { libc::dl_iterate_phdr(Some(visit), ptr::from_mut(&mut found).cast()) };
    let starts = CODE
        .iter()
        .take(found)
        .map(|[start, _]| start.load(Relaxed));
    // ORDERING: Release pairs with the Acquire in `is_glibc`.
    LOWEST.store(starts.min().unwrap_or(usize::MAX), Release);
}

/// The addresses of an object's code, if the object is part of glibc.
///
/// # Safety
///
/// The description is the loader's.
unsafe fn code_of_glibc(object: &libc::dl_phdr_info) -> Option<Range<usize>> {
    // SAFETY: the loader gives a C string, and this many headers.
    let (path, headers) = unsafe {
        (
            CStr::from_ptr(object.dlpi_name).to_bytes(),
            slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()),
        )
    };
    let segments = |flag: u32| {
        let is_wanted = move |header: &&libc::Elf64_Phdr| {
            header.p_type == libc::PT_LOAD && header.p_flags & flag != 0
        };
        headers.iter().filter(is_wanted).map(|header| {
            let start = object.dlpi_addr.wrapping_add(header.p_vaddr) as usize;
            start..start + header.p_memsz as usize
        })
    };
    let holds = |address| segments(libc::PF_R | libc::PF_X).any(|bytes| bytes.contains(&address));
    let is_glibc =
        landmarks().into_iter().any(holds) || OLD_PARTS.iter().any(|name| path.ends_with(name));
    let code = segments(libc::PF_X).reduce(|first, last| first.start..last.end);
    code.filter(|_| is_glibc)
}

/// An address in the C library, and one in the loader.
///
/// Their files may have any name. And the address of one of their symbols could
/// lie in the program, which may hold a copy of it or a stub for it.
fn landmarks() -> [usize; 2] {
    /// The start of `struct r_debug` in `<link.h>`.
    #[repr(C)]
    struct Rendezvous {
        version: c_int,
        objects: *const c_void,
        /// The function of the loader on which debuggers set a breakpoint.
        breakpoint: usize,
    }
    unsafe extern "C" {
        static mut _r_debug: Rendezvous;
    }
    // SAFETY: the call has no conditions, and the loader sets the field before any code runs.
    unsafe { [libc::gnu_get_libc_version().addr(), _r_debug.breakpoint] }
}
