//! Lays each `[[run]]` table over a study's defaults, and the command line over both.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use edgeval_models::suggest;

use super::keys::{self, SET, SUITES, Setting, Source};
use super::{Job, Place, Study, paths};
use crate::input::study::{Entry, StudyFile, Text, error_at};
use crate::run::registry;

/// These are of the command, not of one run.
const COMMON: [&str; 5] = ["db", "format", "dry-run", "log", "verbose"];

fn layer(entries: &[Entry], source: Source, path: &Path) -> Result<Vec<Setting>> {
    let mut settings: Vec<Setting> = Vec::new();
    for entry in entries {
        let setting = Setting::read(entry, source, path)?;
        if let Some(twin) = settings.iter().find(|it| it.flag == setting.flag) {
            let cause = format!("`{}` is already set, on line {}", entry.key, twin.line);
            return Err(error_at(path, entry.line, cause));
        }
        settings.push(setting);
    }
    Ok(settings)
}

fn texts<'a>(settings: impl IntoIterator<Item = &'a Setting>, flag: &str) -> Vec<String> {
    let own = settings.into_iter().filter(|it| it.flag == flag);
    own.flat_map(|it| &it.values)
        .map(|it| it.text.clone())
        .collect()
}

/// The options that are for these suites, each naming its suite. They override one by one.
fn options(layers: [&[Setting]; 3], suites: &[String]) -> Vec<Setting> {
    let mut by_key = BTreeMap::new();
    for setting in layers.into_iter().flatten().filter(|it| it.flag == SET) {
        let names_suite = |value: &&Text| {
            value
                .text
                .split('=')
                .next()
                .is_some_and(|it| it.contains('.'))
        };
        let mut values: Vec<&Text> = setting.values.iter().collect();
        values.sort_by_key(names_suite);
        for value in values {
            let (Some(option), text) = setting.option_and_value(value) else {
                continue;
            };
            for suite in registry::takers(suites, &value.text) {
                let text = format!("{suite}.{option}={text}");
                let values = vec![Text {
                    text,
                    line: value.line,
                }];
                by_key.insert((suite, option), Setting { values, ..*setting });
            }
        }
    }
    by_key.into_values().collect()
}

fn combine(layers: [&[Setting]; 3]) -> Vec<Setting> {
    let mut settings: Vec<Setting> = Vec::new();
    for setting in layers.into_iter().flatten().filter(|it| it.flag != SET) {
        settings.retain(|earlier| earlier.flag != setting.flag);
        settings.push(setting.clone());
    }
    let suites = texts(&settings, SUITES);
    settings.extend(options(layers, &suites));
    settings
}

/// Refuses an option of this layer that is for none of these suites.
fn check_options(layer: &[Setting], suites: &[String], path: &Path) -> Result<()> {
    for setting in layer.iter().filter(|it| it.flag == SET) {
        for value in &setting.values {
            registry::check_option(suites, &value.text).map_err(|error| match setting.source {
                Source::CommandLine => error,
                _ => error_at(path, value.line, error),
            })?;
        }
    }
    Ok(())
}

fn check_common(first: &Place, other: &Place) -> Result<()> {
    for flag in COMMON {
        if texts(&first.settings, flag) == texts(&other.settings, flag) {
            continue;
        }
        let mut both = other.settings.iter().chain(&first.settings);
        let own = both.find(|it| it.flag == flag && it.source == Source::Run);
        let key = flag.replace('-', "_");
        let cause = format!("`{key}` must be the same for every run; set it once, at the top");
        return Err(error_at(
            &other.path,
            own.map_or(other.line, |it| it.line),
            cause,
        ));
    }
    Ok(())
}

/// `models` are all that the file names.
fn display_names(file: &StudyFile, models: &[String]) -> Result<Vec<(String, String)>> {
    let folder = file.path.parent().unwrap_or(Path::new(""));
    let mut names: Vec<(String, String)> = Vec::new();
    for entry in &file.names {
        let fail = |cause: String| error_at(&file.path, entry.line, cause);
        let model = paths::model(folder, &entry.key);
        if !models.contains(&model) {
            let advice = suggest(&model, models.iter().map(String::as_str));
            return Err(fail(format!(
                "no run has the model `{}`; {advice}",
                entry.key
            )));
        }
        let name = match &entry.values[..] {
            [only] if !only.text.trim().is_empty() => only.text.trim(),
            _ => return Err(fail(format!("`{}` needs one name", entry.key))),
        };
        if names.iter().any(|(_, taken)| taken == name) {
            return Err(fail(format!("two models are called `{name}`")));
        }
        names.push((model, name.into()));
    }
    Ok(names)
}

pub fn study(file: &StudyFile, typed: Vec<Setting>) -> Result<Study> {
    let path = &file.path;
    let defaults = layer(&file.defaults, Source::Defaults, path)?;
    let mut models = texts(defaults.iter().chain(&typed), "model");
    let mut all_suites = Vec::new();
    let mut jobs: Vec<Job> = Vec::new();
    let mut logging = None;
    for table in &file.runs {
        let own = layer(&table.entries, Source::Run, path)?;
        let place = Place {
            path: path.clone(),
            line: table.line,
            settings: combine([&defaults, &own, &typed]),
        };
        for flag in [SUITES, "model"] {
            if texts(&place.settings, flag).is_empty() {
                return Err(error_at(
                    path,
                    table.line,
                    format!("this run has no `{flag}s`"),
                ));
            }
        }
        // Before the options, which would be blamed for a slip in their suite's name.
        let suites = place.settings.iter().filter(|it| it.flag == SUITES);
        for suite in suites.flat_map(|it| &it.values) {
            registry::check_name(&suite.text).map_err(|error| error_at(path, suite.line, error))?;
        }
        let flags = keys::parse(&place.settings).map_err(|error| {
            let cause = keys::cause(&error);
            error_at(path, place.line_of(&cause), cause)
        })?;
        check_options(&own, &flags.run.suites, path)?;
        if let Some(first) = jobs.first().and_then(|job| job.place.as_ref()) {
            check_common(first, &place)?;
        }
        models.extend(texts(&own, "model"));
        all_suites.extend(flags.run.suites.clone());
        logging = Some(flags.logging);
        jobs.push(Job {
            run: flags.run,
            place: Some(place),
        });
    }
    check_options(&defaults, &all_suites, path)?;
    check_options(&typed, &all_suites, path)?;
    let mut shared = defaults.into_iter().chain(typed);
    let budget = shared.rfind(|it| it.flag == "max-cost");
    Ok(Study {
        title: file.title.clone(),
        names: display_names(file, &models)?,
        jobs,
        max_cost: keys::parse(budget.as_slice())?.run.sweep.max_cost,
        logging,
    })
}
