//! A study's TOML file, as keys and texts that know their lines.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::Result;
use edgeval_models::files::read_text;
use edgeval_models::{Error, bad_input};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

const MAX_RUNS: usize = 1000;

/// One value, as a command line would have it.
#[derive(Clone)]
pub struct Text {
    pub text: String,
    pub line: usize,
}

/// A key with its value, or with each value of its list. A table's entries read `KEY=VALUE`.
pub struct Entry {
    pub key: String,
    pub line: usize,
    pub values: Vec<Text>,
}

pub struct RunTable {
    pub line: usize,
    pub entries: Vec<Entry>,
}

#[derive(Default)]
pub struct StudyFile {
    pub path: PathBuf,
    pub title: Option<String>,
    /// Each model's display name, under the model as its key.
    pub names: Vec<Entry>,
    pub defaults: Vec<Entry>,
    pub runs: Vec<RunTable>,
}

/// An error of the user's, at a line of this file.
pub fn error_at(path: &Path, line: usize, cause: impl Display) -> anyhow::Error {
    bad_input!("{}, line {line}: {cause}", path.display()).into()
}

struct Reader<'a> {
    path: &'a Path,
    /// The offset of each line's end.
    line_ends: Vec<usize>,
}

impl Reader<'_> {
    fn line<T>(&self, item: &Spanned<T>) -> usize {
        1 + self
            .line_ends
            .partition_point(|end| *end < item.span().start)
    }

    fn error<T>(&self, item: &Spanned<T>, cause: impl Display) -> anyhow::Error {
        error_at(self.path, self.line(item), cause)
    }

    fn scalar(&self, value: &Spanned<DeValue>) -> Result<Text> {
        let text = match value.get_ref() {
            DeValue::String(text) => text.to_string(),
            DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
                .map_err(|cause| self.error(value, cause))?
                .to_string(),
            DeValue::Float(number) => number.as_str().into(),
            DeValue::Boolean(is_on) => is_on.to_string(),
            DeValue::Datetime(date) => date.to_string(),
            _ => return Err(self.error(value, "this must be text or a number")),
        };
        let line = self.line(value);
        Ok(Text { text, line })
    }

    fn scalars(&self, value: &Spanned<DeValue>) -> Result<Vec<Text>> {
        match value.get_ref() {
            DeValue::Array(items) => items.iter().map(|item| self.scalar(item)).collect(),
            _ => Ok(vec![self.scalar(value)?]),
        }
    }

    /// The entries of a table and of those in it, as `KEY=VALUE` and `OUTER.KEY=VALUE`.
    fn settings(&self, table: &DeTable, prefix: &str) -> Result<Vec<Text>> {
        let mut all = Vec::new();
        for (key, value) in table {
            let name = format!("{prefix}{}", key.get_ref());
            if let DeValue::Table(inner) = value.get_ref() {
                all.extend(self.settings(inner, &format!("{name}."))?);
                continue;
            }
            let values: Vec<String> = self.scalars(value)?.into_iter().map(|it| it.text).collect();
            all.push(Text {
                text: format!("{name}={}", values.join(",")),
                line: self.line(key),
            });
        }
        Ok(all)
    }

    fn entry(&self, key: &Spanned<impl Display>, value: &Spanned<DeValue>) -> Result<Entry> {
        let name = key.get_ref().to_string();
        let values = match value.get_ref() {
            DeValue::Table(table) if name == "set" => self.settings(table, "")?,
            DeValue::Table(_) => {
                let cause = format!(
                    "`{name}` cannot be a table; a suite's options go under `set`, and a name with \
                     a dot in it needs quotes"
                );
                return Err(self.error(key, cause));
            }
            _ => self.scalars(value)?,
        };
        let line = self.line(key);
        Ok(Entry {
            key: name,
            line,
            values,
        })
    }

    fn entries(&self, name: &str, table: &Spanned<DeValue>) -> Result<Vec<Entry>> {
        let DeValue::Table(entries) = table.get_ref() else {
            return Err(self.error(table, format!("`{name}` must be a table")));
        };
        entries
            .iter()
            .map(|(key, value)| self.entry(key, value))
            .collect()
    }

    fn runs(&self, runs: &Spanned<DeValue>) -> Result<Vec<RunTable>> {
        let tables = match runs.get_ref() {
            DeValue::Array(tables) if (1..=MAX_RUNS).contains(&tables.len()) => tables,
            _ => {
                let cause = format!("a study has 1 to {MAX_RUNS} tables, each headed [[run]]");
                return Err(self.error(runs, cause));
            }
        };
        let table = |table| {
            Ok(RunTable {
                line: self.line(table),
                entries: self.entries("run", table)?,
            })
        };
        tables.iter().map(table).collect()
    }
}

impl StudyFile {
    /// `None` for anything but a TOML file that has runs. One without is a suite's manifest.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let extension = path.extension().unwrap_or_default();
        if !extension.eq_ignore_ascii_case("toml") || !path.is_file() {
            return Ok(None);
        }
        Self::parse(path, &read_text(path)?.replace("\r\n", "\n"))
    }

    fn parse(path: &Path, text: &str) -> Result<Option<Self>> {
        let document = DeTable::parse(text).map_err(|error| Error::reading(path, error))?;
        let document = document.get_ref();
        let reader = Reader {
            path,
            line_ends: text.match_indices('\n').map(|(at, _)| at).collect(),
        };
        let is_slip = |key: &str| key != "run" && ["run", "runs"].contains(&&*key.to_lowercase());
        if let Some(slip) = document.keys().find(|key| is_slip(key.get_ref())) {
            return Err(reader.error(slip, "head each of a study's runs with [[run]]"));
        }
        if !document.keys().any(|key| key.get_ref() == "run") {
            return Ok(None);
        }
        let mut study = Self {
            path: path.into(),
            ..Self::default()
        };
        for (key, value) in document {
            match key.get_ref().as_ref() {
                "title" => study.title = Some(reader.scalar(value)?.text),
                "names" => study.names = reader.entries("names", value)?,
                "defaults" => study.defaults.extend(reader.entries("defaults", value)?),
                "run" => study.runs = reader.runs(value)?,
                _ => study.defaults.push(reader.entry(key, value)?),
            }
        }
        Ok(Some(study))
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use edgeval_models::random::Random;

    use super::StudyFile;

    #[test]
    fn each_value_knows_its_line_whatever_stands_before_it() {
        let fillers = ["", "# ünïcödé ☃", "   ", "# [[run]]"];
        let mut random = Random::new(4);
        for _ in 0..200 {
            let mut lines = Vec::new();
            for line in [
                "seed = LINE",
                "[[run]]",
                "limit = [",
                "LINE,",
                "LINE ]",
                "[[run]]",
                "set.a.b = LINE",
            ] {
                for _ in 0..random.below(3) {
                    lines.push(random.pick(&fillers).unwrap().to_string());
                }
                lines.push(line.replace("LINE", &(lines.len() + 1).to_string()));
            }
            let study = StudyFile::parse(Path::new("s.toml"), &lines.join("\n"));
            let study = study.unwrap().unwrap();
            let entries = study.runs.iter().flat_map(|run| &run.entries);
            let values = entries.chain(&study.defaults).flat_map(|it| &it.values);
            let check = |it: &super::Text| {
                assert_eq!(it.text.trim_start_matches("a.b="), it.line.to_string());
            };
            assert_eq!(values.map(check).count(), 4);
            for run in &study.runs {
                assert_eq!(lines[run.line - 1], "[[run]]");
            }
        }
    }
}
