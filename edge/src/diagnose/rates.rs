//! Findings counted over many episodes, each count with its denominator.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::{Blame, Class, Diagnosis, Finding};

/// Episodes named for each kind of finding.
const EXAMPLES: usize = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Share {
    pub count: u64,
    pub out_of: u64,
}

impl Share {
    fn add(&mut self, holds: bool, weight: u64) {
        self.count += if holds { weight } else { 0 };
        self.out_of += weight;
    }

    pub fn rate(self) -> Option<f64> {
        (self.out_of > 0).then(|| self.count as f64 / self.out_of as f64)
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.out_of == 0 { Ok(()) } else { write!(f, "{}/{}", self.count, self.out_of) }
    }
}

/// Findings that count together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub tool: String,
    pub path: String,
    pub depth: usize,
    pub class: Class,
    pub blame: Blame,
    /// Whether it is a call that was never made, and so is counted in episodes.
    pub omitted: bool,
}

/// How far one [`Kind`] reaches. A call counts once, however many of its items have the finding.
#[derive(Clone, Debug, Default)]
pub struct Spread {
    pub count: u64,
    /// Those that were not retries.
    pub first_attempts: u64,
    /// Those after which the same tool was called with no argument error.
    pub recovered: u64,
    /// Failed episodes that would have passed but for this.
    pub misfiled: u64,
    pub details: BTreeMap<String, u64>,
    pub episodes: BTreeSet<String>,
    /// The nearest path that the schema declares.
    anchor: String,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Split {
    /// These include calls of no known tool, which are neither flat nor nested.
    pub all: u64,
    pub flat: u64,
    pub nested: u64,
}

/// Unless it says otherwise, a share is of calls in which the model made an argument error.
#[derive(Clone, Debug, Default)]
pub struct Rates {
    pub episodes: u64,
    pub calls: Share,
    pub flat: Share,
    pub nested: Share,
    pub first_attempts: Share,
    pub retries: Share,
    pub by_tool: BTreeMap<String, Share>,
    /// Calls with an error at this depth, out of those whose tool reaches it.
    pub by_depth: BTreeMap<usize, Share>,
    /// Calls with an error that is the template's.
    pub template: Share,
    /// Episodes with a finding of this class.
    pub by_class: BTreeMap<Class, u64>,
    /// Calls with a finding of this class, whatever their tool.
    pub calls_by_class: BTreeMap<Class, Split>,
    pub misfiled: u64,
    pub kinds: BTreeMap<Kind, Spread>,
    /// For each tool and path, the calls whose schema had it.
    offered: BTreeMap<String, BTreeMap<String, u64>>,
    /// For each tool, the episodes that should have called it.
    expecting: BTreeMap<String, u64>,
}

fn kind(finding: &Finding) -> Kind {
    let Finding { tool, path, depth, class, blame, call, .. } = finding;
    Kind {
        tool: tool.clone(),
        path: path.clone(),
        depth: *depth,
        class: *class,
        blame: *blame,
        omitted: call.is_none(),
    }
}

/// Copies the name only where it is new.
fn count(counts: &mut BTreeMap<String, u64>, name: &str, weight: u64) {
    match counts.get_mut(name) {
        Some(count) => *count += weight,
        None => drop(counts.insert(name.into(), weight)),
    }
}

impl Rates {
    /// Counts `weight` episodes with this diagnosis, of which `examples` names some.
    pub fn add(&mut self, diagnosis: &Diagnosis, weight: u64, examples: &[String]) {
        self.episodes += weight;
        diagnosis.expected.iter().for_each(|tool| count(&mut self.expecting, tool, weight));
        let mut by_call: BTreeMap<Option<usize>, Vec<&Finding>> = BTreeMap::new();
        diagnosis.findings.iter().for_each(|finding| by_call.entry(finding.call).or_default().push(finding));
        let of_call = |call: usize| by_call.get(&Some(call)).into_iter().flatten().copied();
        let mut last_sound_retry = BTreeMap::new();
        for (call, attempt) in diagnosis.calls.iter().enumerate() {
            let (outline, is_faulty) =
                (diagnosis.tools.get(&attempt.tool), of_call(call).any(Finding::is_argument_error));
            last_sound_retry.extend((attempt.retry && !is_faulty).then_some((&attempt.tool, call)));
            self.calls.add(is_faulty, weight);
            self.by_tool.entry(attempt.tool.clone()).or_default().add(is_faulty, weight);
            (if attempt.retry { &mut self.retries } else { &mut self.first_attempts }).add(is_faulty, weight);
            self.template.add(of_call(call).any(|finding| finding.blame == Blame::Template), weight);
            for class in of_call(call).map(|finding| finding.class).collect::<BTreeSet<_>>() {
                let split = self.calls_by_class.entry(class).or_default();
                split.all += weight;
                outline
                    .into_iter()
                    .for_each(|it| *(if it.depth > 1 { &mut split.nested } else { &mut split.flat }) += weight);
            }
            let Some(outline) = outline else { continue };
            (if outline.depth > 1 { &mut self.nested } else { &mut self.flat }).add(is_faulty, weight);
            for depth in 0..=outline.depth {
                // What the model nests deeper than the schema counts at the schema's last level.
                let here = |finding: &Finding| finding.is_argument_error() && finding.depth.min(outline.depth) == depth;
                self.by_depth.entry(depth).or_default().add(of_call(call).any(here), weight);
            }
            let offered = self.offered.entry(attempt.tool.clone()).or_default();
            outline.paths.iter().for_each(|path| count(offered, path, weight));
        }

        let (mut counted, mut classes) = (BTreeSet::new(), BTreeSet::new());
        for finding in diagnosis.findings.iter().filter(|finding| counted.insert((finding.call, kind(finding)))) {
            if classes.insert(finding.class) {
                *self.by_class.entry(finding.class).or_default() += weight;
            }
            let spread = self.kinds.entry(kind(finding)).or_default();
            let recovered = finding.call.is_some_and(|call| last_sound_retry.get(&finding.tool) > Some(&call));
            let retry = finding.call.and_then(|call| diagnosis.calls.get(call)).is_some_and(|call| call.retry);
            spread.count += weight;
            spread.first_attempts += if retry { 0 } else { weight };
            spread.recovered += if recovered && finding.is_argument_error() { weight } else { 0 };
            count(&mut spread.details, &finding.detail, weight);
            for key in examples {
                if spread.episodes.len() < EXAMPLES || spread.episodes.last() > Some(key) {
                    spread.episodes.insert(key.clone());
                }
                if spread.episodes.len() > EXAMPLES {
                    spread.episodes.pop_last();
                }
            }
            // Where tools of one name differ, the highest anchor covers all the cases.
            let anchor = diagnosis.tools.get(&finding.tool).map_or("$", |outline| outline.anchor(&finding.path));
            if spread.anchor.is_empty() || anchor.len() < spread.anchor.len() {
                spread.anchor = anchor.to_owned();
            }
        }
        if let Some(finding) = diagnosis.misfiled.and_then(|index| diagnosis.findings.get(index)) {
            self.misfiled += weight;
            self.kinds.entry(kind(finding)).or_default().misfiled += weight;
        }
    }

    pub fn calls_of(&self, tool: &str) -> u64 {
        self.by_tool.get(tool).map_or(0, |share| share.out_of)
    }

    /// The kind's count, out of the calls that could have had it, or for an omission, of the episodes
    /// that expected the call.
    pub fn share(&self, kind: &Kind, spread: &Spread) -> Share {
        let offered =
            self.offered.get(&kind.tool).filter(|_| spread.anchor != "$").and_then(|paths| paths.get(&spread.anchor));
        let out_of = if kind.omitted {
            self.expecting.get(&kind.tool).copied().unwrap_or(0)
        } else {
            offered.copied().unwrap_or(self.calls_of(&kind.tool))
        };
        Share { count: spread.count, out_of }
    }
}
