//! The time ratios that the first table and the chart show, and their verdicts.

use crate::catalog::{FIVE, MEANS, ROWS, UNCHECKED};
use crate::figures::{Figures, Ratio, Results};
use crate::job::Variant;
use crate::row::{Goal, Kind, Row};

pub struct Line {
    pub name: String,
    pub what: &'static str,
    pub peer: String,
    pub ratio: f64,
    pub goal: Goal,
    /// None for a mean of several rows.
    pub detail: Option<Detail>,
}

pub struct Detail {
    pub ours: f64,
    pub theirs: f64,
    pub spread: Ratio,
}

impl Line {
    pub fn missed(&self) -> bool {
        self.goal.must.is_some_and(|must| self.ratio > must)
    }

    pub fn slower(&self) -> bool {
        self.ratio > 1.0
    }

    pub fn verdict(&self) -> &'static str {
        let on_aim = self.goal.aim.is_some_and(|aim| self.ratio <= aim);
        match (self.goal.must, self.slower()) {
            _ if self.missed() => "**missed**",
            _ if on_aim => "aim met",
            (Some(_), true) => "met, but **slower**",
            (Some(_), false) => "met",
            (None, true) => "**slower**",
            (None, false) => "faster",
        }
    }
}

pub fn lines(results: &Results) -> Vec<Line> {
    let means = MEANS.iter().filter_map(|&(contender, name, goal)| {
        let mut product = 1.0;
        let mut peer_name = "";
        for row in FIVE {
            let figures = results.get(row, Variant::Usual)?;
            let peer = figures.peers().next()?;
            product *= figures.named(contender)?.ratio_to(peer).median;
            peer_name = &peer.name;
        }
        Some(Line {
            name: name.to_owned(),
            what: "geometric mean of `pair`, `batch`, `churn`, `hand-off` and `large`",
            peer: peer_name.to_owned(),
            ratio: product.powf(1.0 / FIVE.len() as f64),
            goal,
            detail: None,
        })
    });
    let rows = ROWS.iter();
    let rows = rows.filter_map(|row| line(row, results.get(row.name, Variant::Usual)?));
    means.chain(rows).collect()
}

fn line(row: &Row, figures: &Figures) -> Option<Line> {
    let (name, ours) = match row.kind {
        Kind::Workload => (format!("{}, Off", row.name), figures.named(UNCHECKED)?),
        Kind::Speed => (row.name.to_owned(), figures.ours().next()?),
        _ => return None,
    };
    let peer = figures.peers().next()?;
    let spread = ours.ratio_to(peer);
    Some(Line {
        name,
        what: row.what,
        peer: peer.name.clone(),
        ratio: spread.median,
        goal: row.goal,
        detail: Some(Detail {
            ours: ours.median(),
            theirs: peer.median(),
            spread,
        }),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job;

    #[test]
    fn mean_is_geometric_and_a_loss_is_named() {
        let mut results = Results::default();
        let jobs = job::select(&["five".to_owned()]).unwrap();
        for (job, time) in jobs.into_iter().zip([40, 5, 5, 5, 5]) {
            let output = format!("tenure, Off\t{time}\ntenure, Standard\t11\nmimalloc\t10");
            results.insert(job, output.parse().unwrap());
        }
        let lines = lines(&results);
        assert!((lines[0].ratio - 0.25_f64.powf(0.2)).abs() < 1e-9);
        let verdicts: Vec<_> = lines[..4].iter().map(Line::verdict).collect();
        assert_eq!(
            verdicts,
            ["aim met", "met, but **slower**", "**missed**", "met"]
        );
    }
}
