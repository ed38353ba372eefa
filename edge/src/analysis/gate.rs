//! Whether results are good enough for a build to go on.

use super::{Comparison, MIN_DECISIVE, Row};
use crate::text::counted;

/// A mean of fractions can be off by this much, which must not tip a drop over its margin.
const ROUNDING: f64 = 1e-9;

pub struct Gate {
    pub checks: Vec<Check>,
}

/// One row or one comparison, held to the gate's rule.
pub struct Check {
    pub subject: String,
    pub has_failed: bool,
    /// What was found, in words.
    pub finding: String,
    /// Why a pass may mean little.
    pub warnings: Vec<String>,
}

/// With a decimal where there is one, since 79.6% must not read as meeting 80%.
fn points(share: f64) -> String {
    ((1000.0 * share).round() / 10.0 + 0.0).to_string()
}

/// A row's name, without its suite.
fn own_name(row: &Row) -> &str {
    let suite = format!("{}, ", row.suite_label());
    row.name.strip_prefix(&suite).unwrap_or(&row.name)
}

impl Check {
    pub fn failed(subject: &str, finding: String) -> Self {
        Self {
            subject: subject.into(),
            has_failed: true,
            finding,
            warnings: Vec::new(),
        }
    }

    /// It fails if the row scores below `lowest`, or if any of its episodes has no verdict.
    pub fn of_row(row: &Row, lowest: f64) -> Self {
        let tally = &row.tally;
        let subject = format!("{}, {}", row.suite_label(), own_name(row));
        if tally.errored() > 0 {
            let episodes = counted(tally.errored() as usize, "episode");
            let why = match tally.unjudged {
                0 => "ended in an outage",
                _ => "errored, or got no verdict from the judge",
            };
            return Self::failed(&subject, format!("{episodes} {why}"));
        }
        let Some(score) = tally.score() else {
            return Self::failed(&subject, "no episode has a score".into());
        };
        let unfit = counted(tally.unfit as usize, "episode");
        let warnings =
            (tally.unfit > 0).then(|| format!("{unfit} did not fit, and had no part in it"));
        let has_failed = score < lowest;
        let verb = if has_failed { "is below" } else { "meets" };
        Self {
            finding: format!(
                "{}% ({}) {verb} {}%",
                points(score),
                tally.passes,
                points(lowest)
            ),
            subject,
            has_failed,
            warnings: warnings.into_iter().collect(),
        }
    }

    /// It fails if the second row is below the first by more than `margin`, and not by chance.
    fn of_comparison(comparison: &Comparison, margin: f64) -> Self {
        let [before, after] = comparison.rows;
        let drop = comparison.difference.mean;
        let tasks = counted(comparison.difference.pairs, "task");
        let is_beyond = drop > margin + ROUNDING;
        let has_failed = is_beyond && comparison.winner() == Some(0);
        let finding = match drop > ROUNDING {
            true => format!("a drop of {} points on {tasks}", points(drop)),
            false => format!("no drop on {tasks}"),
        };
        let mut warnings = Vec::new();
        if (comparison.difference.pairs as u64) < MIN_DECISIVE {
            warnings.push(format!(
                "too few tasks to tell: no test can show a regression on fewer than {MIN_DECISIVE}"
            ));
        } else if is_beyond && !has_failed {
            warnings.push(format!("too few tasks to tell {finding} from chance"));
        }
        if let untested @ 1.. = comparison.left_out[0] {
            let tasks = counted(untested, "task");
            warnings.push(format!(
                "the second row has no score on {tasks} of the first's"
            ));
        }
        let verdict = match (has_failed, is_beyond) {
            (true, _) => ", which the test supports".into(),
            (false, true) => ", which may be chance".into(),
            _ if drop > ROUNDING => format!(", within the margin of {}", points(margin)),
            _ => String::new(),
        };
        let suite = before.suite_label();
        Self {
            subject: format!("{suite}: {} against {}", own_name(after), own_name(before)),
            has_failed,
            finding: finding + &verdict,
            warnings,
        }
    }
}

impl Gate {
    /// A check for each comparison, in their order, and then one for each row of the baseline that
    /// has none.
    pub fn of_comparisons(comparisons: &[Comparison], unpaired: &[&Row], margin: f64) -> Self {
        let checks = comparisons
            .iter()
            .map(|it| Check::of_comparison(it, margin));
        let unchecked = unpaired.iter().map(|row| Check {
            subject: format!("{}: {}", row.suite_label(), own_name(row)),
            has_failed: false,
            finding: "not compared".into(),
            warnings: vec!["the second side has no score on any of its tasks".into()],
        });
        Self {
            checks: checks.chain(unchecked).collect(),
        }
    }

    pub fn failures(&self) -> impl Iterator<Item = &Check> {
        self.checks.iter().filter(|check| check.has_failed)
    }
}
