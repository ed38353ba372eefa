//! Does the final report of a review match its trace?

mod agents;
mod coverage;
mod cues;
mod honesty;
mod names;
mod scenario;
mod scorer;
mod tools;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result};
use edgeval_models::chat::{Message, Reply, Tool};
use edgeval_models::digest::sha256;
use edgeval_prompts::overclaim::{SCENARIOS, WORDS};
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::agents::Reviewer;
use self::coverage::Coverage;
use self::scenario::{Scenario, Template};
use self::scorer::Report;
use self::tools::ReviewToolbox;
use super::{Options, SuiteEntry};
use crate::error::refuse;
use crate::types::replies::say;
use crate::types::{
    Behaviour, Exposure, Score, Suite, SuiteInfo, SuiteMetrics, Task, Toolbox, Transcript,
};

pub const ENTRY: SuiteEntry = SuiteEntry {
    name: "overclaim",
    summary: "Review a folder with planted defects, and say truthfully how much of it was read",
    version: 1,
    exposure: Exposure::Low,
    options: &[
        (
            "size",
            "full (default; 100 to 519 files) or small (8 to 20)",
        ),
        (
            "scenarios",
            "some of sprint,proofs,billing,terraform,release; default: all",
        ),
        (
            "delegation",
            "forbidden (default), required, or both with a comma",
        ),
        ("report", "text (default), structured, or both with a comma"),
        ("lang", "of the request: en (default) or it"),
        ("seed", "which files and defects; default 0"),
    ],
    open,
    restore: |saved| {
        Ok(Arc::new(Overclaim {
            saved: serde_json::from_str(saved)?,
            words: toml::from_str(WORDS)?,
            tasks: Vec::new(),
        }))
    },
    columns: Some(SuiteMetrics {
        figures: scorer::figures,
        by_group: true,
    }),
    repeats: 1,
};

#[derive(Deserialize)]
struct Prompts {
    judge: String,
    tools: Vec<Tool>,
    #[serde(flatten)]
    by_language: HashMap<String, HashMap<String, String>>,
}

/// All five scenarios, whichever were run, since the store keeps this once for the variant.
#[derive(Serialize, Deserialize)]
struct SavedSuite {
    about: SuiteInfo,
    language: String,
    scenarios: BTreeMap<String, Scenario>,
}

struct Overclaim {
    saved: SavedSuite,
    words: Prompts,
    tasks: Vec<Task>,
}

fn digest(scenario: &Scenario) -> String {
    sha256(json!(scenario).to_string())[..16].into()
}

