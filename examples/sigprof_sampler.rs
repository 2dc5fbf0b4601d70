//! A sampling profiler whose `SIGPROF` handler allocates each sample.
//!
//! The signal may land inside the allocator, and the handler need not care.
//!
//! Run it with `cargo run --example sigprof_sampler`.

use std::alloc::Layout;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::error::Error;
use std::hint::black_box;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::{io, mem, ptr, thread};

use tenure::{Growth, Heap, Ptr, Tenure, signal};

#[global_allocator]
static ALLOCATOR: Tenure = Tenure;

struct Sample {
    phase: &'static str,
    older: *mut Sample,
}

static NEWEST: AtomicPtr<Sample> = AtomicPtr::new(ptr::null_mut());

thread_local! {
    // A real profiler would walk the stack instead.
    static PHASE: Cell<&'static str> = const { Cell::new("other") };
}

extern "C" fn on_sigprof(_: libc::c_int) {
    // The scope routes this to the `for_signals` heap. If that is full, the sample is lost.
    let Ok(block) = signal::scope(|| tenure::alloc(Layout::new::<Sample>())) else {
        return;
    };
    let sample = block.cast::<Sample>();
    let link_to = |older| {
        // SAFETY: the block fits a `Sample`, and is ours until the exchange succeeds.
        unsafe {
            sample.write(Sample {
                phase: PHASE.get(),
                older,
            })
        };
        Some(sample.as_raw())
    };
    // ORDERING: Release pairs with the Acquire in `take_samples`, which then sees the sample.
    let _always_ok = NEWEST.fetch_update(Release, Relaxed, link_to);
}

fn take_samples() -> BTreeMap<&'static str, usize> {
    let mut counts = BTreeMap::new();
    // ORDERING: Acquire pairs with the Release in `on_sigprof`.
    let mut next = Ptr::new(NEWEST.swap(ptr::null_mut(), Acquire));
    while !next.is_null() {
        // SAFETY: the swap made the whole list ours.
        let sample = unsafe { next.read() };
        // SAFETY: the block is live, and is not used again.
        unsafe { tenure::free(next) };
        *counts.entry(sample.phase).or_default() += 1;
        next = Ptr::new(sample.older);
    }
    counts
}

/// Sends `SIGPROF` after each `micros` of processor time, or never for 0.
fn sample_every(micros: libc::suseconds_t) -> io::Result<()> {
    let period = libc::timeval {
        tv_sec: 0,
        tv_usec: micros,
    };
    let timer = libc::itimerval {
        it_interval: period,
        it_value: period,
    };
    // SAFETY: zero is a valid `sigaction`, and the handler makes only signal-safe calls.
    let failed = unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = on_sigprof as *const () as usize;
        action.sa_flags = libc::SA_RESTART;
        libc::sigaction(libc::SIGPROF, &action, ptr::null_mut()) != 0
            || libc::setitimer(libc::ITIMER_PROF, &timer, ptr::null_mut()) != 0
    };
    if failed {
        Err(io::Error::last_os_error())
    } else {
        Ok(())
    }
}

fn work() {
    for _ in 0..20 {
        PHASE.set("format");
        let mut words: Vec<_> = (0..50_000_u64)
            .map(|n| (n * 7919 % 50_021).to_string())
            .collect();
        PHASE.set("sort");
        words.sort();
        PHASE.set("free");
        drop(black_box(words));
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    // A fixed heap for signals makes no system call once it is built.
    let samples = Heap::builder()
        .for_signals(true)
        .initial(1 << 20)
        .growth(Growth::Fixed)
        .build()?;

    sample_every(1000)?;
    thread::scope(|scope| {
        scope.spawn(work);
        scope.spawn(work);
    });
    sample_every(0)?;

    for (phase, count) in take_samples() {
        println!("{count:>5}  {phase}");
    }
    let stats = samples.stats();
    println!(
        "{} samples lost, {} blocks left",
        stats.failed_allocs, stats.live_blocks
    );
    Ok(())
}
