//! Weak references and attachments.

use std::collections::HashMap;

use tenure::{Finalizable, ForeignPtr, Heap, MVar};

use crate::witness::Log;

#[test]
fn weak_keeps_the_block_but_not_the_value() {
    let (log, heap) = (Log::new(), Heap::new().unwrap());
    let strong = ForeignPtr::new_in(log.on_drop("value"), &heap).unwrap();
    let weak = strong.downgrade();
    assert!(weak.clone().upgrade().unwrap().ptr_eq(&strong));
    drop(strong);
    assert_eq!((log.take(), heap.stats().live_blocks), (vec!["value"], 1));
    assert!(weak.upgrade().is_none());
    drop(weak);
    assert_eq!(heap.stats().live_blocks, 0);
}

#[test]
fn finalizer_cannot_upgrade_its_own_object() {
    let log = Log::new();
    let object = ForeignPtr::new(());
    let (weak, record) = (object.downgrade(), log.recorder());
    object
        .add_finalizer(move || record(weak.upgrade().is_some()))
        .unwrap();
    drop(object);
    assert_eq!(log.take(), [false]);
}

#[test]
fn memo_table_empties_as_its_keys_go() {
    let table = MVar::new(HashMap::new());
    let memoize = |number: u32| {
        let key = ForeignPtr::new(number);
        let mut entries = table.take().unwrap();
        entries.insert(number, key.attach(number * number).unwrap());
        table.put(entries).unwrap();
        let table = table.clone();
        let forget = move || {
            let mut entries = table.take().unwrap();
            let result = entries.remove(&number).unwrap();
            table.put(entries).unwrap();
            result
                .upgrade()
                .map(drop)
                .ok_or("the result went before the finalizer")
        };
        key.add_finalizer(forget).unwrap();
        key
    };
    let keys: Vec<_> = (0..1000).map(memoize).collect();
    let entries = table.take().unwrap();
    let results = entries.clone();
    table.put(entries).unwrap();
    for (number, result) in &results {
        assert_eq!(*result.upgrade().unwrap().get().unwrap(), number * number);
    }

    assert!(crate::witness::reported_during(|| drop(keys)).is_empty());
    assert!(table.take().unwrap().is_empty());
    assert!(results.values().all(|result| result.upgrade().is_none()));
}
