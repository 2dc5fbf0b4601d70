//! C finalizers, and values on loan to C.

use std::cell::RefCell;
use std::ffi::c_void;
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc;
use std::{ptr, thread};

use tenure::{ByteArray, Finalizable, Finalization, ForeignPtr, Heap, Refusal, Unique};

use crate::support::{in_child, within};
use crate::witness::Log;

thread_local! {
    /// The environment and the address of each call.
    static CALLS: RefCell<Vec<(usize, usize)>> = const { RefCell::new(Vec::new()) };
}

extern "C" fn without_env(data: *mut c_void) {
    with_env(ptr::null_mut(), data);
}

extern "C" fn with_env(env: *mut c_void, data: *mut c_void) {
    CALLS.with_borrow_mut(|calls| calls.push((env.addr(), data.addr())));
}

#[test]
fn c_finalizers_and_closures_share_one_order_and_get_their_own_address() {
    for is_explicit in [false, true] {
        let pair = ForeignPtr::new([0_u8; 2]);
        let second = pair.map(|pair| &pair[1]).unwrap();
        let address = pair.as_ptr_unguarded().addr();
        let env = ptr::without_provenance_mut;
        // SAFETY: the finalizers follow no pointer.
        unsafe {
            pair.add_c_finalizer_env(with_env, env(1)).unwrap();
            pair.add_finalizer(move || with_env(env(2), ptr::null_mut()))
                .unwrap();
            second.add_c_finalizer(without_env).unwrap();
            second.add_c_finalizer_env(with_env, env(3)).unwrap();
            if is_explicit {
                pair.finalize().unwrap();
                assert_eq!(
                    pair.add_c_finalizer(without_env).unwrap_err().cause(),
                    Refusal::Closed
                );
            }
        }
        drop((pair, second));
        assert_eq!(
            CALLS.take(),
            [(3, address + 1), (0, address + 1), (2, 0), (1, address)]
        );
    }
}

#[test]
fn c_finalizer_always_finds_the_bytes_as_they_were_marked() {
    const SIZE: usize = 10_000;
    static INTACT: AtomicUsize = AtomicUsize::new(0);

    unsafe extern "C" fn check(mark: *mut c_void, data: *mut c_void) {
        // SAFETY: the address is that of `SIZE` bytes.
        let bytes = unsafe { &*data.cast::<[u8; SIZE]>() };
        INTACT.fetch_add((*bytes == [mark.addr() as u8; SIZE]).into(), Relaxed);
    }

    within(|| {
        thread::scope(|scope| {
            for mark in [1, 2] {
                scope.spawn(move || {
                    for _ in 0..1000 {
                        let bytes = ForeignPtr::new([mark as u8; SIZE]);
                        // SAFETY: `check` reads the array.
                        unsafe {
                            bytes.add_c_finalizer_env(check, ptr::without_provenance_mut(mark))
                        }
                        .unwrap();
                    }
                });
            }
        });
    });
    assert_eq!(INTACT.load(Relaxed), 2000);
}

#[test]
fn closure_that_never_returns_keeps_its_value() {
    in_child(|| {
        let bytes = ForeignPtr::new([1_u8; 10_000]);
        let (ask, asked) = mpsc::channel();
        let (answer, answered) = mpsc::channel();
        let kept = bytes.clone();
        thread::spawn(move || {
            kept.with(|bytes| {
                loop {
                    answer.send(*black_box(bytes) == [1; 10_000]).unwrap();
                    asked.recv().unwrap_or_else(|_| {
                        loop {
                            thread::park()
                        }
                    });
                }
            })
        });
        assert!(answered.recv().unwrap());
        assert_eq!(bytes.finalize().unwrap(), Finalization::Deferred);
        drop(bytes);
        let _others: Vec<_> = (0..20).map(|_| ForeignPtr::new([2_u8; 10_000])).collect();
        ask.send(()).unwrap();
        assert!(answered.recv().unwrap());
    });
}

#[test]
fn loan_keeps_its_address_and_its_owner_until_release() {
    let log = Log::new();
    let owner = log.object("key=value");
    let loan = owner.map(|text| &text[4..]).unwrap().into_c().unwrap();
    assert_eq!(owner.finalize().unwrap(), Finalization::Deferred);
    drop(owner);
    // SAFETY: the loan is of a `str`, and is released once.
    let borrow = unsafe {
        let borrow = ForeignPtr::<str>::borrow_c(loan.context);
        (loan.release)(loan.context);
        borrow
    };
    assert_eq!(
        (&*borrow, borrow.as_ptr()),
        ("value", loan.data.cast_const().cast())
    );
    assert!(log.take().is_empty());
    drop(borrow);
    assert_eq!(log.take(), ["key=value"]);
}

#[test]
fn inline_bytes_are_released_by_their_address_alone() {
    for (len, is_tracked) in [(0, false), (5, false), (5, true), (100_000, true)] {
        let log = Log::new();
        let heap = Heap::builder().track(is_tracked).build().unwrap();
        let bytes = Unique::filled_in(7_u8, len, &heap).unwrap().share();
        let address = bytes.as_ptr_unguarded().addr();
        bytes.add_finalizer(log.note("bytes")).unwrap();
        let loan = bytes.into_c_data().unwrap();
        assert_eq!((loan.data.addr(), loan.context.addr()), (address, address));
        assert!(log.take().is_empty());
        // SAFETY: the loan is released once.
        unsafe { (loan.release)(loan.data) };
        assert_eq!((log.take(), heap.stats().live_blocks), (vec!["bytes"], 0));
    }
}

#[test]
fn into_c_data_hands_back_anything_but_whole_inline_bytes() {
    let inline = ByteArray::from(&b"ab"[..]);
    for bytes in [
        inline.slice(1..).unwrap(),
        inline.slice(..1).unwrap(),
        inline.map(|_| &b"xy"[..]).unwrap(),
        ByteArray::from(vec![1, 2]),
        ByteArray::from(Box::<[u8]>::from([1, 2])),
        ForeignPtr::new((2_usize, [1_u8, 2]))
            .map(|pair| &pair.1[..])
            .unwrap(),
    ] {
        let rejected = bytes.clone().into_c_data().unwrap_err();
        assert_eq!(rejected.cause(), Refusal::NotInline);
        assert!(rejected.into_inner().ptr_eq(&bytes));
    }
}
