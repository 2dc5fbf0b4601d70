//! A game loop that wraps each frame in an arena and resets it once.
//!
//! The first run finds out what a frame needs, and the second reserves that.

use std::collections::BTreeMap;

use tenure::{AllocError, Arena, ArenaStats};

#[global_allocator]
static ALLOCATOR: tenure::Tenure = tenure::Tenure;

/// Ordinary code, which knows nothing of arenas. Returns the busiest cell.
fn simulate(frame: u32) -> String {
    let mut cells: BTreeMap<String, Vec<u32>> = BTreeMap::new();
    for entity in 0..500 {
        let cell = format!("cell {}", (entity * entity + frame) % 97);
        cells.entry(cell).or_default().push(entity);
    }
    let busiest = cells.into_iter().max_by_key(|(_, entities)| entities.len());
    busiest.map(|(cell, _)| cell).unwrap_or_default()
}

fn play(mut arena: Arena) -> ArenaStats {
    let mut headline = String::new();
    for frame in 0..240 {
        let busiest = arena.eval(|| simulate(frame));
        // Keeping `busiest` itself would be safe too, but would set its page aside.
        headline.clone_from(&busiest);
        drop(busiest);
        arena.reset();
    }
    println!("last frame: {headline}");
    arena.stats()
}

fn main() -> Result<(), AllocError> {
    let first = play(Arena::new());
    println!(
        "unreserved: {} pages, {} bytes at the peak",
        first.peak_pages, first.peak_storage
    );

    let second = play(Arena::with_capacity(
        first.peak_objects,
        first.peak_storage,
    )?);
    println!(
        "reserved: {} page, {} escaped",
        second.peak_pages, second.escaped_pages
    );
    Ok(())
}
