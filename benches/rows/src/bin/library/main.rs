//! The rows for heaps, handles, cells and arenas.
//!
//! The peers run on mimalloc, as the global allocator. tenure's types use
//! tenure's heaps whatever that is, so neither side pays for a switch.

mod arenas;
mod cells;
mod garbage;
mod handles;
mod heaps;
mod pipeline;
mod resources;

use tenure_rows::Request;

#[global_allocator]
static GLOBAL: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    let request = &Request::start();
    let row = match request.row.as_str() {
        "heap-life" => heaps::life,
        "heap-pair" => heaps::pair,
        "heap-alternate" => heaps::alternate,
        "heap-many" => heaps::many,
        "memory-heap" => heaps::kib_per_heap,
        "memory-100k-heaps" => heaps::kib_per_heap_of_many,
        "memory-heaps-gone" => heaps::bytes_per_heap_gone,
        "pipeline" => pipeline::of_chunks::<{ 64 << 10 }>,
        "pipeline-4k" => pipeline::of_chunks::<{ 4 << 10 }>,
        "pipeline-1m" => pipeline::of_chunks::<{ 1 << 20 }>,
        "handle-new" => handles::new,
        "handle-finalizer" => handles::with_finalizer,
        "handle-clone" => handles::clone,
        "handle-get" => handles::get,
        "handle-batch" => handles::batch,
        "call-serial" => resources::serial,
        "call-local" => resources::local,
        "call-loop" => resources::inside_a_call,
        "call-child" => resources::child,
        "call-step" => resources::step,
        "cell-load" => cells::load,
        "cell-load-full" => cells::load_full,
        "cell-store" => cells::store,
        "cell-store-reader" => cells::store_beside_reader,
        "epoch-pin" => cells::pin,
        "garbage-peak" => garbage::peak,
        "garbage-left" => garbage::left,
        "garbage-reader" => garbage::peak_beside_reader,
        "garbage-boxed" => garbage::peak_of_boxed,
        "arena-alloc" => arenas::alloc,
        "arena-reset" => arenas::reset_against_new,
        "arena-reset-blocks" => arenas::reset_by_blocks,
        _ => request.refuse(),
    };
    row(request);
}
