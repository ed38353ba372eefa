//! JUnit XML, which CI systems show as a list of tests.
//!
//! No case has a time, since an episode's share of a batch would be read as a latency.

use std::io::{self, Write};

use anyhow::Result;
use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use crate::analysis::{Check, Gate, Row, names_across_suites};
use crate::store::{EpisodeSummary, Store};
use crate::text::{short, terminal_safe};

const FAILURE: &str = "failure";
const ERROR: &str = "error";
const SKIPPED: &str = "skipped";

struct Case {
    name: String,
    /// The element that says how it went wrong, if it did.
    fault: Option<&'static str>,
    message: String,
    details: String,
}

struct TestSuite {
    name: String,
    cases: Vec<Case>,
}

/// XML cannot hold most control characters, even as references.
fn legal(text: &str) -> String {
    terminal_safe(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

fn counts<'a>(cases: impl Iterator<Item = &'a Case> + Clone) -> [(&'static str, String); 4] {
    let with = |fault| cases.clone().filter(|it| it.fault == Some(fault)).count();
    [
        ("tests", cases.clone().count()),
        ("failures", with(FAILURE)),
        ("errors", with(ERROR)),
        ("skipped", with(SKIPPED)),
    ]
    .map(|(name, count)| (name, count.to_string()))
}

impl Case {
    fn of_episode(episode: EpisodeSummary, has_repeats: bool) -> Self {
        let mut name = episode.task;
        if let Some(seed) = episode.seed.filter(|seed| *seed != 0) {
            name += &format!(", seed {seed}");
        }
        if has_repeats {
            name += &format!(", repeat {}", episode.repeat);
        }
        Self {
            name,
            fault: match episode.passed {
                Some(true) => None,
                Some(false) => Some(FAILURE),
                None => Some(ERROR),
            },
            details: format!("{}\nedgeval show {}", episode.reason, short(&episode.key)),
            message: episode.reason,
        }
    }

    fn of_check(check: &Check) -> Self {
        let is_inconclusive = !check.warnings.is_empty();
        let message = [std::slice::from_ref(&check.finding), &check.warnings].concat();
        Self {
            name: check.subject.clone(),
            fault: (check.has_failed.then_some(FAILURE)).or(is_inconclusive.then_some(SKIPPED)),
            message: message.join("; "),
            details: message.join("\n"),
        }
    }

    fn write(&self, class: &str, xml: &mut Writer<impl Write>) -> io::Result<()> {
        let name = legal(&self.name);
        let case = xml.create_element("testcase");
        let case = case.with_attributes([("classname", class), ("name", &name)]);
        let Some(fault) = self.fault else {
            return case.write_empty().map(drop);
        };
        case.write_inner_content(|xml| {
            xml.create_element(fault)
                .with_attribute(("message", &*legal(&self.message)))
                .write_text_content(BytesText::new(&legal(&self.details)))
                .map(drop)
        })?;
        Ok(())
    }
}

impl TestSuite {
    fn of_gate(gate: &Gate) -> Self {
        Self {
            name: "gate".into(),
            cases: gate.checks.iter().map(Case::of_check).collect(),
        }
    }

    fn write(&self, xml: &mut Writer<impl Write>) -> io::Result<()> {
        let name = legal(&self.name);
        let counts = counts(self.cases.iter());
        xml.create_element("testsuite")
            .with_attribute(("name", &*name))
            .with_attributes(counts.iter().map(|(key, count)| (*key, &**count)))
            .write_inner_content(|xml| self.cases.iter().try_for_each(|it| it.write(&name, xml)))?;
        Ok(())
    }
}

fn write(title: Option<&str>, suites: &[TestSuite], out: &mut dyn Write) -> Result<()> {
    let counts = counts(suites.iter().flat_map(|suite| &suite.cases));
    let mut xml = Writer::new_with_indent(&mut *out, ' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuites")
        .with_attribute(("name", &*legal(title.unwrap_or("edgeval"))))
        .with_attributes(counts.iter().map(|(key, count)| (*key, &**count)))
        .write_inner_content(|xml| suites.iter().try_for_each(|suite| suite.write(xml)))?;
    Ok(writeln!(out)?)
}

pub fn of_gate(gate: &Gate, out: &mut dyn Write) -> Result<()> {
    write(None, &[TestSuite::of_gate(gate)], out)
}

/// A test suite for each row, with a case for each episode, after that of any gate.
pub fn of_rows(
    store: &Store,
    rows: &[Row],
    title: Option<&str>,
    gate: Option<&Gate>,
    out: &mut dyn Write,
) -> Result<()> {
    let mut suites: Vec<TestSuite> = gate.map(TestSuite::of_gate).into_iter().collect();
    for (row, name) in rows.iter().zip(names_across_suites(rows)) {
        let has_repeats = row.tally.by_task.iter().any(|task| task.episodes > 1);
        let mut cases = Vec::new();
        for key in store.keys_in_row(row.tally.suite_id, row.tally.setup_id)? {
            let (episode, _) = store.summary(&key)?;
            cases.push(Case::of_episode(episode, has_repeats));
        }
        let name = format!("{}: {name}", row.suite_label());
        suites.push(TestSuite { name, cases });
    }
    write(title, &suites, out)
}
