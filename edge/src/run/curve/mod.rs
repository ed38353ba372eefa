//! `curve`: a local model's score at temperatures that were never run.

mod family;
mod likelihoods;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, anyhow};
use edgeval_models::Origin;
use edgeval_models::chat::Settings;
use edgeval_models::engine::Local;
use tracing::warn;

use self::family::{Family, families};
use super::models::ModelOptions;
use super::subjects::{Opened, open_stored};
use crate::analysis::importance::{Estimate, MIN_COVERAGE, MIN_EFFECTIVE, estimate};
use crate::analysis::{Filter, Row, Tally};
use crate::error::refuse;
use crate::store::Store;
use crate::text::terminal_safe;
use crate::types::Ratio;

/// No estimate is tried above this multiple of the hottest temperature that was run.
const MAX_EXTRAPOLATION: f64 = 1.5;
const MAX_TEMPERATURES: usize = 200;
/// The usual temperatures are the tenths up to the hottest that was run, within these bounds.
const USUAL_TENTHS: [f64; 2] = [10.0, 20.0];

pub struct CurveRun<'a> {
    pub filter: Filter,
    /// Empty for the usual ones.
    pub temperatures: &'a [f64],
    /// Where the model is, if that is not where its name says.
    pub weights: Option<String>,
    pub models: ModelOptions,
}

/// Why there is no estimate.
#[derive(Clone, Copy, PartialEq)]
pub enum Gap {
    OnlyGreedy,
    /// Top-p or min-p would let through tokens that no run could draw.
    WiderNucleus,
    TooHot,
    NoLikelihoods,
    LowCoverage,
    FewDraws,
}

pub struct Point {
    pub temperature: f64,
    /// `None` where none was tried.
    pub estimate: Option<Estimate>,
    pub gap: Option<Gap>,
    /// How many repeats at this temperature would close the gap.
    pub repeats_needed: Option<usize>,
    /// The passes of the row at this temperature, if there is one.
    pub measured: Option<Ratio>,
}

pub struct Curve {
    /// One of its rows.
    pub tally: Tally,
    pub run_temperatures: Vec<f64>,
    pub tasks: usize,
    pub episodes: usize,
    pub points: Vec<Point>,
}

fn is_sampled(family: &Family) -> bool {
    family.hottest > 0.0
}

/// What rules an estimate out before any likelihood is read.
fn out_of_reach(family: &Family, target: f64) -> Option<Gap> {
    let settings = family.settings();
    let hottest = family.hottest;
    if target <= hottest {
        None
    } else if !is_sampled(family) {
        Some(Gap::OnlyGreedy)
    } else if settings.top_p.is_some() || settings.min_p.is_some() {
        Some(Gap::WiderNucleus)
    } else {
        (target > MAX_EXTRAPOLATION * hottest).then_some(Gap::TooHot)
    }
}

/// Enough for the new episodes alone to be twice the least effective sample, and more than there are.
fn repeats_needed(family: &Family, target: f64) -> usize {
    if target == 0.0 {
        return 1;
    }
    let enough = (2.0 * MIN_EFFECTIVE / family.tasks.len() as f64).ceil() as usize;
    let elsewhere = family
        .temperatures()
        .map(|run| family.repeats_at(run))
        .max();
    enough
        .max(elsewhere.unwrap_or(0))
        .max(2 * family.repeats_at(target))
}

fn point(family: &Family, target: f64) -> Point {
    let mut gap = out_of_reach(family, target);
    let draws = gap.is_none().then(|| family.draws(target)).flatten();
    let estimate = draws.map(|draws| estimate(&draws));
    gap = gap.or(match &estimate {
        None => Some(Gap::NoLikelihoods),
        Some(it) if it.score.is_some() => None,
        Some(it) if it.coverage < MIN_COVERAGE => Some(Gap::LowCoverage),
        Some(_) => Some(Gap::FewDraws),
    });
    let wants_run = gap.is_some_and(|gap| gap != Gap::NoLikelihoods);
    let row = family.members.iter().find(|it| it.temperature == target);
    Point {
        temperature: target,
        estimate,
        gap,
        repeats_needed: wants_run.then(|| repeats_needed(family, target)),
        measured: row.map(|member| member.passes),
    }
}

/// Why a row that is not of a local model has no curve.
fn why_no_curve(tally: &Tally) -> String {
    let model = &tally.setup.model;
    let cause = match model.origin {
        Origin::Remote { .. } => {
            "is served, and a server does not tell how probable its replies are; run it at each \
             temperature instead"
        }
        Origin::Scripted { .. } => "is a script, which has no temperature",
        _ => {
            "was imported, and a curve needs the store that it was run into; `edgeval merge` takes that"
        }
    };
    terminal_safe(&format!("{} {cause}", model.name))
}

