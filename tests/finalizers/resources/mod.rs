//! Resources: their threading rules, calls, closes and callbacks.

mod callbacks;
mod calls;
mod closing;
mod joined;
mod local;
mod races;

use std::sync::mpsc;
use std::thread;

use tenure::{ForeignBuilder, ForeignPtr, Local, Resource, Serial, Shared};

use crate::witness::Log;

pub type Name = &'static str;
pub type SharedPtr = ForeignPtr<Shared<Name>>;
pub type SerialPtr = ForeignPtr<Serial<Name>>;
pub type LocalPtr = ForeignPtr<Local<Name>>;

/// A resource whose close logs its name.
pub fn root<T: Resource<Raw = Name>>(name: Name, log: &Log) -> ForeignPtr<T> {
    // SAFETY: any thread may use a name.
    unsafe { ForeignBuilder::new().build_resource(name, log.recorder()) }.unwrap()
}

/// A child whose close logs its name.
macro_rules! child {
    ($parent:expr, $name:expr, $log:expr) => {
        // SAFETY: any thread may use a name.
        ($parent.call(|parent| unsafe { parent.child($name, $log.recorder()) }))
            .unwrap()
            .unwrap()
    };
}
use child;

/// Runs `body` while another thread is inside a call on `handle`.
fn beside_a_call<T, R>(handle: &ForeignPtr<T>, body: impl FnOnce() -> R) -> R
where
    T: Resource + Send + Sync,
{
    let (entered, has_entered) = mpsc::channel();
    let (stay, leave) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            let wait = || {
                entered.send(()).unwrap();
                leave.recv().unwrap_err();
            };
            handle.call(|_| wait()).unwrap();
        });
        has_entered.recv().unwrap();
        let _stay = stay;
        body()
    })
}
