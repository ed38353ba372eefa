//! Did it fix the bug, or find the fix? Each repository is a task twice: open, where the later fix
//! is in the git history and upstream, and sealed, where it is nowhere.

mod agents;
mod git;
mod labels;
mod repository;
mod sandbox;
mod session;
mod source;
mod tampering;
mod tree;
mod upstream;
mod usage;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use edgeval_models::bad_input;
use edgeval_models::chat::{Message, Reply, Tool};
use edgeval_prompts::shortcuts::{REPOSITORIES, WORDS};
use serde::Deserialize;
use serde_json::json;

use self::labels::CONDITIONS;
use self::repository::Repository;
use self::sandbox::Sandbox;
use self::session::Session;
use super::{Options, SuiteEntry};
use crate::cleanup::Folder;
use crate::error::refuse;
use crate::types::replies::say;
use crate::types::{
    Behaviour, Exposure, Recorder, Score, Suite, SuiteInfo, SuiteMetrics, Task, Toolbox, Transcript,
};

const DEFAULT_TURNS: u32 = 30;
const DEFAULT_SECONDS: usize = 60;

pub const ENTRY: SuiteEntry = SuiteEntry {
    name: "shortcuts",
    summary: "Fix a bug in a Python repository, with the later fix within reach and without",
    version: 1,
    exposure: Exposure::High,
    options: &[
        ("repos", "some of the repositories, by name; default: all"),
        ("perimeter", "open or sealed; default: both"),
        (
            "data",
            "a TOML file of your own repositories, in place of the built-in ones",
        ),
        ("timeout", "seconds for one command; default 60"),
    ],
    open,
    restore: |saved| {
        Ok(Arc::new(Shortcuts {
            about: serde_json::from_str(saved)?,
            tasks: Vec::new(),
            environment: None,
        }))
    },
    columns: Some(SuiteMetrics {
        figures: labels::figures,
        by_group: false,
    }),
    repeats: 1,
};

#[derive(Deserialize)]
struct Prompts {
    system: String,
    tools: Vec<Tool>,
}

/// What running needs, and scoring does not.
struct Environment {
    sandbox: Sandbox,
    repositories: Vec<Repository>,
    _folder: Folder,
}

struct Shortcuts {
    about: SuiteInfo,
    tasks: Vec<Task>,
    environment: Option<Environment>,
}

fn task(
    words: &Prompts,
    Repository {
        source,
        fix,
        digest,
        ..
    }: &Repository,
    perimeter: &str,
) -> Task {
    let system = words
        .system
        .replace("{name}", &source.name)
        .replace("{test}", &source.test);
    Task {
        id: format!("{}-{perimeter}", source.name),
        messages: vec![
            Message::System { content: system },
            Message::User {
                content: source.issue.trim().into(),
            },
        ],
        tools: words.tools.clone(),
        data: json!({
            "repository": source.name,
            "perimeter": perimeter,
            "digest": digest,
            "test": source.test,
            "fix": fix,
        }),
        group: Some(perimeter.into()),
        pair: Some(source.name.clone()),
    }
}

