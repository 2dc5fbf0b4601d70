//! Tells whether a call comes from glibc.
//!
//! glibc keeps much of what it allocates: a thread's records, the loader's, locales, the time
//! zone, streams. None of that may lie in a pushed heap, which the program can destroy.

use core::ffi::{CStr, c_int, c_void};
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};
use core::{ptr, slice};

use tenure::__private::default_is_standard;
use tenure_capi::startup;

use crate::parts;

/// Before glibc 2.34, these held parts of what `libc.so.6` has now. They are never unloaded.
const OLD_PARTS: [&[u8]; 3] = [b"/libpthread.so.0", b"/libdl.so.2", b"/librt.so.1"];

/// The code of objects that are never unloaded, which spares most calls a search by the loader.
/// Each list is filled from the front.
static GLIBC: [Code; 16] = [const { Code::none() }; 16];
/// The first of these is the program.
static OTHERS: [Code; 8] = [const { Code::none() }; 8];
static ARE_LISTED: AtomicBool = AtomicBool::new(false);

/// The addresses of an object's code.
struct Code {
    start: AtomicUsize,
    length: AtomicUsize,
}

impl Code {
    const fn none() -> Self {
        Self {
            start: AtomicUsize::new(0),
            length: AtomicUsize::new(0),
        }
    }

    fn set(&self, code: Range<usize>) {
        self.start.store(code.start, Relaxed);
        // ORDERING: Release pairs with the Acquire in `holds`, and shows `start` and the set-up.
        self.length.store(code.len(), Release);
    }

    #[inline(always)]
    fn holds(&self, caller: Caller) -> bool {
        // ORDERING: Acquire pairs with the Release in `set`.
        let length = self.length.load(Acquire);
        caller.0.wrapping_sub(self.start.load(Relaxed)) < length
    }
}

/// The return address of a call that is in progress.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Caller(usize);

impl Caller {
    /// The caller on an architecture without stubs. It may be glibc, and so counts as glibc.
    pub(crate) const UNKNOWN: Self = Self(usize::MAX);

    /// Whether the call must use the standard heap in place of the thread's default.
    /// Also does the set-up, unless it is done.
    #[inline(always)]
    pub(crate) fn skips_the_stack(self) -> bool {
        if startup::is_done_and_nothing_was_pushed() || OTHERS[0].holds(self) {
            return false;
        }
        startup::ensure();
        !default_is_standard() && self.is_glibc()
    }

    #[inline(never)]
    fn is_glibc(self) -> bool {
        // ORDERING: Acquire pairs with the Release in `find_glibc`, and shows the lists.
        if !ARE_LISTED.load(Acquire) {
            // The program has pushed a heap before our constructor ran.
            find_glibc();
        }
        let is_in = |list: &[Code]| {
            let mut filled = list
                .iter()
                .take_while(|code| code.length.load(Relaxed) != 0);
            filled.any(|code| code.holds(self))
        };
        if is_in(&OTHERS[1..]) {
            return false;
        }
        // SAFETY: the call will return to that code.
        is_in(&GLIBC) || self == Self::UNKNOWN || unsafe { parts::hold(self.0) }
    }
}

/// How far `find_glibc` has come.
#[derive(Default)]
struct Progress {
    glibc: usize,
    others: usize,
    landmarks: usize,
}

/// Fills the lists. The set-up must be done. Racing callers store the same values.
///
/// It takes a lock of the loader, so the constructor calls it before any handler has to.
#[cold]
#[inline(never)]
pub(crate) fn find_glibc() {
    unsafe extern "C" fn visit(
        object: *mut libc::dl_phdr_info,
        _: usize,
        progress: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes a loaded object, and passes our pointer on.
        unsafe { list(&*object, &mut *progress.cast()) };
        0
    }

    let mut progress = Progress::default();
    // SAFETY: `visit` takes the pointer for what it is.
    unsafe { libc::dl_iterate_phdr(Some(visit), ptr::from_mut(&mut progress).cast()) };
    // ORDERING: Release pairs with the Acquire in `is_glibc`.
    ARE_LISTED.store(true, Release);
}

/// Adds an object to its list, if there is room and the object cannot be unloaded.
///
/// # Safety
///
/// The description is the loader's.
unsafe fn list(object: &libc::dl_phdr_info, progress: &mut Progress) {
    // SAFETY: the loader gives a C string, and this many headers.
    let (path, headers) = unsafe {
        (
            CStr::from_ptr(object.dlpi_name),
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
    let Some(code) = segments(libc::PF_X).reduce(|first, last| first.start..last.end) else {
        return;
    };
    // `dlopen` appends, so whatever precedes a landmark came with the program.
    let is_permanent = progress.landmarks < landmarks().len()
        || OLD_PARTS.iter().any(|name| path.to_bytes().ends_with(name));
    let is_landmark = landmarks().into_iter().any(holds);
    progress.landmarks += usize::from(is_landmark);
    let (list, count) = match is_landmark || parts::has_known_name(path) {
        true => (&GLIBC[..], &mut progress.glibc),
        false => (&OTHERS[..], &mut progress.others),
    };
    if let Some(slot) = list.get(*count).filter(|_| is_permanent) {
        slot.set(code);
        *count += 1;
    }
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