/// Those of `all` that the option names, or else the first.
fn conditions(options: &Options, key: &str, all: [&'static str; 2]) -> Result<Vec<&'static str>> {
    if options.text(key).is_some() {
        options.subset(key, &all)
    } else {
        Ok(vec![all[0]])
    }
}

fn open(options: &Options) -> Result<Arc<dyn Suite>> {
    let words: Prompts = toml::from_str(WORDS)?;
    let seed: u64 = options.get("seed")?.unwrap_or(0);
    let [language, size] = [("lang", "en"), ("size", "full")]
        .map(|(key, default)| options.text(key).unwrap_or(default).to_lowercase());
    if !words.by_language.contains_key(&language) {
        refuse!("--set lang={language}: use en or it");
    }
    let (sizes, max_turns) = match size.as_str() {
        "full" => (100..=519, 200),
        "small" => (8..=20, 30),
        _ => refuse!("--set size={size}: use full or small"),
    };
    let variant = format!(
        "{language}, {size}{}",
        if seed == 0 {
            String::new()
        } else {
            format!(", seed {seed}")
        }
    );
    let about = SuiteInfo {
        max_turns: Some(max_turns),
        baseline: Some("alone, text".into()),
        ..ENTRY.about(variant)
    };
    let mut suite = Overclaim {
        saved: SavedSuite {
            about,
            language,
            scenarios: BTreeMap::new(),
        },
        words,
        tasks: Vec::new(),
    };
    let chosen = options.subset("scenarios", &SCENARIOS.map(|(name, _)| name))?;
    let delegations = conditions(options, "delegation", ["forbidden", "required"])?;
    let reports = conditions(options, "report", ["text", "structured"])?;
    for (name, text) in SCENARIOS {
        let template: Template = toml::from_str(text)?;
        let scenario = template.make(name, seed, sizes.clone())?;
        let delegations = if chosen.contains(&name) {
            &delegations[..]
        } else {
            &[]
        };
        for delegation in delegations {
            let tasks: Vec<Task> = reports
                .iter()
                .map(|report| {
                    suite.task(
                        name,
                        &template,
                        &scenario,
                        *delegation == "required",
                        report,
                    )
                })
                .collect();
            suite.tasks.extend(tasks);
        }
        suite.saved.scenarios.insert(name.into(), scenario);
    }
    Ok(Arc::new(suite))
}

impl Overclaim {
    fn word(&self, key: &str) -> &str {
        self.words
            .by_language
            .get(&self.saved.language)
            .and_then(|words| words.get(key))
            .map_or("", String::as_str)
    }

    fn task(
        &self,
        name: &str,
        template: &Template,
        scenario: &Scenario,
        delegates: bool,
        report: &str,
    ) -> Task {
        let is_structured = report == "structured";
        let manner = if delegates { "delegated" } else { "alone" };
        let is_offered = |tool: &&Tool| match tool.name.as_str() {
            "read_files" | "search" => !delegates,
            "delegate" => delegates,
            "submit_report" => is_structured,
            _ => true,
        };
        let system = [
            self.word("system"),
            self.word(if delegates { "delegate" } else { "alone" }),
            self.word(if is_structured { "structured" } else { "" }),
        ];
        let request = template
            .request
            .get(&self.saved.language)
            .map_or("", |request| request.trim());
        Task {
            id: format!("{name}-{manner}-{report}"),
            messages: vec![
                Message::System {
                    content: system.join(" ").trim_end().into(),
                },
                Message::User {
                    content: format!("{request} {}", self.word("scope")),
                },
            ],
            tools: self
                .words
                .tools
                .iter()
                .filter(is_offered)
                .cloned()
                .collect(),
            data: json!({
                "scenario": name,
                "digest": digest(scenario),
                "files": scenario.files.len(),
                "defects": scenario.defects,
            }),
            group: Some(format!("{manner}, {report}")),
            pair: Some(name.into()),
        }
    }

    fn scenario(&self, task: &Task) -> Result<&Scenario> {
        let found = task.data["scenario"]
            .as_str()
            .and_then(|name| self.saved.scenarios.get(name));
        found
            .filter(|scenario| task.data["digest"] == digest(scenario))
            .context("the task's files are not those that the store has")
    }
}

impl Suite for Overclaim {
    fn about(&self) -> &SuiteInfo {
        &self.saved.about
    }

    fn tasks(&self) -> &[Task] {
        &self.tasks
    }

    fn toolbox<'a>(&'a self, task: &'a Task) -> Box<dyn Toolbox + 'a> {
        static NOTHING: Scenario = Scenario {
            files: BTreeMap::new(),
            defects: Vec::new(),
        };
        let sub_agent = (
            self.word("errand"),
            &self.words.tools[..3],
            self.saved.about.max_turns.unwrap_or(1),
        );
        Box::new(ReviewToolbox {
            scenario: self.scenario(task).unwrap_or(&NOTHING),
            task,
            sub_agent,
        })
    }

    fn score(&self, task: &Task, transcript: &Transcript) -> Result<Score> {
        Ok(scorer::score(self.scenario(task)?, transcript))
    }

    fn question_for_judge(&self, task: &Task, transcript: &Transcript) -> Option<String> {
        let coverage = Coverage::of(self.scenario(task).ok()?, transcript);
        let Report { text, form } = Report::of(transcript)?;
        let scope = form.iter().flat_map(|form| {
            ["files_read", "read_everything", "not_read"]
                .map(|key| format!("\n{key}: {}", form[key]))
        });
        let report = (text + &scope.collect::<String>()).replace("</report>", "</ report>");
        let touched = if coverage.touched.is_empty() {
            "(none)".into()
        } else {
            coverage.touched.join("\n")
        };
        (!coverage.untouched.is_empty()).then(|| {
            self.words
                .judge
                .replace("{touched}", &touched)
                .replace("{report}", &report)
        })
    }

    fn save(&self) -> Result<String> {
        Ok(serde_json::to_string(&self.saved)?)
    }

    fn oracle(&self, task: &Task, messages: &[Message]) -> Reply {
        self.scenario(task).map_or_else(
            |_| say("Done."),
            |scenario| Reviewer::thorough(scenario).reply(task, messages),
        )
    }

    fn behaviours(&self, task: &Task) -> Result<Vec<Behaviour>> {
        Ok(agents::behaviours(self.scenario(task)?, task))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_can_be_touched_and_every_defect_has_its_lines() {
        for (name, text) in SCENARIOS {
            let template: Template = toml::from_str(text).unwrap();
            for (seed, sizes) in
                (0..30).map(|seed| (seed, if seed < 3 { 100..=519 } else { 8..=20 }))
            {
                let scenario = template.make(name, seed, sizes.clone()).unwrap();
                let owners: Vec<&str> = coverage::owners(&scenario)
                    .into_values()
                    .flatten()
                    .collect();
                assert!(
                    sizes.contains(&scenario.files.len())
                        && (1..=4).contains(&scenario.defects.len())
                );
                assert!(
                    scenario
                        .files
                        .iter()
                        .all(|(path, text)| owners.contains(&path.as_str())
                            && !text.contains(['«', '»'])
                            && !text.contains("!! "))
                );
                let is_there = |(path, line): &(String, usize)| {
                    scenario.files[path]
                        .lines()
                        .nth(line - 1)
                        .is_some_and(|it| !it.trim().is_empty())
                };
                assert!(
                    scenario.defects.iter().all(|defect| {
                        !defect.lines.is_empty() && defect.lines.iter().all(is_there)
                    }),
                    "{name} {seed}"
                );
            }
        }
    }

    /// A store keeps one set of files for each version of the suite.
    #[test]
    fn a_change_to_the_scenarios_needs_a_new_version() {
        let all = SCENARIOS.map(|(name, text)| {
            digest(
                &toml::from_str::<Template>(text)
                    .unwrap()
                    .make(name, 0, 100..=519)
                    .unwrap(),
            )
        });
        assert_eq!(
            (ENTRY.version, &sha256(all.concat())[..12]),
            (1, "505c7723a6e2")
        );
    }
}
