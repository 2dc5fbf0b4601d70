//! LeakSanitizer cannot follow a pointer to one of our blocks. So a block
//! counts as leaked if it is live at exit, and its heap has no handle.

use super::stats;
use crate::heap::meta::heap::{HEAPS, Stage};
use crate::heap::ownership::refcount;
use crate::os::checker;

crate::os::at_load!(among at_load);

extern "C" fn at_load() {
    checker::before_leak_check(search);
}

extern "C" fn search() {
    for heap in HEAPS.iter().filter(|heap| heap.refs.try_pin()) {
        // std may keep a buffer in a heap that served it, and retired blocks are not lost.
        let is_excused = heap.has_served_global() || heap.refs.has_retired();
        let stats = stats::of(heap);
        if heap.stage() == Stage::Orphaned && stats.live_blocks > 0 && !is_excused {
            let (name, blocks) = (heap.config().name, stats.live_blocks);
            eprintln!("tenure: {blocks} block(s) outlived the heap {name:?}");
            checker::report_leak(stats.live_bytes);
        }
        // SAFETY: the filter above took this pin.
        unsafe { refcount::unpin(heap) };
    }
}
