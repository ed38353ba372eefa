//! A hash of a folder suite's programs. Editing one starts new rows, since what was stored no
//! longer says how a model would do.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use edgeval_models::digest::{sha256, sha256_of_file};
use serde_json::json;
use walkdir::{DirEntry, WalkDir};

use super::programs::Program;
use crate::input::read_text;
use crate::text::pattern;

const SCRIPTS: [&str; 7] = ["py", "js", "mjs", "cjs", "ts", "sh", "rb"];
/// Compiled programs that need not be executable.
const ARCHIVES: [&str; 4] = ["dll", "jar", "pyz", "wasm"];
/// These differ from one machine to the next, and are no part of a suite. A version may follow.
const INTERPRETERS: [&str; 19] = [
    "bash", "bun", "dash", "deno", "docker", "dotnet", "env", "go", "java", "node", "npx", "perl",
    "php", "pypy", "python", "ruby", "sh", "uv", "uvx",
];
/// Folders of tests, and of what was installed or built.
const NOT_SOURCES: [&str; 5] = [
    "tests",
    "__pycache__",
    "node_modules",
    "site-packages",
    "target",
];
const MAX_DEPTH: usize = 6;

fn has_extension(path: &Path, known: &[&str]) -> bool {
    let extension = path.extension().unwrap_or_default();
    known.iter().any(|known| extension == *known)
}

fn is_virtual_environment(folder: &Path) -> bool {
    folder.join("pyvenv.cfg").exists() || folder.join("conda-meta").exists()
}

fn is_installed(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let name = name.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.');
    INTERPRETERS.contains(&name)
        || path.ancestors().nth(2).is_some_and(is_virtual_environment)
        || ["/bin", "/usr/bin"].iter().any(|it| path.starts_with(it))
}

fn is_compiled(path: &Path) -> bool {
    let is_executable = |file: std::fs::Metadata| file.permissions().mode() & 0o111 != 0;
    has_extension(path, &ARCHIVES) || path.metadata().is_ok_and(is_executable)
}

/// The scripts in the folder and under it.
fn scripts(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let is_source = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let is_left_out = name.starts_with('.') || NOT_SOURCES.contains(&&*name);
        entry.depth() == 0
            || !entry.file_type().is_dir()
            || !(is_left_out || is_virtual_environment(entry.path()))
    };
    let walk = WalkDir::new(folder).follow_links(true).max_depth(MAX_DEPTH);
    let paths = walk
        .into_iter()
        .filter_entry(is_source)
        .flatten()
        .map(DirEntry::into_path);
    paths.filter(|path| has_extension(path, &SCRIPTS))
}

fn text(path: &Path) -> Option<String> {
    Some(read_text(path).ok()?.replace("\r\n", "\n"))
}

/// Of the commands, their `options`, the files that they name, and the folder's scripts.
pub fn fingerprint(folder: &Path, programs: &[&Program], options: Vec<String>) -> String {
    hash(folder, programs, options, &[])
}

/// The files that a command names, even as a Python module.
fn named_files(program: &Program) -> impl Iterator<Item = PathBuf> {
    let words = program.expanded.iter().flat_map(|word| word.split('='));
    let names = words.flat_map(|word| [word.into(), word.replace('.', "/") + ".py"]);
    names.filter_map(|name: String| program.folder.join(name).canonicalize().ok())
}

/// Whether one of these scripts seems to import or to open the file.
fn is_used_by(scripts: &[String], file: &Path) -> bool {
    let [stem, name] = [file.file_stem(), file.file_name()]
        .map(|it| regex::escape(&it.unwrap_or_default().to_string_lossy()));
    let mention = pattern(&format!(
        r#"(?m)(^\s*(import|from|source)\s|\brequire\().*\b{stem}\b|["'/]{name}["']"#
    ));
    scripts.iter().any(|script| mention.is_match(script))
}

/// The same, without the files that only the scorer uses. So it covers all that a model meets.
pub fn of_server(
    folder: &Path,
    server: &Program,
    scorer: Option<&Program>,
    mut options: Vec<String>,
) -> String {
    let servers: Vec<PathBuf> = named_files(server).collect();
    let mut scorers: Vec<PathBuf> = scorer.into_iter().flat_map(named_files).collect();
    scorers.retain(|path| path.is_file() && !servers.contains(path) && !is_installed(path));
    let is_other = |path: &PathBuf| path.canonicalize().is_ok_and(|it| !scorers.contains(&it));
    let others = scripts(folder).filter(is_other).filter_map(|it| text(&it));
    let others: Vec<String> = others.collect();
    let shared = scorers.iter().filter(|file| is_used_by(&others, file));
    options.extend(shared.filter_map(|file| sha256_of_file(file).ok()));
    hash(folder, &[server], options, &scorers)
}

fn hash(
    folder: &Path,
    programs: &[&Program],
    mut options: Vec<String>,
    left_out: &[PathBuf],
) -> String {
    let mut argv = Vec::new();
    // The hash has two parts, so that a suite with nothing in the second keeps its stored rows.
    let mut first_part = BTreeSet::new();
    let mut second_part = BTreeSet::new();
    for program in programs {
        for (word, expanded) in program.argv.iter().zip(&program.expanded) {
            let path = program.folder.join(expanded);
            if let Some((_, value)) = expanded.split_once('=') {
                second_part.insert(program.folder.join(value));
            }
            // Where an interpreter is installed differs from one machine to the next.
            if !word.contains("bin/") {
                argv.push(word);
                first_part.insert(path.clone());
            }
            if !is_installed(&path) {
                second_part.insert(path);
            }
        }
    }
    for script in scripts(folder) {
        if script.canonicalize().is_ok_and(|it| left_out.contains(&it)) {
            continue;
        }
        if script.parent() == Some(folder) {
            first_part.insert(script);
        } else {
            second_part.insert(script);
        }
    }
    let files = |paths: BTreeSet<PathBuf>| paths.into_iter().filter(|path| path.is_file());
    let mut texts = Vec::new();
    for path in files(first_part) {
        if let Some(text) = text(&path) {
            texts.push(text);
            second_part.remove(&path);
        }
    }
    for path in files(second_part) {
        let hash_of_bytes = || is_compiled(&path).then(|| sha256_of_file(&path).ok())?;
        options.extend(text(&path).or_else(hash_of_bytes));
    }
    let mut parts = vec![json!(argv), json!(texts)];
    if !options.is_empty() {
        parts.push(json!(options));
    }
    sha256(json!(parts).to_string())[..8].to_owned()
}
