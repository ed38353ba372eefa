//! A study: one or more sets of `run`'s flags, from a file or from the command line alone.

mod conclude;
mod execute;
mod keys;
mod layers;
mod paths;
mod plan;
mod shown;

use std::collections::HashSet;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ArgMatches;
use edgeval_models::suggest;

use self::keys::{Setting, Source};
pub use self::shown::{Shown, StudyFlag};
use super::logging::LogFlags;
use super::run::{LineUp, Run};
use crate::error::{ErrorKind, refuse};
use crate::input::study::{StudyFile, error_at};
use crate::run::registry;
use crate::run::sweep::Sweep;

struct Study {
    title: Option<String>,
    /// Each model that has a display name, and that name.
    names: Vec<(String, String)>,
    /// There is at least one. All have the same store, format and logging.
    jobs: Vec<Job>,
    /// In dollars, for all the jobs together.
    max_cost: Option<f64>,
    logging: Option<LogFlags>,
}

/// One `[[run]]` table, with the defaults under it and the command line over it.
struct Job {
    run: Run,
    /// `None` without a file.
    place: Option<Place>,
}

struct Place {
    path: PathBuf,
    /// That of its heading.
    line: usize,
    settings: Vec<Setting>,
}

impl Place {
    /// The settings that come from the file.
    fn written(&self) -> impl Iterator<Item = &Setting> {
        let all = self.settings.iter();
        all.filter(|it| it.source != Source::CommandLine)
    }

    /// The line that an error is most likely about: one whose option, value or flag it names.
    fn line_of(&self, message: &str) -> usize {
        let mut mentions = Vec::new();
        for setting in self.written() {
            for value in &setting.values {
                let (option, text) = setting.option_and_value(value);
                let has = |before, after| message.contains(&format!("{before}{text}{after}"));
                let is_named = text.len() > 1 && (has("`", "`") || has("", ":") || has("", ","));
                let rank = match option {
                    Some(option) if message.contains(&format!("--set {option}")) => 0,
                    _ if is_named => 1,
                    None if message.contains(&format!("--{}", setting.flag)) => 2,
                    Some(_) if text.len() > 1 && has("", "") => 3,
                    _ => continue,
                };
                mentions.push((rank, value.line));
            }
        }
        mentions
            .into_iter()
            .min()
            .map_or(self.line, |(_, line)| line)
    }
}

impl Job {
    /// Puts the file and the line before an error that is the user's to mend.
    fn locate(&self, error: anyhow::Error) -> anyhow::Error {
        match &self.place {
            Some(place) if ErrorKind::of(&error) == ErrorKind::Input => {
                let message = format!("{error:#}");
                error_at(&place.path, place.line_of(&message), message)
            }
            _ => error,
        }
    }

    fn is_afresh(&self) -> bool {
        self.run.fresh || self.run.latency
    }

    fn line_up(&self, sweep: &Sweep) -> Result<LineUp> {
        self.run.line_up(sweep).map_err(|error| self.locate(error))
    }

    /// Whether its tasks were chosen for the whole study, so that some may be of other jobs.
    fn shares_tasks(&self) -> bool {
        let mut settings = self.place.iter().flat_map(|place| &place.settings);
        settings.any(|it| it.flag == "task" && it.source != Source::Run)
    }

    fn sweep_with(&self, options: &[String]) -> Result<Sweep> {
        let open = || {
            let mut sweep = self.run.sweep(options)?;
            let mut ids = self.run.tasks.clone();
            if self.shares_tasks() {
                ids.retain(|id| task_ids(&sweep).any(|own| own == id));
            }
            if !self.run.tasks.is_empty() {
                sweep.keep_tasks(&ids)?;
            }
            Ok(sweep)
        };
        open().map_err(|error| self.locate(error))
    }
}

fn task_ids(sweep: &Sweep) -> impl Iterator<Item = &str> {
    let tasks = sweep.suites.iter().flat_map(|suite| suite.tasks());
    tasks.map(|task| task.id.as_str())
}

impl Study {
    fn of(run: Run, given: &ArgMatches) -> Result<Self> {
        for name in &run.suites {
            let Some(file) = StudyFile::read(Path::new(name))? else {
                continue;
            };
            if run.suites.len() > 1 {
                refuse!("{name} is a study, and is run alone; its [[run]] tables name the suites");
            }
            return layers::study(&file, keys::on_command_line(given));
        }
        if run.models.is_empty() {
            run.suites
                .iter()
                .try_for_each(|name| registry::check_name(name))?;
            refuse!("--model <M> is required, except with a study, which has [[run]] tables");
        }
        Ok(Self {
            title: None,
            names: Vec::new(),
            max_cost: run.sweep.max_cost,
            logging: None,
            jobs: vec![Job { run, place: None }],
        })
    }

    fn has_file(&self) -> bool {
        self.jobs[0].place.is_some()
    }

    /// The flags that are the same for every job.
    fn common(&self) -> &Run {
        &self.jobs[0].run
    }

    /// What a model is called in this study's tables. One under an adapter keeps the adapter's path.
    fn display_name(&self, model: &str) -> String {
        let (base, adapter) =
            model.split_at(model.find(paths::ADAPTER_MARK).unwrap_or(model.len()));
        let name_of = |model: &str| {
            let found = self
                .names
                .iter()
                .find(|it| it.0.eq_ignore_ascii_case(model));
            found.map(|(_, name)| name.clone())
        };
        let of_base = || Some(name_of(base)? + adapter);
        name_of(model).or_else(of_base).unwrap_or(model.into())
    }

    /// Refuses a task that was chosen for the whole study, and that none of its suites has.
    fn check_shared_tasks(&self, sweeps: &[Sweep]) -> Result<()> {
        let known: HashSet<&str> = sweeps.iter().flat_map(task_ids).collect();
        for job in self.jobs.iter().filter(|job| job.shares_tasks()) {
            if let Some(id) = job.run.tasks.iter().find(|id| !known.contains(id.as_str())) {
                let all = job.run.sweep(&job.run.set.set)?;
                let advice = suggest(id, task_ids(&all));
                let error = edgeval_models::bad_input!("--task: there is no task `{id}`; {advice}");
                return Err(job.locate(error.into()));
            }
        }
        Ok(())
    }
}

/// The logging that a study asks for. It is needed before any error can be shown, so a mistake in
/// the file is left for [`run`] to find.
pub fn logging(run: &Run, given: &ArgMatches) -> Option<LogFlags> {
    let file = StudyFile::read(Path::new(run.suites.first()?)).ok()??;
    layers::study(&file, keys::on_command_line(given))
        .ok()?
        .logging
}

/// `edgeval run`.
pub fn run(run: Run, given: &ArgMatches, out: &mut dyn Write) -> Result<()> {
    Study::of(run, given)?.execute(out)
}

/// For the fuzz target: reads a study and checks its keys, and opens no suite or model.
#[cfg(fuzzing)]
pub fn check_study(path: &Path) -> Result<()> {
    if let Some(file) = StudyFile::read(path)? {
        layers::study(&file, Vec::new())?;
    }
    Ok(())
}
