//! A handle that any thread may hold and drop, for a value that must close on its own thread.
//!
//! Windows, GL contexts and interpreters' objects are like this. Here an `Rc` stands in for one.
//!
//!     cargo run --example own_thread

use std::error::Error;
use std::rc::Rc;
use std::sync::mpsc;
use std::thread;

use tenure::LocalQueue;

fn this_thread() -> String {
    thread::current().name().unwrap_or("unnamed").to_owned()
}

fn main() -> Result<(), Box<dyn Error>> {
    let queue = LocalQueue::new();
    // In a real program this would post an event to the main loop.
    let (nudge, nudges) = mpsc::channel();
    queue.set_waker(move || _ = nudge.send(()));

    let window = queue.build(Rc::new("settings"), |title| {
        println!("{}: closing the {title} window", this_thread());
    })?;
    println!(
        "{}: opened the {} window",
        this_thread(),
        window.get()?.get()?
    );

    let worker = thread::Builder::new()
        .name("worker".into())
        .spawn(move || {
            if let Ok(Err(refusal)) = window.with(|window| window.get().map(drop)) {
                println!("{}: {refusal}", this_thread());
            }
            println!("{}: dropping the last handle", this_thread());
            drop(window);
        })?;

    nudges.recv()?;
    queue.drain();
    worker.join().expect("the worker does not panic");
    Ok(())
}
