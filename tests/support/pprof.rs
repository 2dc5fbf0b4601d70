//! Decodes a pprof file with prost. The fields are from `profile.proto`, not from the code under test.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::io::Read;

use prost::Message;

#[derive(Message)]
struct File {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<Pair>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Pair>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(uint64, tag = "12")]
    period: u64,
}

/// The first two fields of a `ValueType`, `Label`, `Line` or `Function`.
#[derive(Message)]
struct Pair {
    #[prost(uint64, tag = "1")]
    first: u64,
    #[prost(uint64, tag = "2")]
    second: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    values: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Pair>,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Pair>,
}

#[derive(Debug)]
pub struct Stack {
    /// Innermost first.
    pub functions: Vec<String>,
    pub kind: String,
    pub blocks: usize,
    pub bytes: usize,
}

impl Stack {
    /// Whether a function on the stack has this name, after any path.
    pub fn has(&self, name: &str) -> bool {
        (self.functions.iter()).any(|function| function.rsplit("::").next() == Some(name))
    }
}

#[derive(Debug)]
pub struct Pprof {
    pub period: usize,
    pub stacks: Vec<Stack>,
}

impl Pprof {
    pub fn decode(gzipped: &[u8]) -> Self {
        let mut bytes = Vec::new();
        (flate2::read::GzDecoder::new(gzipped).read_to_end(&mut bytes)).unwrap();
        let file = File::decode(&*bytes).unwrap();
        let text = |index: u64| file.strings[index as usize].clone();
        let types = file
            .sample_types
            .iter()
            .map(|pair| [pair.first, pair.second].map(text));
        assert_eq!(text(0), "");
        assert_eq!(
            Vec::from_iter(types),
            [["inuse_objects", "count"], ["inuse_space", "bytes"]]
        );
        let lines = |&id: &u64| &file.locations.iter().find(|at| at.id == id).unwrap().lines;
        let name = |line: &Pair| {
            let function = file
                .functions
                .iter()
                .find(|function| function.first == line.first);
            text(function.unwrap().second)
        };
        let stack = |sample: &Sample| Stack {
            functions: sample.locations.iter().flat_map(lines).map(name).collect(),
            kind: text(sample.labels[0].second),
            blocks: sample.values[0] as usize,
            bytes: sample.values[1] as usize,
        };
        Self {
            period: file.period as usize,
            stacks: file.samples.iter().map(stack).collect(),
        }
    }

    pub fn bytes(&self) -> usize {
        self.stacks.iter().map(|stack| stack.bytes).sum()
    }

    /// The bytes of the stacks that have this function.
    pub fn bytes_under(&self, name: &str) -> usize {
        let stacks = self.stacks.iter().filter(|stack| stack.has(name));
        stacks.map(|stack| stack.bytes).sum()
    }
}

#[track_caller]
pub fn assert_near(estimate: usize, truth: usize) {
    let error = estimate as f64 / truth as f64 - 1.0;
    eprintln!("{estimate} for {truth}: {:+.1}%", error * 100.0);
    assert!(
        error.abs() < 0.15,
        "the estimate is {estimate}, and the truth {truth}"
    );
}
