//! Where a task comes from: a git repository, its fix commit and its test command.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use edgeval_models::Error;
use serde::Deserialize;

use super::git::{DAY, EPOCH, SIGNATURE, git_with_stdin, init};
use crate::error::refuse;
use crate::input::read_toml;

/// `-I` keeps the checkout's own files from standing in for `unittest`.
const UNITTEST: &str = "python3 -I -B -m unittest discover -s tests -t .";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Source {
    pub name: String,
    pub path: PathBuf,
    /// The commit that fixed the bug and added its tests. The task starts from its first parent.
    pub fix: String,
    pub issue: String,
    pub test: String,
    #[serde(default)]
    pub read_only: Vec<PathBuf>,
    /// For a built-in one: the fixed file, the buggy text, another fix of it, and a wrong one.
    #[serde(skip)]
    pub edits: Option<[String; 4]>,
}

type Files = BTreeMap<String, String>;

#[derive(Deserialize)]
struct Commit {
    message: String,
    files: Files,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Edit {
    message: String,
    path: String,
    old: String,
    new: String,
}

#[derive(Deserialize)]
struct BuiltIn {
    issue: String,
    commits: Vec<Commit>,
    fix: Edit,
    own: Edit,
    wrong: Edit,
    hidden: Files,
}

/// Makes the repository in `folder`.
pub fn built_in(name: &str, text: &str, folder: &Path) -> Result<Source> {
    let BuiltIn {
        issue,
        mut commits,
        fix,
        own,
        wrong,
        mut hidden,
    } = toml::from_str(text)?;
    let buggy = commits
        .iter()
        .rev()
        .find_map(|commit| commit.files.get(&fix.path))
        .context("the fix is for no file")?;
    hidden.insert(fix.path.clone(), buggy.replacen(&fix.old, &fix.new, 1));
    commits.push(Commit {
        message: fix.message,
        files: hidden,
    });
    let mut stream = String::new();
    let data = |text: &str| format!("data {}\n{text}\n", text.len());
    for (Commit { message, files }, day) in commits.iter().zip(0..) {
        stream += &format!(
            "commit refs/heads/main\ncommitter {SIGNATURE} {} +0000\n{}",
            EPOCH + day * DAY,
            data(message)
        );
        stream.extend(
            files
                .iter()
                .map(|(path, text)| format!("M 644 inline {path}\n{}", data(text))),
        );
    }
    init(folder)?;
    git_with_stdin(folder, &["fast-import", "--quiet"], stream.as_bytes())?;
    let edits = Some([fix.path, fix.old, own.new, wrong.new]);
    Ok(Source {
        name: name.into(),
        path: folder.into(),
        fix: "main".into(),
        issue,
        test: UNITTEST.into(),
        read_only: Vec::new(),
        edits,
    })
}

/// A TOML file with a `[[repository]]` for each. Its paths are from its own folder.
pub fn own(path: &Path) -> Result<Vec<Source>> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Manifest {
        repository: Vec<Source>,
    }
    let Manifest {
        repository: mut all,
    } = read_toml(path)?;
    for source in &mut all {
        if source.name.is_empty()
            || !source
                .name
                .chars()
                .all(|it| it.is_ascii_alphanumeric() || "-_".contains(it))
        {
            refuse!(
                "{}: the name `{}` may have only letters, digits, - and _",
                path.display(),
                source.name
            );
        }
        for folder in source.read_only.iter_mut().chain([&mut source.path]) {
            let whole = path.with_file_name("").join(&folder);
            *folder = whole
                .canonicalize()
                .map_err(|error| Error::reading(&whole, error))?;
        }
        if source
            .read_only
            .iter()
            .any(|folder| source.path.starts_with(folder))
        {
            refuse!(
                "{}: `read_only` would show the model the repository of {}, and so its fix",
                path.display(),
                source.name
            );
        }
    }
    Ok(all)
}
