//! A server with 100 tenants, each with a heap and a budget. One runs away, and only it is stopped.
//!
//! A request is a line, `TENANT STEP`, and its answer is the sum of 0, STEP, 2 STEP and so on
//! below 1,000. With a step of 0 that never ends.
//!
//!     cargo run --release --example tenant_budgets

use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tenure::{Heap, HeapError, Tenure};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinSet, yield_now};

// With this, `Vec` and `String` allocate in whichever heap a task has entered.
#[global_allocator]
static ALLOCATOR: Tenure = Tenure;

const TENANTS: usize = 100;
const RUNAWAY: usize = 37;
const BUDGET: usize = 4 << 20;
const REQUESTS: usize = 20;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// A tenant's work, which knows nothing of heaps. It can be stopped wherever it awaits.
async fn sum_by(step: usize) -> usize {
    let (mut terms, mut next) = (Vec::new(), 0);
    while next < 1000 {
        terms.push(format!("{next:>500}"));
        next += step;
        if terms.len() % 100 == 0 {
            yield_now().await;
        }
    }
    terms
        .iter()
        .flat_map(|term| term.trim().parse::<usize>())
        .sum()
}

async fn answer(request: &str, heaps: &[Heap]) -> Result<usize> {
    let [tenant, step] = Vec::from_iter(request.split_whitespace())[..] else {
        return Err("a request is a tenant and a step".into());
    };
    let heap = heaps
        .get(tenant.parse::<usize>()?)
        .ok_or("no such tenant")?;
    Ok(heap.within_budget(sum_by(step.parse()?)).await?)
}

async fn serve(stream: TcpStream, heaps: Arc<[Heap]>) -> Result<()> {
    let mut lines = BufReader::new(stream).lines();
    while let Some(request) = lines.next_line().await? {
        let reply = match answer(&request, &heaps).await {
            Ok(sum) => format!("{sum}\n"),
            Err(error) => format!("error: {error}\n"),
        };
        lines.get_mut().write_all(reply.as_bytes()).await?;
    }
    Ok(())
}

async fn listen(listener: TcpListener, heaps: Arc<[Heap]>) -> Result<()> {
    let mut timer = tokio::time::interval(Duration::from_secs(1));
    loop {
        tokio::select! {
            client = listener.accept() => drop(tokio::spawn(serve(client?.0, Arc::clone(&heaps)))),
            _ = timer.tick() => tenure::maintain(),
        }
    }
}

/// Sends a tenant's requests. Returns the replies that were not the right sum.
async fn client(server: SocketAddr, tenant: usize) -> Result<Vec<String>> {
    let mut lines = BufReader::new(TcpStream::connect(server).await?).lines();
    let mut errors = Vec::new();
    for turn in 0..REQUESTS {
        let step = usize::from((tenant, turn) != (RUNAWAY, REQUESTS / 2));
        let request = format!("{tenant} {step}\n");
        lines.get_mut().write_all(request.as_bytes()).await?;
        let reply = lines.next_line().await?.ok_or("the server hung up")?;
        errors.extend((reply != "499500").then(|| format!("tenant {tenant}: {reply}")));
    }
    Ok(errors)
}

fn heap_of(tenant: usize) -> std::result::Result<Heap, HeapError> {
    let name = format!("tenant {tenant}");
    Heap::builder().name(&name).soft_limit(BUDGET).build()
}

#[tokio::main]
async fn main() -> Result<()> {
    let heaps: Arc<[Heap]> = (0..TENANTS)
        .map(heap_of)
        .collect::<std::result::Result<_, _>>()?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let server = listener.local_addr()?;
    tokio::spawn(listen(listener, Arc::clone(&heaps)));

    let mut clients = JoinSet::from_iter((0..TENANTS).map(|tenant| client(server, tenant)));
    let mut errors = Vec::new();
    while let Some(outcome) = clients.join_next().await {
        errors.extend(outcome??);
    }
    println!(
        "{} requests, and these errors: {errors:#?}",
        TENANTS * REQUESTS
    );
    assert!(matches!(&errors[..], [only] if only.starts_with(&format!("tenant {RUNAWAY}: error"))));

    let stats = heaps[RUNAWAY].stats();
    let (peak, live) = (stats.peak_held_bytes, stats.live_bytes);
    println!("the runaway held at most {peak} bytes of its {BUDGET}, and now has {live} live");
    assert!(peak < BUDGET * 3 / 2 && live < BUDGET / 100);
    Ok(())
}
