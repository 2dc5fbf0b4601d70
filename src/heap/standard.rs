//! The two heaps that always exist: the standard heap, and the library's own.
//!
//! No model can check the latch, which turns once in a process and not once in an execution.

use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::builder::HeapBuilder;
use super::config::{Checks, Config, Name};
use super::error::HeapError;
use super::handle::Heap;
use super::record::HeapCore;
use crate::os::{self, checker};
use crate::sync::plain::AtomicU8;

const fn named(name: &str, checks: Checks) -> Config {
    Config {
        name: Name::new(name).unwrap(),
        checks,
        ..Config::DEFAULT
    }
}

static STANDARD_DEFAULTS: Config = named("standard", Checks::Standard);
static LIBRARY_DEFAULTS: Config = named("library", Checks::Standard);
static STANDARD_CHECKED: Config = named("standard", Checks::Full);
static LIBRARY_CHECKED: Config = named("library", Checks::Full);

pub(super) static STANDARD: HeapCore = HeapCore::built_in(0, &STANDARD_DEFAULTS);
pub(super) static LIBRARY: HeapCore = HeapCore::built_in(1, &LIBRARY_DEFAULTS);

pub(super) static STANDARD_HANDLE: Heap = Heap::in_slot(&STANDARD, 0);
static LIBRARY_HANDLE: Heap = Heap::in_slot(&LIBRARY, 1);

const UNUSED: u8 = 0;
const INSTALLING: u8 = 1;
const SETTLED: u8 = 2;

/// Whether the standard heap's attributes can still change.
static LATCH: AtomicU8 = AtomicU8::new(UNUSED);

/// The heap of the library's own records.
#[inline]
pub fn library() -> &'static Heap {
    &LIBRARY_HANDLE
}

/// Fixes the standard heap's attributes before it first serves. Returns the
/// heap that should serve a call to `heap`.
#[inline]
pub(super) fn settle(heap: &'static HeapCore) -> &'static HeapCore {
    if checker::is_running() {
        STANDARD.check_fully(&STANDARD_DEFAULTS, &STANDARD_CHECKED);
        LIBRARY.check_fully(&LIBRARY_DEFAULTS, &LIBRARY_CHECKED);
    }
    // ORDERING: Acquire pairs with the Release in `install`, and shows the heap's extents.
    if !ptr::eq(heap, &STANDARD) || LATCH.load(Acquire) == SETTLED {
        return heap;
    }
    match LATCH.compare_exchange(UNUSED, SETTLED, Acquire, Acquire) {
        // Nobody waits for the installer, which this call may have interrupted.
        Err(INSTALLING) => &LIBRARY,
        _ => heap,
    }
}

/// Gives the standard heap its attributes. It allocates nothing.
///
/// # Errors
///
/// Fails if the attributes are unusable, or the heap has been used or defined already.
pub fn install(builder: HeapBuilder) -> Result<(), HeapError> {
    let mut plan = builder.plan()?;
    if !plan.config.is_shared {
        return Err(HeapError::Invalid(
            "the standard heap cannot be shared(false)",
        ));
    }
    if plan.config.name == Name::NONE {
        plan.config.name = STANDARD_DEFAULTS.name;
    }
    if LATCH
        .compare_exchange(UNUSED, INSTALLING, Relaxed, Relaxed)
        .is_err()
    {
        return Err(HeapError::Invalid(
            "the standard heap is already defined, or already in use",
        ));
    }
    // SAFETY: the latch admits one installer, and only before the first allocation.
    let outcome = unsafe {
        plan.configure(&STANDARD);
        plan.furnish(&STANDARD)
    };
    // ORDERING: Release pairs with the Acquire in `settle`.
    LATCH.store(SETTLED, Release);
    Ok(outcome?)
}

/// Calls [`install`], and aborts with a message if it fails.
pub fn install_or_abort(builder: HeapBuilder) {
    if let Err(error) = install(builder) {
        let [what, why] = error.describe();
        os::abort_with(&[b"standard_heap!: ", what.as_bytes(), why.as_bytes()]);
    }
}

/// Sets the standard heap's attributes, before `main` and before other constructors.
///
/// Use it once in a program. The process aborts with a message if there is a
/// second one, if the standard heap has already served an allocation, or if
/// the attributes are unusable, as `shared(false)` is.
///
/// ```
/// use tenure::{Checks, Heap};
///
/// tenure::standard_heap!(Heap::builder().checks(Checks::Full).limit(1 << 30));
///
/// fn main() {
///     assert_eq!(Heap::standard().limit(), Some(1 << 30));
/// }
/// ```
#[macro_export]
macro_rules! standard_heap {
    ($builder:expr $(,)?) => {
        const _: () = {
            extern "C" fn __tenure_define_standard_heap() {
                $crate::__private::install_standard_or_abort($builder);
            }
            #[used]
            #[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array.00100"))]
            #[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
            static __TENURE_STANDARD_HEAP: extern "C" fn() = __tenure_define_standard_heap;
        };
    };
}
