//! Views of an object, and conversions from other owners.

use std::fmt::Display;
use std::ops::Bound;

use tenure::{ByteArray, Finalizable, ForeignPtr, Heap, Refusal, Unique};

use crate::witness::Log;

#[test]
fn views_share_one_object() {
    let log = Log::new();
    let whole = log.object([1_u16, 2, 3]);
    let items = whole.map(|items| &items[..]).unwrap();
    let tail = items.slice(1..).unwrap();
    // SAFETY: both addresses are items of the array.
    let last = unsafe { whole.cast::<u16>().byte_offset(4) };
    assert!(tail.object() == last.object() && !items.ptr_eq(&tail) && tail.ptr_eq(&tail.clone()));
    drop((whole, items));

    assert_eq!(
        (&*tail.get().unwrap(), *last.get().unwrap()),
        (&[2, 3][..], 3)
    );
    assert!(log.take().is_empty());
    last.finalize().unwrap();
    assert_eq!(log.take(), [[1, 2, 3]]);
    assert!(tail.get().is_err());
    assert_eq!(tail.len(), 2);
}

#[test]
fn range_outside_the_slice_is_an_error() {
    let bytes = ByteArray::from(&b"abcd"[..]);
    let (after, upto) = (Bound::Excluded, Bound::Included);
    for range in [
        (upto(0), after(5)),
        (upto(3), after(2)),
        (upto(5), Bound::Unbounded),
        (upto(0), upto(usize::MAX)),
        (after(usize::MAX), Bound::Unbounded),
    ] {
        assert_eq!(
            bytes.slice(range).unwrap_err(),
            Refusal::OutOfRange { len: 4 }
        );
    }
    assert!(bytes.slice(4..).unwrap().is_empty());
    assert_eq!(
        &*bytes.slice((after(0), upto(2))).unwrap().get().unwrap(),
        b"bc"
    );
}

#[test]
fn vectors_boxes_and_strings_are_not_copied() {
    let (items, boxed, text) = (vec![1, 2], Box::new([3; 64]), String::from("text"));
    let addresses = [
        items.as_ptr().addr(),
        boxed.as_ptr().addr(),
        text.as_ptr().addr(),
    ];
    let items = ForeignPtr::<[i32]>::from(items);
    let boxed = ForeignPtr::<[i32; 64]>::from(boxed);
    let text = ForeignPtr::<str>::from(text);
    let kept = [
        items.as_ptr_unguarded().addr(),
        boxed.as_ptr_unguarded().addr(),
        text.with_ptr(|text| text.addr()).unwrap(),
    ];
    assert_eq!(kept, addresses);

    let mut items = items.try_unique().unwrap();
    items[0] = 9;
    assert_eq!(*items, [9, 2]);
}

#[test]
fn unsized_and_empty_values_work() {
    let log = Log::new();
    let shown = ForeignPtr::<dyn Display + Send + Sync>::from(Box::new(7) as Box<_>);
    assert_eq!(shown.get().unwrap().to_string(), "7");
    assert_eq!(&*ForeignPtr::<str>::from("é").get().unwrap(), "é");
    assert!(ByteArray::from(Vec::new()).get().unwrap().is_empty());
    assert_eq!(Unique::filled_in((), 3, Heap::standard()).unwrap().len(), 3);
    assert!(!ForeignPtr::new(()).ptr_eq(&ForeignPtr::new(())));

    drop(ForeignPtr::<dyn Send>::from(
        Box::new(log.on_drop("boxed")) as Box<_>
    ));
    drop(ForeignPtr::from(vec![log.on_drop("item")]));
    assert_eq!(log.take(), ["boxed", "item"]);
}

#[test]
fn handles_format_without_borrowing() {
    let number = tenure::ForeignBuilder::new()
        .label("n")
        .build(7_u8, drop)
        .unwrap();
    let address = format!("{:p}", number.as_ptr_unguarded());
    assert_eq!(format!("{number:p}"), address);
    assert_eq!(format!("{:?}", number.get().unwrap()), "7");
    number.finalize().unwrap();
    let object = r#"Object { type: "u8", label: "n", state: finalized, handles: 1, borrowers: 0 }"#;
    assert_eq!(
        format!("{number:?}"),
        format!("ForeignPtr({address}, {object})")
    );
}

#[cfg(feature = "bytes")]
#[test]
fn bytes_convert_both_ways_without_a_copy() {
    use bytes::Bytes;

    let constant = Bytes::from_static(b"read-only");
    let array = ByteArray::from(constant.clone()).try_unique().unwrap_err();
    let back = Bytes::try_from(array.clone()).unwrap();
    assert_eq!(back.as_ptr(), constant.as_ptr());

    assert_eq!(array.finalize().unwrap(), tenure::Finalization::Deferred);
    assert_eq!(back.slice(5..), "only");
    drop(back);
    assert!(array.is_finalized() && Bytes::try_from(array).is_err());
}

#[cfg(feature = "bytes")]
#[test]
fn bytes_that_become_a_vec_end_their_borrow() {
    let array = ByteArray::from(bytes::Bytes::from_static(b"lent"));
    let lent = bytes::Bytes::try_from(array.clone()).unwrap();
    assert_eq!(Vec::from(lent), b"lent");
    assert_eq!(array.finalize().unwrap(), tenure::Finalization::Done);
}
