//! Ways for a test to see what finalizers did.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, Once};
use std::thread;

use tenure::{FinalizeError, ForeignPtr};

/// Events in the order they happened.
#[derive(Debug)]
pub struct Log<E = &'static str>(Arc<Mutex<Vec<E>>>);

impl<E> Clone for Log<E> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<E: Send + 'static> Log<E> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn push(&self, event: E) {
        self.0.lock().unwrap().push(event);
    }

    /// The events since the last call.
    pub fn take(&self) -> Vec<E> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    /// A finalizer that logs its value.
    pub fn recorder(&self) -> impl FnOnce(E) + Send + use<E> {
        let log = self.clone();
        move |event| log.push(event)
    }

    /// A finalizer to add, which logs `event`.
    pub fn note(&self, event: E) -> impl FnOnce() + Send + use<E> {
        let log = self.clone();
        move || log.push(event)
    }

    /// An object whose finalizer logs its value.
    pub fn object(&self, value: E) -> ForeignPtr<E> {
        ForeignPtr::with_finalizer(value, self.recorder())
    }

    /// A value whose drop logs `event`.
    pub fn on_drop(&self, event: E) -> OnDrop {
        OnDrop::new(self.note(event))
    }
}

pub struct OnDrop(Mutex<Option<Box<dyn FnOnce() + Send>>>);

impl OnDrop {
    pub fn new(action: impl FnOnce() + Send + 'static) -> Self {
        Self(Mutex::new(Some(Box::new(action))))
    }
}

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0.get_mut().unwrap().take().unwrap()();
    }
}

thread_local! {
    static REPORTED: RefCell<Option<Vec<FinalizeError>>> = const { RefCell::new(None) };
}

/// What reaches `on_finalize_error` on this thread while `body` runs.
pub fn reported_during(body: impl FnOnce()) -> Vec<FinalizeError> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        tenure::on_finalize_error(|errors| {
            REPORTED.with_borrow_mut(|reported| match reported {
                Some(reported) => reported.push(errors.clone()),
                None => eprintln!("{errors}"),
            });
        });
    });
    REPORTED.set(Some(Vec::new()));
    body();
    REPORTED.take().unwrap()
}

pub fn on_another_thread<R: Send>(body: impl FnOnce() -> R + Send) -> R {
    thread::scope(|scope| scope.spawn(body).join().unwrap())
}

/// The bytes in use in the library's own heap.
pub fn library_bytes() -> usize {
    tenure::__private::library().stats().live_bytes
}
