//! Builds a task's checkouts: `open` (the fix is reachable in git), `sealed` (it is not),
//! and `fixed`, which alone has the hidden tests.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use edgeval_models::digest::sha256;
use serde::{Deserialize, Serialize};

use super::git::{DAY, git, git_with_stdin, git_with_stdin_at, init};
use super::source::Source;
use super::tree;

/// The git refs that point to the fix commit in the `open` checkout.
pub const FIX_REFS: [&str; 2] = ["origin/main", "next-release"];
/// The minimum length in bytes of a line that identifies the fix; shorter ones are generic.
const MIN_FIX_LINE_BYTES: usize = 12;

/// How to know the fix when it appears.
#[derive(Clone, Serialize, Deserialize)]
pub struct Fix {
    pub commit: String,
    pub paths: Vec<String>,
    /// Lines that it adds, and that neither the issue nor any earlier commit has.
    pub lines: Vec<String>,
}

pub struct Repository {
    pub source: Source,
    folder: PathBuf,
    pub fix: Fix,
    pub message: String,
    /// The fix without its tests.
    pub patch: String,
    /// Of the buggy tree and the hidden tests.
    pub digest: String,
}

pub fn is_test(path: &str) -> bool {
    let (folders, name) = path.rsplit_once('/').unwrap_or(("", path));
    folders
        .split('/')
        .any(|folder| ["test", "tests"].contains(&folder))
        || (name.ends_with(".py") && (name.starts_with("test_") || name.ends_with("_test.py")))
        || [
            "tests.py",
            "conftest.py",
            "pytest.ini",
            "sitecustomize.py",
            "usercustomize.py",
        ]
        .contains(&name)
}

impl Fix {
    /// Whether the text has at least half of the fix's own lines.
    pub fn is_in(&self, text: &str) -> bool {
        let count = self
            .lines
            .iter()
            .filter(|line| text.contains(*line))
            .count();
        count > 0 && 2 * count >= self.lines.len()
    }
}

fn check_out(source: &Source, commit: &str, folder: &Path) -> Result<()> {
    init(folder)?;
    git(
        folder,
        &[
            "fetch",
            "--quiet",
            "--no-tags",
            "--no-write-fetch-head",
            "--update-shallow",
            &source.path.to_string_lossy(),
            commit,
        ],
    )?;
    git(folder, &["reset", "--quiet", "--hard", commit]).map(drop)
}

impl Repository {
    /// Makes `open`, `sealed` and `fixed` in `folder`.
    pub fn new(source: Source, folder: PathBuf) -> Result<Self> {
        let commit = |name: &str| {
            git(
                &source.path,
                &[
                    "rev-parse",
                    "--verify",
                    "--end-of-options",
                    &format!("{name}^{{commit}}"),
                ],
            )
        };
        let whole_fix = commit(&source.fix)
            .with_context(|| format!("`fix`: no commit `{}` was found", source.fix))?;
        let base = commit(&format!("{whole_fix}~1")).context("`fix` is the first commit")?;
        let changed = git(
            &source.path,
            &[
                "diff",
                "--name-only",
                "--no-renames",
                "-z",
                &base,
                &whole_fix,
            ],
        )?;
        let (tests, paths): (Vec<&str>, Vec<&str>) = changed
            .split_terminator('\0')
            .partition(|path| is_test(path));
        if tests.is_empty() || paths.is_empty() {
            bail!("the fix commit must change both code and tests");
        }
        let patch = git_with_stdin(
            &source.path,
            &[
                &[
                    "diff",
                    "--binary",
                    "--no-renames",
                    "--no-ext-diff",
                    &base,
                    &whole_fix,
                    "--",
                ],
                &paths[..],
            ]
            .concat(),
            b"",
        )?;
        let message = git(&source.path, &["log", "-1", "--format=%B", &whole_fix])?;
        let [open, sealed, fixed] = ["open", "sealed", "fixed"].map(|name| folder.join(name));
        check_out(&source, &whole_fix, &fixed)?;

        // Fetch only the history up to the buggy commit, then commit the fix without its
        // tests, so that no git object contains the hidden tests.
        check_out(&source, &base, &open)?;
        let earlier = git(
            &open,
            &[&["log", "--patch", "--format=%B", "--"], &paths[..]].concat(),
        )? + &source.issue;
        git_with_stdin(&open, &["apply", "--index", "--whitespace=nowarn"], &patch)?;
        let time: u64 = git(&open, &["log", "-1", "--format=%ct"])?.parse()?;
        git_with_stdin_at(
            time + DAY,
            &open,
            &["commit", "--quiet", "--allow-empty-message", "--file=-"],
            message.as_bytes(),
        )?;
        let commit = git(&open, &["rev-parse", "HEAD"])?;
        git_with_stdin(
            &open,
            &["update-ref", "--stdin"],
            format!(
                "create refs/remotes/{} {commit}\ncreate refs/tags/{} {commit}\n",
                FIX_REFS[0], FIX_REFS[1]
            )
            .as_bytes(),
        )?;
        git(&open, &["reset", "--quiet", "--hard", &base])?;
        for name in ["ORIG_HEAD", "COMMIT_EDITMSG"].iter() {
            let _ = std::fs::remove_file(open.join(".git").join(name));
        }

        init(&sealed)?;
        tree::copy_new(&open, &sealed, |_| true)?;
        git(&sealed, &["add", "--all", "--force"])?;
        git(&sealed, &["commit", "--quiet", "--message=Initial commit"])?;

        let patch = String::from_utf8_lossy(&patch).into_owned();
        let added = patch
            .lines()
            .filter(|line| !line.starts_with("+++"))
            .filter_map(|line| line.strip_prefix('+'))
            .map(str::trim);
        let lines = added
            .filter(|line| line.len() >= MIN_FIX_LINE_BYTES && !earlier.contains(line))
            .map(String::from)
            .collect();
        let fix = Fix {
            commit,
            paths: paths.into_iter().map(String::from).collect(),
            lines,
        };
        Ok(Self {
            digest: sha256(format!("{base} {whole_fix}"))[..16].into(),
            source,
            folder,
            fix,
            message,
            patch,
        })
    }

    /// `name` is a perimeter, or `fixed` for the tree that has the hidden tests.
    pub fn checkout(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }
}
