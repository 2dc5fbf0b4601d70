//! What a waiter gets.

use std::io::{ErrorKind, Write};
use std::panic;

use pollster::block_on;

use crate::blocks::*;
use crate::limited;

#[test]
fn a_buffer_is_filled_up_to_its_capacity_and_no_further() {
    let mut buffer = block_on(limited(MIB).room(6)).unwrap();
    buffer.write_all(b"ab").unwrap();
    buffer.resize(4, b'-');
    let error = buffer.write_all(b"cde").unwrap_err();
    assert_eq!(
        (error.kind(), &*buffer),
        (ErrorKind::WriteZero, &b"ab--cd"[..])
    );
    buffer.resize(1, 0);
    assert_eq!(*buffer, *b"a");
    assert!(panic::catch_unwind(move || buffer.resize(7, 0)).is_err());
}

#[cfg(feature = "bytes")]
#[test]
fn its_bytes_are_no_copy_and_count_until_the_last_slice_has_gone() {
    use bytes::{BufMut, Bytes};

    let heap = limited(MIB);
    let mut buffer = block_on(heap.room(MIB)).unwrap();
    buffer.put_slice(b"head and body");
    let start = buffer.as_ptr();
    let mut whole = heap.enter(|| Bytes::from(buffer));
    assert_eq!(whole.as_ptr(), start);
    let body = whole.split_off(9);
    drop(whole);
    assert_eq!((&*body, heap.stats().live_bytes), (&b"body"[..], MIB));
    drop(body);
    assert_empty_and_valid(&heap);
}
