//! Interleaves the contenders' rounds.

use std::time::{Duration, Instant};

use crate::{Plan, Request, Sample};

/// Short, so that the machine changes little within one round of all contenders.
const ROUND: Duration = Duration::from_millis(10);
const MIN_ROUNDS: usize = 5;

struct Contender<'a> {
    name: &'static str,
    run: Box<dyn FnMut(Plan) -> Sample + 'a>,
    plan: Plan,
    values: Vec<f64>,
}

impl Contender<'_> {
    /// Runs one round, and sizes the next to take `round`.
    ///
    /// This goes on after the warm-up. A contender left with shorter rounds than
    /// the others would be preempted in fewer of them, and so seem faster.
    fn take_turn(&mut self, round: Duration) -> Sample {
        let sample = (self.run)(self.plan);
        let shortfall = round.div_duration_f64(sample.elapsed).clamp(0.5, 100.0);
        self.plan.passes = (self.plan.passes as f64 * shortfall).ceil() as u64;
        sample
    }

    fn warm_up(&mut self, round: Duration) {
        // The first round pays for fresh memory, so it says little.
        self.take_turn(round);
        while self.take_turn(round).elapsed < round / 3 {}
    }
}

/// The contenders of one timed row.
pub struct Contest<'a> {
    request: &'a Request,
    contenders: Vec<Contender<'a>>,
}

impl<'a> Contest<'a> {
    pub fn new(request: &'a Request) -> Self {
        Self {
            request,
            contenders: Vec::new(),
        }
    }

    /// Adds tenure or the main peer.
    pub fn with(mut self, name: &'static str, run: impl FnMut(Plan) -> Sample + 'a) -> Self {
        self.contenders.push(Contender {
            name,
            run: Box::new(run),
            plan: Plan {
                threads: self.request.threads,
                passes: 1,
            },
            values: Vec::new(),
        });
        self
    }

    /// Adds a further peer, if those were asked for.
    pub fn with_extra(self, name: &'static str, run: impl FnMut(Plan) -> Sample + 'a) -> Self {
        if self.request.all_peers {
            self.with(name, run)
        } else {
            self
        }
    }

    /// Runs rounds until the time is up, each in a new order, and prints them.
    pub fn run(mut self) {
        // Waking many threads takes time, so their rounds are longer.
        let round = ROUND * (1 + self.request.threads as u32 / 12);
        for contender in &mut self.contenders {
            contender.warm_up(round);
        }

        let mut order: Vec<usize> = (0..self.contenders.len()).collect();
        let mut random = fastrand::Rng::with_seed(1);
        let start = Instant::now();
        while self.contenders[0].values.len() < MIN_ROUNDS || start.elapsed() < self.request.time {
            random.shuffle(&mut order);
            for &index in &order {
                let contender = &mut self.contenders[index];
                let sample = contender.take_turn(round);
                contender.values.push(sample.value);
            }
        }

        for Contender { name, values, .. } in &self.contenders {
            let values: Vec<String> = values.iter().map(f64::to_string).collect();
            println!("{name}\t{}", values.join("\t"));
        }
    }
}
