use std::collections::HashSet;
use std::sync::Arc;
use std::thread;

use super::*;

#[test]
fn a_token_stays_stale_when_its_slot_is_reused() {
    let table = Table::new(Kind::Heap);
    let old = table.insert("old").unwrap();
    assert!(table.sole(old).unwrap().remove(|_| Ok(())));
    let new = table.insert("new").unwrap();

    assert_eq!(old.index(), new.index());
    assert!(table.hold(old).is_err());
    assert_eq!(*table.hold(new).unwrap(), "new");
}

#[test]
fn made_up_tokens_and_those_of_other_tables_are_stale() {
    let (heaps, arenas) = (Table::new(Kind::Heap), Table::new(Kind::Arena));
    heaps.insert(1).unwrap();
    assert!(heaps.hold(arenas.insert(2).unwrap()).is_err());
    for bits in [0, 1, 4, 1 << 31, (1 << 32) | 400, u64::MAX, u64::MAX - 3] {
        assert!(heaps.hold(Token::from_bits(bits)).is_err(), "{bits:#x}");
    }
}

#[test]
fn a_removed_value_is_stale_at_once_and_dropped_by_its_last_holder() {
    let (table, value) = (Table::new(Kind::Handle), Arc::new(()));
    let token = table.insert(value.clone()).unwrap();
    let held = table.hold(token).unwrap();
    assert_eq!(table.sole(token).err(), Some(Refusal::InUse));

    assert_eq!(table.remove(token), Ok(()));
    assert_eq!(table.remove(token), Err(Refusal::Stale));
    assert_eq!(table.hold(token).err(), Some(Refusal::Stale));
    assert_eq!(Arc::strong_count(&value), 2);
    drop(held);
    assert_eq!(Arc::strong_count(&value), 1);
    assert_eq!(table.sole(token).err(), Some(Refusal::Stale));
}

#[test]
fn a_value_that_is_taken_is_in_use_and_not_stale() {
    let table = Table::new(Kind::Arena);
    let token = table.insert(1).unwrap();
    let sole = table.sole(token).unwrap();
    assert_eq!(table.hold(token).err(), Some(Refusal::InUse));
    assert_eq!(table.sole(token).err(), Some(Refusal::InUse));
    assert!(!sole.remove(Err));
    assert_eq!(*table.hold(token).unwrap(), 1);
}

#[test]
fn a_slot_with_no_generation_left_is_not_reused() {
    let table = Table::new(Kind::Loan);
    table
        .sole(table.insert(1).unwrap())
        .unwrap()
        .remove(|_| Ok(()));
    let slot = table.slots.get(0).unwrap();
    slot.state.store(join(u32::MAX - 1, 0), Relaxed);
    table
        .sole(table.insert(2).unwrap())
        .unwrap()
        .remove(|_| Ok(()));
    assert_eq!(table.insert(3).unwrap().index(), 1);
}

#[test]
fn threads_never_share_a_slot() {
    let table = Table::new(Kind::Handle);
    let churn = |name: usize| {
        let mut seen = Vec::new();
        for round in 0..20_000 {
            let values = [0, 1, 2].map(|place| (name, round, place));
            let tokens = values.map(|value| table.insert(value).unwrap());
            for (token, value) in tokens.into_iter().zip(values) {
                assert_eq!(*table.hold(token).unwrap(), value);
                assert_eq!(table.remove(token), Ok(()));
                seen.push(token.halves());
            }
        }
        seen
    };
    let tokens: HashSet<_> = thread::scope(|scope| {
        let threads = [0, 1, 2, 3].map(|name| scope.spawn(move || churn(name)));
        threads
            .into_iter()
            .flat_map(|t| t.join().unwrap())
            .collect()
    });
    assert_eq!(tokens.len(), 4 * 20_000 * 3);
    assert!(table.slots.made() <= 12);
}
