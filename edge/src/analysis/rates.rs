//! Findings counted over many episodes, each count with its denominator.

use std::collections::{BTreeMap, BTreeSet};

use crate::types::{Blame, Class, Diagnosis, Finding, Ratio};

/// Episodes named for each kind of finding.
const EXAMPLES: usize = 3;

/// Findings that count together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FindingKind {
    /// Empty where it cannot be told.
    pub tool: String,
    /// Like `$.legs[*].to`.
    pub path: String,
    /// How many names the path has.
    pub depth: usize,
    /// What went wrong.
    pub class: Class,
    /// Whose fault it is.
    pub blame: Blame,
    /// Whether it is a call that was never made, and so is counted in episodes.
    pub omitted: bool,
}

/// How often one [`FindingKind`] occurs. A call counts once, however many of its items have the
/// finding.
#[derive(Clone, Debug, Default)]
pub struct KindCounts {
    /// Calls with the finding; for a call never made, episodes.
    pub count: u64,
    /// Those that were not retries.
    pub first_attempts: u64,
    /// Those after which the same tool was called with no argument error.
    pub recovered: u64,
    /// Failed episodes that would have passed but for this.
    pub misfiled: u64,
    /// The count of each wording of the finding.
    pub details: BTreeMap<String, u64>,
    /// The keys of a few episodes that have it.
    pub episodes: BTreeSet<String>,
    /// The nearest path that the schema declares.
    anchor: String,
}

/// Calls, by whether their tool is flat or nested.
#[derive(Clone, Copy, Debug, Default)]
pub struct NestingCounts {
    /// These include calls of no known tool, which are neither flat nor nested.
    pub all: u64,
    /// Calls of flat tools.
    pub flat: u64,
    /// Calls of nested tools.
    pub nested: u64,
}

/// Unless it says otherwise, a share is of calls in which the model made an argument error.
#[derive(Clone, Debug, Default)]
pub struct Rates {
    /// The episodes that have a score.
    pub episodes: u64,
    /// All calls.
    pub calls: Ratio,
    /// Calls of flat tools.
    pub flat: Ratio,
    /// Calls of nested tools.
    pub nested: Ratio,
    /// Calls that are no retry.
    pub first_attempts: Ratio,
    /// Calls that follow an argument error in the same tool.
    pub retries: Ratio,
    /// Calls of each tool.
    pub by_tool: BTreeMap<String, Ratio>,
    /// Calls with an error at this depth, out of those whose tool reaches it.
    pub by_depth: BTreeMap<usize, Ratio>,
    /// Calls with an error that is the template's.
    pub template: Ratio,
    /// Episodes with a finding of this class.
    pub by_class: BTreeMap<Class, u64>,
    /// Calls with a finding of this class, whatever their tool.
    pub calls_by_class: BTreeMap<Class, NestingCounts>,
    /// Failed episodes that would have passed but for one misfiled field.
    pub misfiled: u64,
    /// The counts of each kind of finding.
    pub kinds: BTreeMap<FindingKind, KindCounts>,
    /// For each tool and path, the calls whose schema had it.
    offered: BTreeMap<String, BTreeMap<String, u64>>,
    /// For each tool, the episodes that should have called it.
    expecting: BTreeMap<String, u64>,
}

