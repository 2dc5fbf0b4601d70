//! Weakens one ordering without a rebuild, so that `loom-tests/weaken` can see a model fail.
//!
//! A site is a call's `file:line:column`, then `:Acquire`, `:Release` or `:fence`.
//! `TENURE_WEAKEN` names the one to leave out. If it is `list`, each is printed when first reached.

use core::panic::Location;
use core::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

type Site = (&'static Location<'static>, &'static str);

static CHOSEN: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("TENURE_WEAKEN").ok());
static IS_KEPT: LazyLock<Mutex<HashMap<Site, bool>>> = LazyLock::new(Mutex::default);

#[track_caller]
fn keeps(half: &'static str) -> bool {
    let (Some(chosen), call) = (CHOSEN.as_deref(), Location::caller()) else {
        return true;
    };
    let mut is_kept = IS_KEPT.lock().unwrap();
    *is_kept.entry((call, half)).or_insert_with(|| {
        let site = format!("{call}:{half}");
        if chosen == "list" {
            println!("\nsite {site}");
        }
        !site.ends_with(chosen)
    })
}

#[track_caller]
pub(super) fn weakened(order: Ordering) -> Ordering {
    let acquires = matches!(order, Acquire | AcqRel | SeqCst) && keeps("Acquire");
    let releases = matches!(order, Release | AcqRel | SeqCst) && keeps("Release");
    match (acquires, releases) {
        (true, true) => order,
        (true, false) => Acquire,
        (false, true) => Release,
        (false, false) => Relaxed,
    }
}

#[track_caller]
pub(super) fn keeps_fence() -> bool {
    keeps("fence")
}