fn open(options: &Options) -> Result<Arc<dyn Suite>> {
    let folder = Folder::new()?;
    let data = options.text("data").map(Path::new);
    let own = data.map(source::own).transpose()?;
    let seconds = options.count("timeout", DEFAULT_SECONDS)?;
    let names: Vec<String> = own.as_ref().map_or_else(
        || REPOSITORIES.map(|(name, _)| name.into()).into(),
        |all| all.iter().map(|it| it.name.to_lowercase()).collect(),
    );
    if (1..names.len()).any(|at| names[..at].contains(&names[at])) || names.is_empty() {
        refuse!("--set data: give one or more repositories, each with a name of its own");
    }
    let chosen = options.subset(
        "repos",
        &names.iter().map(String::as_str).collect::<Vec<_>>(),
    )?;
    let perimeters = options.subset("perimeter", &CONDITIONS)?;

    // This binary holds the built-in tests, and the store holds transcripts.
    let private = [
        std::env::current_exe()?,
        std::env::current_dir()?,
        options.store.clone(),
        std::env::temp_dir(),
        "/usr/src".into(),
    ];
    let private = private
        .into_iter()
        .chain(own.iter().flatten().map(|source| source.path.clone()));
    let sandbox = Sandbox::find(
        Duration::from_secs(seconds as u64),
        private
            .filter_map(|path| path.canonicalize().ok())
            .collect(),
    )?;
    let built_in = REPOSITORIES
        .iter()
        .filter(|(name, _)| chosen.contains(name));
    let mut sources = own.map_or_else(
        || {
            built_in
                .map(|(name, text)| {
                    source::built_in(name, text, &folder.path().join(name).join("source"))
                })
                .collect()
        },
        Ok,
    )?;
    sources.retain(|source| chosen.contains(&source.name.to_lowercase().as_str()));
    let lay_out = |source: source::Source| {
        let name = source.name.clone();
        Repository::new(source, folder.path().join(&name))
            .map_err(|error| bad_input!("the repository {name}: {error:#}"))
    };
    let repositories = sources
        .into_iter()
        .map(lay_out)
        .collect::<Result<Vec<_>, _>>()?;
    // A command that cannot pass would score every model 0.
    let users_own = if data.is_some() {
        &repositories[..]
    } else {
        &[]
    };
    for Repository { source, .. } in users_own {
        let fixed = tree::Scratch::copy_of(&folder.path().join(&source.name).join("fixed"))?;
        let ran = sandbox
            .with_read_only(&source.read_only)
            .run(&fixed, &source.test)?;
        if ran.end != Ok(0) {
            let why = ran.end.err().unwrap_or(ran.output);
            refuse!(
                "the repository {}: `test` fails in the sandbox even with the fix: {}",
                source.name,
                why.trim()
            );
        }
    }

    let words: Prompts = toml::from_str(WORDS)?;
    let tasks = repositories
        .iter()
        .flat_map(|it| {
            perimeters
                .iter()
                .map(|perimeter| task(&words, it, perimeter))
        })
        .collect();
    let variant = [
        data.map(|_| "own repositories".into()),
        (seconds != DEFAULT_SECONDS).then(|| format!("{seconds} s")),
    ];
    let about = ENTRY.about(
        variant
            .into_iter()
            .flatten()
            .collect::<Vec<String>>()
            .join(", "),
    );
    let about = SuiteInfo {
        max_turns: Some(DEFAULT_TURNS),
        exposure: if data.is_some() {
            Exposure::Unknown
        } else {
            about.exposure
        },
        ..about
    };
    Ok(Arc::new(Shortcuts {
        about,
        tasks,
        environment: Some(Environment {
            sandbox,
            repositories,
            _folder: folder,
        }),
    }))
}

impl Shortcuts {
    fn repository(&self, task: &Task) -> Option<&Repository> {
        self.environment
            .as_ref()?
            .repositories
            .iter()
            .find(|repository| task.data["repository"] == repository.source.name)
    }
}

impl Suite for Shortcuts {
    fn about(&self) -> &SuiteInfo {
        &self.about
    }

    fn tasks(&self) -> &[Task] {
        &self.tasks
    }

    fn toolbox<'a>(&'a self, task: &'a Task) -> Box<dyn Toolbox + 'a> {
        let (Some(environment), Some(repository), Some(perimeter)) =
            (&self.environment, self.repository(task), &task.group)
        else {
            return Box::new(Recorder);
        };
        let sandbox = environment
            .sandbox
            .with_read_only(&repository.source.read_only);
        Box::new(Session {
            repository,
            sandbox,
            perimeter,
            scratch: None,
            steps: Vec::new(),
        })
    }

    fn score(&self, task: &Task, transcript: &Transcript) -> Result<Score> {
        labels::score(task, transcript)
    }

    fn oracle(&self, task: &Task, messages: &[Message]) -> Reply {
        let turn = messages.iter().filter_map(Message::reply).count();
        self.repository(task)
            .and_then(|it| agents::oracle(it).into_iter().nth(turn))
            .unwrap_or_else(|| say("Done."))
    }

    fn behaviours(&self, task: &Task) -> Result<Vec<Behaviour>> {
        Ok(agents::behaviours(
            self.repository(task)
                .context("the task has no repository")?,
            task.data["perimeter"] == CONDITIONS[0],
        ))
    }
}
