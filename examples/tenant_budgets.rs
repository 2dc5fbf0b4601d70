//! A worker pool in which each tenant has a heap with a budget.
//!
//! One tenant asks for more than its budget. Only its own requests fail.
//!
//! Run it with `cargo run --example tenant_budgets`.

use std::collections::TryReserveError;
use std::error::Error;
use std::sync::{Mutex, mpsc};
use std::thread;

use tenure::{Heap, HeapError, Tenure};

// With this, `Vec` and `String` allocate in whichever heap the thread has entered.
#[global_allocator]
static ALLOCATOR: Tenure = Tenure;

const MIB: usize = 1 << 20;

struct Tenant {
    heap: Heap,
    documents: Mutex<Vec<Vec<u8>>>,
}

impl Tenant {
    fn new(name: &str, budget: usize) -> Result<Self, HeapError> {
        let builder = Heap::builder().name(name).subpool(1);
        Ok(Self {
            heap: builder.limit(budget).soft_limit(budget * 3 / 4).build()?,
            documents: Mutex::default(),
        })
    }

    /// Keeps a document. `push` would abort at the limit, so this reserves first.
    fn store(&self, size: usize) -> Result<(), TryReserveError> {
        self.heap.enter(|| {
            let mut document = Vec::new();
            document.try_reserve_exact(size)?;
            document.resize(size, b'x');

            let mut documents = self.documents.lock().unwrap();
            documents.try_reserve(1)?;
            documents.push(document);
            Ok(())
        })
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let modest = Tenant::new("modest", 4 * MIB)?;
    let greedy = Tenant::new("greedy", 4 * MIB)?;

    let (requests, queue) = mpsc::channel::<(&Tenant, usize)>();
    let queue = Mutex::new(queue);
    let next_request = || queue.lock().unwrap().recv();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                while let Ok((tenant, size)) = next_request() {
                    // A server would answer "over quota" here. The heap counts each refusal.
                    let _refused = tenant.store(size).is_err();
                }
            });
        }
        for _ in 0..200 {
            requests.send((&modest, 4000)).unwrap();
            requests.send((&greedy, 60_000)).unwrap();
        }
        drop(requests);
    });

    for tenant in [&modest, &greedy] {
        println!(
            "{}: {} stored, {} refused{}",
            tenant.heap.name().unwrap_or_default(),
            tenant.documents.lock().unwrap().len(),
            tenant.heap.stats().failed_allocs,
            if tenant.heap.over_soft_limit() {
                ", near its budget"
            } else {
                ""
            },
        );
    }
    println!("\n{}", tenure::usage());
    Ok(())
}
