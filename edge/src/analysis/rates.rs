//! Findings counted over many episodes, each count with its denominator.

use std::collections::{BTreeMap, BTreeSet};

use crate::types::{Attempt, Blame, Class, Diagnosis, Finding, Outline, Ratio};

/// Episodes named for each kind of finding.
pub(super) const EXAMPLES: usize = 3;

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

/// The outline of each tool that was called.
pub(super) type Outlines = BTreeMap<String, Outline>;

/// What a finding's place in its episode adds to its counts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Occurrence {
    is_retry: bool,
    is_recovered: bool,
}

impl FindingKind {
    pub(crate) fn of(finding: &Finding) -> Self {
        Self {
            tool: finding.tool.clone(),
            path: finding.path.clone(),
            depth: finding.depth,
            class: finding.class,
            blame: finding.blame,
            omitted: finding.call.is_none(),
        }
    }
}

/// Copies the name only where it is new.
pub(super) fn count(counts: &mut BTreeMap<String, u64>, name: &str, weight: u64) {
    match counts.get_mut(name) {
        Some(count) => *count += weight,
        None => drop(counts.insert(name.into(), weight)),
    }
}

impl Rates {
    /// Counts `weight` episodes with this diagnosis, of which `examples` names some.
    pub fn add(&mut self, diagnosis: &Diagnosis, weight: u64, examples: &[String]) {
        let Diagnosis {
            calls,
            tools,
            expected,
            findings,
            misfiled,
        } = diagnosis;
        let findings: Vec<&Finding> = findings.iter().collect();
        self.add_episodes(
            expected,
            misfiled.and_then(|at| findings.get(at).copied()),
            weight,
        );
        for attempt in calls {
            self.add_offers(tools, &attempt.tool, weight);
        }
        for (at, occurrence) in self.add_calls(calls, tools, &findings, weight) {
            self.add_finding(tools, findings[at], occurrence, weight, examples);
        }
    }

    pub(super) fn add_episodes(
        &mut self,
        expected: &BTreeSet<String>,
        misfiled: Option<&Finding>,
        weight: u64,
    ) {
        self.episodes += weight;
        for tool in expected {
            count(&mut self.expecting, tool, weight);
        }
        if let Some(finding) = misfiled {
            self.misfiled += weight;
            self.kinds
                .entry(FindingKind::of(finding))
                .or_default()
                .misfiled += weight;
        }
    }

    /// Counts the paths that so many calls of a tool could have filled.
    pub(super) fn add_offers(&mut self, tools: &Outlines, tool: &str, calls: u64) {
        let Some(outline) = tools.get(tool) else {
            return;
        };
        let offered = self.offered.entry(tool.into()).or_default();
        for path in &outline.paths {
            count(offered, path, calls);
        }
    }

    /// Counts the calls and the classes. Gives the index of each finding that counts towards its
    /// kind.
    pub(super) fn add_calls(
        &mut self,
        calls: &[Attempt],
        tools: &Outlines,
        findings: &[&Finding],
        weight: u64,
    ) -> Vec<(usize, Occurrence)> {
        // A stable sort, so the first of each kind in a call is the one that is kept.
        let mut order: Vec<usize> = (0..findings.len()).collect();
        let identity = |at: usize| {
            let Finding {
                call,
                class,
                blame,
                depth,
                path,
                tool,
                ..
            } = findings[at];
            (call, class, blame, depth, path, tool)
        };
        order.sort_by_key(|at| identity(*at));
        order.dedup_by_key(|at| identity(*at));
        let of_call = |call: usize| {
            let start = order.partition_point(|at| findings[*at].call < Some(call));
            let rest = order[start..].iter().map(|at| findings[*at]);
            rest.take_while(move |finding| finding.call == Some(call))
        };
        let mut last_sound_retry = BTreeMap::new();
        for (call, attempt) in calls.iter().enumerate() {
            let outline = tools.get(&attempt.tool);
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
        }

        for class in findings.iter().map(|it| it.class).collect::<BTreeSet<_>>() {
            *self.by_class.entry(class).or_default() += weight;
        }
        let occurrence = |finding: &Finding| {
            let is_mended = |call| last_sound_retry.get(&finding.tool) > Some(&call);
            let attempt = finding.call.and_then(|call| calls.get(call));
            Occurrence {
                is_retry: attempt.is_some_and(|attempt| attempt.retry),
                is_recovered: finding.call.is_some_and(is_mended) && finding.is_argument_error(),
            }
        };
        order
            .iter()
            .map(|&at| (at, occurrence(findings[at])))
            .collect()
    }

    pub(super) fn add_finding(
        &mut self,
        tools: &Outlines,
        finding: &Finding,
        occurrence: Occurrence,
        weight: u64,
        examples: &[String],
    ) {
        let counts = self.kinds.entry(FindingKind::of(finding)).or_default();
        counts.count += weight;
        counts.first_attempts += if occurrence.is_retry { 0 } else { weight };
        counts.recovered += if occurrence.is_recovered { weight } else { 0 };
        count(&mut counts.details, &finding.detail, weight);
        counts.episodes.extend(examples.iter().cloned());
        while counts.episodes.len() > EXAMPLES {
            counts.episodes.pop_last();
        }
        // Where tools of one name differ, the highest anchor covers all the cases.
        let outline = tools.get(&finding.tool);
        let anchor = outline.map_or("$", |outline| outline.anchor(&finding.path));
        if counts.anchor.is_empty() || anchor.len() < counts.anchor.len() {
            counts.anchor = anchor.to_owned();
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
