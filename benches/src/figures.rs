//! What the workers measured, and its statistics.

use std::collections::HashMap;
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};

use crate::job::{Job, Variant};

/// One contender's figure in each round.
pub struct Series {
    pub name: String,
    rounds: Vec<f64>,
}

/// The median of the rounds' ratios, between their first and third quartiles.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ratio {
    pub low: f64,
    pub median: f64,
    pub high: f64,
}

impl Series {
    pub fn is_ours(&self) -> bool {
        self.name.starts_with("tenure")
    }

    pub fn median(&self) -> f64 {
        quantile(self.rounds.clone(), 0.5)
    }

    /// Compares round with round, so that a slow spell of the machine cancels out.
    pub fn ratio_to(&self, peer: &Self) -> Ratio {
        let pairs = self.rounds.iter().zip(&peer.rounds);
        let ratios: Vec<f64> = pairs.map(|(ours, theirs)| ours / theirs).collect();
        let [low, median, high] = [0.25, 0.5, 0.75].map(|q| quantile(ratios.clone(), q));
        Ratio { low, median, high }
    }
}

fn quantile(mut values: Vec<f64>, fraction: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    let rank = (values.len() - 1) as f64 * fraction;
    let (below, above) = (values[rank as usize], values[rank.ceil() as usize]);
    below + (above - below) * rank.fract()
}

/// Every contender of one job.
pub struct Figures(Vec<Series>);

impl Figures {
    pub fn all(&self) -> &[Series] {
        &self.0
    }

    pub fn ours(&self) -> impl Iterator<Item = &Series> {
        self.0.iter().filter(|series| series.is_ours())
    }

    /// The main peer first.
    pub fn peers(&self) -> impl Iterator<Item = &Series> {
        self.0.iter().filter(|series| !series.is_ours())
    }

    pub fn named(&self, name: &str) -> Option<&Series> {
        self.0.iter().find(|series| series.name == name)
    }
}

impl FromStr for Figures {
    type Err = Error;

    fn from_str(output: &str) -> Result<Self> {
        let series = |line: &str| {
            let (name, rounds) = line.split_once('\t')?;
            let rounds = rounds.split('\t').map(|value| value.parse().ok());
            Some(Series {
                name: name.to_owned(),
                rounds: rounds.collect::<Option<_>>()?,
            })
        };
        let lines = output.lines();
        let all = lines.map(|line| series(line).with_context(|| format!("bad figures: {line:?}")));
        let figures = Self(all.collect::<Result<_>>()?);
        ensure!(figures.ours().next().is_some(), "no figure for tenure");
        Ok(figures)
    }
}

#[derive(Default)]
pub struct Results(HashMap<(&'static str, Variant), Figures>);

impl Results {
    pub fn insert(&mut self, job: Job, figures: Figures) {
        self.0.insert((job.row.name, job.variant), figures);
    }

    pub fn get(&self, row: &'static str, variant: Variant) -> Option<&Figures> {
        self.0.get(&(row, variant))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ratio_is_the_median_of_each_rounds_ratio() {
        let figures: Figures = "tenure\t1\t20\t6\npeer\t2\t10\t2".parse().unwrap();
        let [ours, peer] = figures.all() else {
            panic!("two contenders were given");
        };
        let (low, median, high) = (1.25, 2.0, 2.5);
        assert_eq!(ours.median() / peer.median(), 3.0);
        assert_eq!(ours.ratio_to(peer), Ratio { low, median, high });
    }
}
