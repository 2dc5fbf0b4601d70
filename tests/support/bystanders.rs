//! Threads that sleep, or keep busy, while a test runs.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Barrier, mpsc};
use std::thread;

/// Runs `work` on a thread that then sleeps until the returned sender is dropped.
pub fn then_sleep<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> (T, mpsc::Sender<()>) {
    let (done, result) = mpsc::channel();
    let (waker, woken) = mpsc::channel();
    thread::spawn(move || {
        done.send(work()).unwrap();
        woken.recv().unwrap_err();
    });
    (result.recv().unwrap(), waker)
}

/// Runs `body` while another thread repeats `step`.
pub fn beside(step: impl Fn() + Sync, body: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }
    let (stop, start) = (AtomicBool::new(false), Barrier::new(2));
    thread::scope(|scope| {
        scope.spawn(|| {
            start.wait();
            while !stop.load(SeqCst) {
                step();
            }
        });
        let _stop = Stop(&stop);
        start.wait();
        body();
    });
}