fn kind(finding: &Finding) -> FindingKind {
    let Finding {
        tool,
        path,
        depth,
        class,
        blame,
        call,
        ..
    } = finding;
    FindingKind {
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
        for tool in diagnosis.expected.iter() {
            count(&mut self.expecting, tool, weight);
        }
        let mut by_call: BTreeMap<Option<usize>, Vec<&Finding>> = BTreeMap::new();
        for finding in &diagnosis.findings {
            by_call.entry(finding.call).or_default().push(finding);
        }
        let of_call = |call: usize| by_call.get(&Some(call)).into_iter().flatten().copied();
        let mut last_sound_retry = BTreeMap::new();
        for (call, attempt) in diagnosis.calls.iter().enumerate() {
            let outline = diagnosis.tools.get(&attempt.tool);
            let is_faulty = of_call(call).any(Finding::is_argument_error);
            if attempt.retry && !is_faulty {
                last_sound_retry.insert(&attempt.tool, call);
            }
            self.calls.add(is_faulty, weight);
            self.by_tool
                .entry(attempt.tool.clone())
                .or_default()
                .add(is_faulty, weight);
            (if attempt.retry {
                &mut self.retries
            } else {
                &mut self.first_attempts
            })
            .add(is_faulty, weight);
            self.template.add(
                of_call(call).any(|finding| finding.blame == Blame::Template),
                weight,
            );
            for class in of_call(call)
                .map(|finding| finding.class)
                .collect::<BTreeSet<_>>()
            {
                let split = self.calls_by_class.entry(class).or_default();
                split.all += weight;
                match outline {
                    Some(outline) if outline.depth > 1 => split.nested += weight,
                    Some(_) => split.flat += weight,
                    None => {}
                }
            }
            let Some(outline) = outline else { continue };
            (if outline.depth > 1 {
                &mut self.nested
            } else {
                &mut self.flat
            })
            .add(is_faulty, weight);
            for depth in 0..=outline.depth {
                // What the model nests deeper than the schema counts at the schema's last level.
                let here = |finding: &Finding| {
                    finding.is_argument_error() && finding.depth.min(outline.depth) == depth
                };
                self.by_depth
                    .entry(depth)
                    .or_default()
                    .add(of_call(call).any(here), weight);
            }
            let offered = self.offered.entry(attempt.tool.clone()).or_default();
            for path in outline.paths.iter() {
                count(offered, path, weight);
            }
        }

        let mut counted = BTreeSet::new();
        let mut classes = BTreeSet::new();
        for finding in &diagnosis.findings {
            let Finding {
                call,
                class,
                blame,
                depth,
                path,
                tool,
                ..
            } = finding;
            if !counted.insert((call, class, blame, depth, path, tool)) {
                continue;
            }
            if classes.insert(finding.class) {
                *self.by_class.entry(finding.class).or_default() += weight;
            }
            let counts = self.kinds.entry(kind(finding)).or_default();
            let recovered = finding
                .call
                .is_some_and(|call| last_sound_retry.get(&finding.tool) > Some(&call));
            let retry = finding
                .call
                .and_then(|call| diagnosis.calls.get(call))
                .is_some_and(|call| call.retry);
            counts.count += weight;
            counts.first_attempts += if retry { 0 } else { weight };
            counts.recovered += if recovered && finding.is_argument_error() {
                weight
            } else {
                0
            };
            count(&mut counts.details, &finding.detail, weight);
            for key in examples {
                if counts.episodes.len() < EXAMPLES || counts.episodes.last() > Some(key) {
                    counts.episodes.insert(key.clone());
                }
                if counts.episodes.len() > EXAMPLES {
                    counts.episodes.pop_last();
                }
            }
            // Where tools of one name differ, the highest anchor covers all the cases.
            let anchor = diagnosis
                .tools
                .get(&finding.tool)
                .map_or("$", |outline| outline.anchor(&finding.path));
            if counts.anchor.is_empty() || anchor.len() < counts.anchor.len() {
                counts.anchor = anchor.to_owned();
            }
        }
        if let Some(finding) = diagnosis
            .misfiled
            .and_then(|index| diagnosis.findings.get(index))
        {
            self.misfiled += weight;
            self.kinds.entry(kind(finding)).or_default().misfiled += weight;
        }
    }

    /// How often the tool was called.
    pub fn calls_of(&self, tool: &str) -> u64 {
        self.by_tool.get(tool).map_or(0, |share| share.out_of)
    }

    /// The kind's count, out of the calls that could have had it, or for an omission, of the
    /// episodes that expected the call.
    pub fn share(&self, kind: &FindingKind, counts: &KindCounts) -> Ratio {
        let offered = match counts.anchor.as_str() {
            "$" => None,
            anchor => self
                .offered
                .get(&kind.tool)
                .and_then(|paths| paths.get(anchor)),
        };
        let out_of = if kind.omitted {
            self.expecting.get(&kind.tool).copied().unwrap_or(0)
        } else {
            offered.copied().unwrap_or(self.calls_of(&kind.tool))
        };
        Ratio {
            count: counts.count,
            out_of,
        }
    }
}