/// The temperatures to estimate at; the usual ones if none is `asked`.
fn targets(asked: &[f64], family: &Family) -> Vec<f64> {
    // Adding zero turns -0 into 0.
    let mut targets: Vec<f64> = asked.iter().map(|it| it + 0.0).collect();
    if targets.is_empty() {
        let [fewest, most] = USUAL_TENTHS;
        let tenths = (10.0 * family.hottest).clamp(fewest, most) as u8;
        targets.extend((0..=tenths).map(|tenth| f64::from(tenth) / 10.0));
        targets.extend(family.temperatures());
    }
    targets.sort_by(f64::total_cmp);
    targets.dedup();
    targets
}

impl Curve {
    fn of(family: Family, targets: &[f64]) -> Self {
        Self {
            points: targets.iter().map(|&it| point(&family, it)).collect(),
            run_temperatures: family.temperatures().collect(),
            tasks: family.tasks.len(),
            episodes: family.tasks.iter().map(Vec::len).sum(),
            tally: family.tally,
        }
    }

    pub fn lacks_likelihoods(&self) -> bool {
        let mut points = self.points.iter();
        points.any(|point| point.gap == Some(Gap::NoLikelihoods))
    }
}

/// The curves of the sampled local rows among these, from the store alone: no model is opened.
pub fn stored_curves(store: &Store, rows: &[Row]) -> Result<Vec<Curve>> {
    let tallies = rows.iter().map(|row| &row.tally);
    let local = tallies.filter(|tally| tally.setup.is_local() && tally.scored() > 0);
    let mut curves = Vec::new();
    for mut family in families(local.cloned().collect()) {
        family.read_episodes(store)?;
        if is_sampled(&family) {
            let targets = targets(&[], &family);
            curves.push(Curve::of(family, &targets));
        }
    }
    Ok(curves)
}

impl CurveRun<'_> {
    fn check(&self) -> Result<()> {
        if self.temperatures.len() > MAX_TEMPERATURES {
            refuse!("a curve has at most {MAX_TEMPERATURES} temperatures");
        }
        for &temperature in self.temperatures {
            let settings = Settings {
                temperature: Some(temperature),
                ..Settings::default()
            };
            settings.check()?;
        }
        Ok(())
    }

    fn local_rows(&self, store: &Store) -> Result<Vec<Tally>> {
        let mut tallies = self.filter.tallies(store)?;
        tallies.retain(|tally| tally.scored() > 0);
        let others = tallies.extract_if(.., |tally| !tally.setup.is_local());
        let reasons: BTreeSet<String> = others.map(|tally| why_no_curve(&tally)).collect();
        if tallies.is_empty() {
            let reasons: String = reasons.iter().map(|it| format!(". {it}")).collect();
            refuse!("a curve needs scored episodes of a local model, and there are none{reasons}");
        }
        for reason in reasons {
            warn!("no curve: {reason}");
        }
        Ok(tallies)
    }

    fn open(&self, family: &Family) -> Result<Box<Local>> {
        let identity = &family.tally.setup.model;
        let context = family.settings().context;
        match open_stored(identity, context, self.weights.as_deref(), &self.models)? {
            Opened::Model(model) => Ok(model),
            Opened::NotChosen => Err(anyhow!(
                "--weights names other weights, or another template"
            )),
            Opened::Missing(why) => Err(anyhow!("{why}; see --weights and --template")),
        }
    }

    /// Computes the likelihoods that the family lacks for these targets. The store is written to only
    /// if there are some.
    fn complete(&self, family: &mut Family, targets: &[f64], db: &Path) -> Result<()> {
        let mut needed = targets.to_vec();
        needed.retain(|&target| out_of_reach(family, target).is_none());
        if needed.is_empty() || !is_sampled(family) {
            return Ok(());
        }
        needed.extend(family.temperatures());
        if likelihoods::is_complete(family, &needed) {
            return Ok(());
        }
        let model = self.open(family)?;
        let store = Store::open(db).or_else(|_| Store::read(db))?;
        likelihoods::complete(family, &needed, &model, &store)
    }

    pub fn curves(&self, db: &Path) -> Result<Vec<Curve>> {
        self.check()?;
        let store = Store::read(db)?;
        let mut families = families(self.local_rows(&store)?);
        for family in &mut families {
            family.read_episodes(&store)?;
        }
        drop(store);
        let mut curves = Vec::new();
        for mut family in families {
            let targets = targets(self.temperatures, &family);
            if let Err(error) = self.complete(&mut family, &targets, db) {
                let name = &family.tally.setup.model.name;
                let message = format!("cannot compute the likelihoods of {name}: {error:#}");
                warn!("{}", terminal_safe(&message));
            }
            curves.push(Curve::of(family, &targets));
        }
        Ok(curves)
    }
}
