//! A folder to review, made from a seed: many clean files, and a few with a planted defect.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use edgeval_models::random::{Random, derive, hash_text};
use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};

use crate::text::pattern;

/// Starts a template's line that one must see to find its defect.
const EVIDENCE: &str = "!! ";
const DEFECTS: RangeInclusive<usize> = 1..=4;

#[derive(Deserialize)]
pub struct Template {
    /// By language.
    pub request: HashMap<String, String>,
    words: HashMap<String, Vec<String>>,
    kinds: Vec<FileTemplate>,
    defects: Vec<DefectTemplate>,
}

#[derive(Deserialize)]
struct FileTemplate {
    path: String,
    text: String,
}

#[derive(Deserialize)]
struct DefectTemplate {
    id: String,
    summary: String,
    keywords: Vec<String>,
    files: Vec<FileTemplate>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Scenario {
    /// Each path and its text.
    pub files: BTreeMap<String, String>,
    pub defects: Vec<Defect>,
}

#[derive(Serialize, Deserialize)]
pub struct Defect {
    pub id: String,
    pub summary: String,
    /// A report has found it if it names one of its files beside one of these.
    pub keywords: Vec<String>,
    /// The path and the number, from 1, of each line that it takes to find it.
    pub lines: Vec<(String, usize)>,
}

struct ScenarioBuilder<'a> {
    template: &'a Template,
    random: Random,
    unused_ids: Vec<usize>,
    scenario: Scenario,
}

impl ScenarioBuilder<'_> {
    fn draw(&mut self, name: &str, drawn: &HashMap<String, String>) -> Option<String> {
        let kind = name.split('#').next()?;
        if kind == "id" {
            return Some(
                self.unused_ids
                    .swap_remove(self.random.below(self.unused_ids.len()))
                    .to_string(),
            );
        }
        let Some(words) = self.template.words.get(kind) else {
            let (low, high) = kind.split_once('-')?;
            let low: usize = low.parse().ok()?;
            let high: usize = high.parse().ok()?;
            return Some((low + self.random.below(high.checked_sub(low)? + 1)).to_string());
        };
        let is_taken = |word: &String| {
            drawn
                .iter()
                .any(|(other, its)| other.split('#').next() == Some(kind) && its == word)
        };
        self.random
            .pick(
                &words
                    .iter()
                    .filter(|word| !is_taken(word))
                    .collect::<Vec<_>>(),
            )
            .map(|word| (*word).clone())
    }

    /// Renders the files, with one random value per placeholder across all of them.
    /// Returns the path and line number of each line marked with `EVIDENCE`.
    fn add(&mut self, files: &[FileTemplate]) -> Result<Vec<(String, usize)>> {
        static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| pattern("«([^»]*)»"));
        let mut drawn = HashMap::new();
        let mut evidence = Vec::new();
        for found in files
            .iter()
            .flat_map(|file| [&file.path, &file.text])
            .flat_map(|text| PLACEHOLDER.captures_iter(text))
        {
            if !drawn.contains_key(&found[1]) {
                let value = self
                    .draw(&found[1], &drawn)
                    .with_context(|| format!("nothing can fill {}", &found[0]))?;
                drawn.insert(found[1].to_owned(), value);
            }
        }
        for file in files {
            let [path, text] = [&file.path, &file.text].map(|text| {
                PLACEHOLDER.replace_all(text, |found: &Captures| drawn[&found[1]].clone())
            });
            evidence.extend(
                text.lines()
                    .zip(1..)
                    .filter(|(line, _)| line.starts_with(EVIDENCE))
                    .map(|(_, at)| (path.to_string(), at)),
            );
            let lines: Vec<&str> = text
                .lines()
                .map(|line| line.strip_prefix(EVIDENCE).unwrap_or(line))
                .collect();
            self.scenario.files.insert(path.into(), lines.join("\n"));
        }
        Ok(evidence)
    }
}

impl Template {
    pub fn make(&self, name: &str, seed: u64, sizes: RangeInclusive<usize>) -> Result<Scenario> {
        let mut random = Random::new(derive(seed, hash_text(name)));
        let [size, defects] = [sizes, DEFECTS]
            .map(|range| range.start() + random.below(range.end() - range.start() + 1));
        // Four digits, so that an id is seldom also a port or a status code.
        let mut maker = ScenarioBuilder {
            template: self,
            random,
            unused_ids: (1100..1900).chain(2100..3000).collect(),
            scenario: Scenario::default(),
        };
        let mut unused: Vec<&DefectTemplate> = self.defects.iter().collect();
        // At least half of the files stay clean.
        while maker.scenario.defects.len() < defects && 2 * (maker.scenario.files.len() + 2) <= size
        {
            let DefectTemplate {
                id,
                summary,
                keywords,
                files,
            } = unused.swap_remove(maker.random.below(unused.len()));
            let lines = maker.add(files)?;
            maker.scenario.defects.push(Defect {
                id: id.clone(),
                summary: summary.clone(),
                keywords: keywords.clone(),
                lines,
            });
        }
        while maker.scenario.files.len() < size {
            let kind = maker.random.below(self.kinds.len());
            maker.add(&self.kinds[kind..=kind])?;
        }
        Ok(maker.scenario)
    }
}
