//! A worker's command line.

use std::process::{self, Command};
use std::time::Duration;
use std::{env, panic};

const USAGE: &str = "usage: WORKER ROW THREADS SCALE MILLISECONDS main|all [CONTENDER]";

/// What the driver asked a worker to measure.
pub struct Request {
    pub row: String,
    pub threads: usize,
    /// Multiplies the row's usual number of blocks, heaps or objects.
    pub scale: usize,
    /// How long to go on adding rounds.
    pub time: Duration,
    /// Whether to measure more peers than the main one.
    pub all_peers: bool,
    /// The one contender that an isolated process measures.
    only: Option<String>,
}

impl Request {
    /// Reads the command line, and makes a panic on any thread end the process,
    /// since the others would wait for that thread for ever.
    pub fn start() -> Self {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            report(info);
            process::exit(101);
        }));
        Self::parse().unwrap_or_else(|| {
            eprintln!("{USAGE}");
            process::exit(2)
        })
    }

    fn parse() -> Option<Self> {
        let mut args = env::args().skip(1);
        Some(Self {
            row: args.next()?,
            threads: args.next()?.parse().ok().filter(|&n| n > 0)?,
            scale: args.next()?.parse().ok().filter(|&n| n > 0)?,
            time: Duration::from_millis(args.next()?.parse().ok()?),
            all_peers: match args.next()?.as_str() {
                "all" => true,
                "main" => false,
                _ => return None,
            },
            only: args.next(),
        })
    }

    /// Measures one contender once, in a fresh process, so that no other
    /// contender's memory is counted or reused.
    pub fn isolate(&self, name: &str, measure: impl FnOnce() -> f64) {
        match &self.only {
            Some(only) if only == name => println!("{name}\t{}", measure()),
            Some(_) => {}
            None => {
                let status = Command::new(env::current_exe().unwrap())
                    .args(env::args().skip(1))
                    .arg(name)
                    .status()
                    .unwrap();
                assert!(status.success(), "{name} ended with {status}");
            }
        }
    }

    /// Ends a worker that does not have the row.
    pub fn refuse(&self) -> ! {
        eprintln!("this worker has no row named {:?}", self.row);
        process::exit(2)
    }
}
