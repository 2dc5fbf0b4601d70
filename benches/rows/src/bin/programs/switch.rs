//! A global allocator that is mimalloc, except inside [`on_tenure`].
//!
//! Each side pays one load, one branch and one call. mimalloc's call is the one
//! into its C code, with its Rust wrapper inlined as usual. `Tenure` is kept out
//! of line, so that its size cannot stop that wrapper from being inlined.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mimalloc::MiMalloc;
use tenure::Tenure;
use tenure_rows::{Plan, Sample};

/// On cache lines of its own, so that no write nearby makes it dear to read.
#[repr(align(128))]
struct Flag(AtomicBool);

static ON_TENURE: Flag = Flag(AtomicBool::new(false));

/// Runs one round on `Tenure`.
///
/// No block may cross the switch. So a round takes and returns plain data, keeps
/// nothing in a static that is later freed, and joins every thread that it starts.
pub fn on_tenure(plan: Plan, round: fn(Plan) -> Sample) -> Sample {
    ON_TENURE.0.store(true, Relaxed);
    let sample = round(plan);
    ON_TENURE.0.store(false, Relaxed);
    sample
}

pub struct Switch;

macro_rules! switched {
    ($method:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?) => {
        #[inline(always)]
        unsafe fn $method(&self, $($argument: $type),*) $(-> $result)? {
            #[inline(never)]
            unsafe fn ours($($argument: $type),*) $(-> $result)? {
                // SAFETY: the caller's contract is the callee's.
                unsafe { Tenure.$method($($argument),*) }
            }
            // SAFETY: as above, and a block goes back to the side that it came from.
            unsafe {
                if ON_TENURE.0.load(Relaxed) {
                    ours($($argument),*)
                } else {
                    MiMalloc.$method($($argument),*)
                }
            }
        }
    };
}

// SAFETY: both sides are allocators, and no block crosses the switch.
unsafe impl GlobalAlloc for Switch {
    switched!(alloc(layout: Layout) -> *mut u8);
    switched!(alloc_zeroed(layout: Layout) -> *mut u8);
    switched!(realloc(block: *mut u8, layout: Layout, size: usize) -> *mut u8);
    switched!(dealloc(block: *mut u8, layout: Layout));
}
