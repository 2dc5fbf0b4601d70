//! Finalized handles, and loans of their values.

use core::ffi::{c_int, c_void};
use core::mem::MaybeUninit;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use tenure::{Finalizable, Finalization, ForeignBuilder, ForeignPtr, OwnedRef, Ptr, Refusal};

use crate::failure::{self, Failure, status};
use crate::startup;
use crate::table::{Held, Kind, Table, Token};

const STALE_HANDLE: Failure = Failure::invalid(c"the handle was released, or never existed");
const STALE_LOAN: Failure = Failure::invalid(c"the loan was returned, or never existed");

type Value = Ptr<c_void>;

static HANDLES: Table<Handle> = Table::new(Kind::Handle);
static LOANS: Table<OwnedRef<Value>> = Table::new(Kind::Loan);

struct Handle {
    object: ForeignPtr<Value>,
    /// A copy for added finalizers, which cannot borrow the object.
    value: Value,
    /// The owners in C. Whoever takes this to zero removes the token.
    owners: AtomicUsize,
}

impl Handle {
    /// Changes the number of owners, unless the last one has gone. Returns the old number.
    fn recount(&self, change: impl Fn(usize) -> usize) -> Result<usize, Failure> {
        let update = |owners| (owners > 0).then(|| change(owners));
        let before = self.owners.fetch_update(Relaxed, Relaxed, update);
        before.map_err(|_| STALE_HANDLE)
    }
}

fn hold(token: Token) -> Result<Held<'static, Handle>, Failure> {
    HANDLES.hold(token).map_err(|_| STALE_HANDLE)
}

fn refused(refusal: Refusal) -> Failure {
    match refusal {
        Refusal::Closed => failure::FINALIZED,
        Refusal::Alloc(error) => error.into(),
        _ => failure::IN_SCOPE,
    }
}

#[unsafe(no_mangle)]
extern "C" fn tenure_handle_create(value: Value, finalizer: Option<extern "C" fn(Value)>) -> Token {
    startup::ensure();
    failure::token(|| {
        let finalize = move |value| finalizer.map_or((), |finalizer| finalizer(value));
        let built = ForeignBuilder::new().build(value, finalize);
        let object = built.map_err(|error| refused(error.cause()))?;
        let handle = Handle {
            object,
            value,
            owners: AtomicUsize::new(1),
        };
        HANDLES.insert(handle).ok_or(failure::NO_MEMORY)
    })
}

#[unsafe(no_mangle)]
extern "C" fn tenure_handle_retain(token: Token) -> c_int {
    status(|| hold(token)?.recount(|owners| owners + 1).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn tenure_handle_release(token: Token) -> c_int {
    status(|| {
        let handle = hold(token)?;
        match handle.recount(|owners| owners - 1)? {
            1 => HANDLES.remove(token).map_err(|_| STALE_HANDLE),
            _ => Ok(()),
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn tenure_handle_borrow(token: Token, out: Option<&mut MaybeUninit<Value>>) -> Token {
    failure::token(|| {
        let out = out.ok_or(failure::NULL_ARGUMENT)?;
        let handle = hold(token)?;
        let borrow = handle.object.get_owned().map_err(|_| failure::FINALIZED)?;
        let loan = LOANS.insert(borrow).ok_or(failure::NO_MEMORY)?;
        out.write(handle.value);
        Ok(loan)
    })
}

#[unsafe(no_mangle)]
extern "C" fn tenure_loan_return(token: Token) -> c_int {
    status(|| LOANS.remove(token).map_err(|_| STALE_LOAN))
}

#[unsafe(no_mangle)]
extern "C" fn tenure_handle_add_finalizer(
    token: Token,
    finalizer: Option<extern "C" fn(env: Ptr<c_void>, value: Value)>,
    env: Ptr<c_void>,
) -> c_int {
    status(|| {
        let finalizer = finalizer.ok_or(failure::NULL_ARGUMENT)?;
        let handle = hold(token)?;
        let value = handle.value;
        let added = handle.object.add_finalizer(move || finalizer(env, value));
        added.map_err(|rejected| refused(rejected.cause()))
    })
}

#[unsafe(no_mangle)]
extern "C" fn tenure_handle_finalize(token: Token) -> c_int {
    failure::or(-1, || {
        // A C finalizer has no way to fail, so there is no error to pass on.
        let outcome = hold(token)?.object.finalize();
        Ok(matches!(outcome, Ok(Finalization::Deferred)).into())
    })
}
