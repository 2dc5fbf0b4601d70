//! The programs. Each builds its input anew in every round, on that round's allocator.

use std::collections::{BTreeMap, HashMap};
use std::hint::black_box;
use std::mem;
use std::sync::Mutex;

use fastrand::Rng;
use regex::Regex;
use serde_json::{Value, json};
use tenure_rows::{Plan, Sample};

fn word(random: &mut Rng) -> String {
    (0..random.usize(3..24))
        .map(|_| random.lowercase())
        .collect()
}

/// Parses a document of 200 records into a `Value`, and prints it again.
pub fn json(plan: Plan) -> Sample {
    plan.run(|clock, _| {
        let random = &mut Rng::with_seed(0);
        let record = |id| {
            json!({
                "id": id,
                "name": word(random),
                "active": random.bool(),
                "tags": (0..random.usize(..8)).map(|_| word(random)).collect::<Vec<_>>(),
                "address": { "street": word(random), "city": word(random), "zip": random.u16(..) },
            })
        };
        let text = (0..200).map(record).collect::<Value>().to_string();
        clock.repeat(1, || {
            let value: Value = serde_json::from_str(black_box(&text)).unwrap();
            assert_eq!(serde_json::to_string(&value).unwrap(), text);
        });
    })
}

/// Compiles and drops a pattern.
pub fn regex(plan: Plan) -> Sample {
    const PATTERNS: [&str; 4] = [
        r"^(?<year>[0-9]{4})-(?<month>[0-9]{2})-(?<day>[0-9]{2})$",
        r"[\w.+-]+@[\w-]+\.[a-z]{2,}",
        r"(?i)\b(get|put|post|delete|patch) (/[a-z0-9_/]*) http/1\.[01]",
        r"((25[0-5]|2[0-4][0-9]|1?[0-9]{1,2})\.){3}(25[0-5]|2[0-4][0-9]|1?[0-9]{1,2})",
    ];
    plan.run(|clock, _| {
        clock.repeat(PATTERNS.len(), || {
            for pattern in PATTERNS {
                black_box(Regex::new(black_box(pattern)).unwrap());
            }
        });
    })
}

/// Twice the planned threads build maps, and swap each for the last one that any
/// of them built, which they read and drop. An operation is one entry.
pub fn btree(plan: Plan) -> Sample {
    const ENTRIES: usize = 2000;
    let shelf = Mutex::new(BTreeMap::<String, Vec<u32>>::new());
    let threads = plan.threads * 2;
    Plan { threads, ..plan }.run(|clock, thread| {
        let random = &mut Rng::with_seed(thread as u64);
        let words: Vec<String> = (0..ENTRIES).map(|_| word(random)).collect();
        clock.repeat(ENTRIES, || {
            let mut map = BTreeMap::new();
            for word in &words {
                map.insert(word.clone(), vec![1; word.len()]);
            }
            let taken = mem::replace(&mut *shelf.lock().unwrap(), map);
            black_box(taken.values().map(|numbers| numbers[0]).sum::<u32>());
        });
    })
}

/// One frame of a game: it names 500 entities, gives each a path, and groups them.
#[inline(never)]
pub fn frame() -> usize {
    let mut paths = HashMap::new();
    let mut cells = BTreeMap::<u32, Vec<String>>::new();
    for id in 0..black_box(500_u32) {
        let name = format!("entity-{id}");
        let mut path = Vec::new();
        for step in 0..id % 12 {
            path.push([id, step]);
        }
        cells.entry(id * 7 % 64).or_default().push(name.clone());
        paths.insert(name, path);
    }
    let names = cells.values().flatten();
    names.map(|name| paths[name].len()).sum()
}
