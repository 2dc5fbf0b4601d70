//! What the driver knows about a row. Its work is in a worker, under the same name.

/// A program of the `rows` package. Each has its own global allocator.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Worker {
    Allocators,
    Library,
    Programs,
    Sampling,
}

impl Worker {
    pub fn name(self) -> &'static str {
        match self {
            Self::Allocators => "allocators",
            Self::Library => "library",
            Self::Programs => "programs",
            Self::Sampling => "sampling",
        }
    }
}

/// What a row measures, which decides its table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Time, on every allocator.
    Workload,
    /// Time, against a main peer.
    Speed,
    /// The 99.9th percentile of one call, on every allocator.
    Tail,
    /// Peak resident memory, on every allocator.
    Peak,
    /// An amount of memory, in the given unit.
    Amount(&'static str),
}

/// Upper bounds: on the ratio of a timed row, or on the amount itself.
#[derive(Clone, Copy)]
pub struct Goal {
    pub must: Option<f64>,
    pub aim: Option<f64>,
}

#[derive(Clone, Copy)]
pub struct Row {
    pub name: &'static str,
    pub what: &'static str,
    pub worker: Worker,
    pub kind: Kind,
    pub goal: Goal,
    /// Whether it also runs on more threads.
    pub threaded: bool,
    /// Whether it also runs with ten times the blocks, heaps or objects.
    pub tenfold: bool,
}

impl Row {
    pub const fn new(worker: Worker, kind: Kind, name: &'static str, what: &'static str) -> Self {
        Self {
            name,
            what,
            worker,
            kind,
            goal: Goal {
                must: None,
                aim: None,
            },
            threaded: false,
            tenfold: false,
        }
    }

    pub const fn must(mut self, bound: f64) -> Self {
        self.goal.must = Some(bound);
        self
    }

    pub const fn aim(mut self, bound: f64) -> Self {
        self.goal.aim = Some(bound);
        self
    }

    pub const fn threaded(mut self) -> Self {
        self.threaded = true;
        self
    }

    pub const fn tenfold(mut self) -> Self {
        self.tenfold = true;
        self
    }
}
