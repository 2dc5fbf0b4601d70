//! A walker: a stack to run on, and the rules that earlier walks found.
//!
//! Reading a table takes more stack than a handler may have, so a walk runs on its walker's.
//! Signals wait meanwhile. The kernel would take the thread to be off its alternate stack, and
//! start the next handler on top of the one that is walking.
//!
//! Each walk has a walker to itself, so there are as many as have ever run at once.

use core::mem::MaybeUninit;
use core::ptr::NonNull;

use super::machine::{self, Registers};
use super::rule::Rule;
use super::stack::Stack;
use super::tables::Entry;
use crate::os::memory;
use crate::os::unwind::{HeldSignals, unwind_index};
use crate::space::slab::{Place, Record, Slab};
use crate::sync::relaxed::{Address, Word};

/// An unoptimized walk takes less than a quarter of this.
const STACK_BYTES: usize = 256 << 10;
const CACHE_BITS: u32 = 11;

static WALKERS: Slab<Walker> = Slab::new();

struct Walker {
    place: Place,
    /// Null, or a mapping that holds a [`Memory`].
    memory: Address,
}

// SAFETY: every field is an atomic for which zero is valid.
unsafe impl Record for Walker {
    fn place(&self) -> &Place {
        &self.place
    }
}

/// Zeroed memory is a valid one.
#[repr(C, align(16))]
struct Memory {
    stack: [MaybeUninit<u8>; STACK_BYTES],
    cache: [Cached; 1 << CACHE_BITS],
}

struct Cached {
    /// The address and its entry's digest, or zeroes. Another module may take the address later.
    key: [usize; 2],
    row: usize,
    rule: MaybeUninit<Rule>,
}

struct Job<'a> {
    start: Registers,
    cache: &'a mut [Cached; 1 << CACHE_BITS],
    frames: &'a [Word],
    depth: usize,
}

/// Notes an address inside the current instruction of each frame, from this one outward, while
/// there is room. Returns how many. It makes system calls.
#[inline(never)]
pub(crate) fn walk(frames: &[Word]) -> usize {
    let Some(_held) = HeldSignals::new() else {
        return 0;
    };
    let Some(walker) = WALKERS.take() else {
        return 0;
    };
    if walker.memory.get().is_null() {
        let mapping = memory::map_sparse(size_of::<Memory>());
        (walker.memory).set(mapping.map_or(core::ptr::null_mut(), NonNull::as_ptr));
    }
    let (memory, mut depth) = (walker.memory.get().cast::<Memory>(), 0);
    if !memory.is_null() {
        // SAFETY: the memory is ours until the walker goes back, and the job outlasts the call.
        unsafe {
            let mut job = Job {
                start: Registers::here(),
                cache: &mut (*memory).cache,
                frames,
                depth: 0,
            };
            machine::call_on(memory.cast::<u8>().add(STACK_BYTES), run, &raw mut job);
            depth = job.depth;
        }
    }
    WALKERS.give_back(walker);
    depth
}

/// # Safety
///
/// The job is the caller's, and its registers are those of a frame that is waiting for this call.
unsafe extern "C" fn run(job: *mut Job<'_>) {
    // SAFETY: the caller lends the job.
    let job = unsafe { &mut *job };
    let (mut now, mut stack) = (job.start, Stack::at(job.start.stack));
    for frame in job.frames {
        frame.set(now.code);
        job.depth += 1;
        // SAFETY: the frame is live.
        match unsafe { step(job.cache, &now, &mut stack) } {
            Some(caller) => now = caller,
            None => break,
        }
    }
}

/// # Safety
///
/// The registers are those of a live frame, so its module stays loaded.
#[inline]
unsafe fn step(
    cache: &mut [Cached; 1 << CACHE_BITS],
    now: &Registers,
    stack: &mut Stack,
) -> Option<Registers> {
    let hash = now.code.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (usize::BITS - CACHE_BITS);
    let cached = cache.get_mut(hash)?;
    // SAFETY: the module stays loaded.
    let entry = unsafe { Entry::find(unwind_index(now.code)?, now.code, cached.row) }?;
    let key = [now.code, entry.digest()];
    if cached.key == key {
        // SAFETY: no digest is zero, so the rule was written with the key.
        return unsafe { cached.rule.assume_init_ref() }.apply(&[], now, stack);
    }
    let rule = entry.rule_at(now.code)?;
    let caller = rule.apply(entry.section, now, stack);
    if !rule.has_expression() {
        (cached.key, cached.row, cached.rule) = (key, entry.row, MaybeUninit::new(rule));
    }
    caller
}
