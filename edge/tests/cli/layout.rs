//! Holds the sources to the import rules in `docs/architecture.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use regex::Regex;

use crate::root;

/// The released paths, which only a re-export may name.
const COMPAT: &str = "compat";

/// A crate's sources, by their paths under `src`, without comments or tests.
#[derive(Clone)]
struct Crate {
    files: BTreeMap<String, String>,
    /// The row of each top-level module, counted from the top.
    rows: BTreeMap<String, usize>,
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).unwrap()
}

/// The names in the first column of the table under this heading.
fn documented_rows(heading: &str) -> BTreeMap<String, usize> {
    let page = std::fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let (_, section) = page.split_once(heading).unwrap();
    let table = section
        .lines()
        .skip_while(|line| !line.starts_with('|'))
        .take_while(|line| line.starts_with('|'));
    let mut rows = BTreeMap::new();
    for line in table.skip(2) {
        let cells: Vec<&str> = line.split('|').collect();
        let row: usize = cells[1].trim().parse().unwrap();
        for name in cells[2].split(',') {
            rows.insert(name.trim().trim_matches(['`', '/']).to_owned(), row);
        }
    }
    rows
}

/// The modules from the crate's root down to this file.
fn module_path(file: &str) -> Vec<&str> {
    let path = file.trim_end_matches(".rs").trim_end_matches("/mod");
    path.split('/').collect()
}

/// The first name of each item of a `use` tree, such as `a` and `c` in `{a::{b}, c}`.
fn first_names(tree: &str) -> Vec<String> {
    let name = |text: &str| -> String {
        let is_letter = |letter: &char| letter.is_alphanumeric() || *letter == '_';
        text.trim_start().chars().take_while(is_letter).collect()
    };
    if !tree.starts_with('{') {
        return vec![name(tree)];
    }
    let mut names = Vec::new();
    let mut depth = 0;
    for (at, letter) in tree.char_indices() {
        match letter {
            '{' => depth += 1,
            '}' if depth == 1 => break,
            '}' => depth -= 1,
            _ => {}
        }
        if depth == 1 && matches!(letter, '{' | ',') {
            names.push(name(&tree[at + 1..]));
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

impl Crate {
    fn read(folder: &str) -> Self {
        let source = root().join(folder).join("src");
        let comment = regex(r"(?m)^\s*//.*$");
        let mut files = BTreeMap::new();
        for entry in walkdir::WalkDir::new(&source) {
            let path = entry.unwrap().into_path();
            let name = path.strip_prefix(&source).unwrap().to_str().unwrap();
            let is_test = module_path(name).contains(&"tests");
            if is_test || Path::new(name).extension() != Some("rs".as_ref()) {
                continue;
            }
            let text = std::fs::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            files.insert(name.to_owned(), comment.replace_all(code, "").into());
        }
        Self {
            files,
            rows: documented_rows(&format!("### `{folder}/src`")),
        }
    }

    /// The module behind each name that the crate's root re-exports, macros included.
    fn root_names(&self) -> BTreeMap<String, String> {
        let mut names = BTreeMap::new();
        let word = regex(r"\w+");
        for export in regex(r"pub use self::(\w+)::([^;]+);").captures_iter(&self.files["lib.rs"]) {
            for name in word.find_iter(&export[2]) {
                names.insert(name.as_str().to_owned(), export[1].to_owned());
            }
        }
        let exported_macro = regex(r"#\[macro_export\]\s*macro_rules! (\w+)");
        for (file, code) in &self.files {
            for found in exported_macro.captures_iter(code) {
                names.insert(found[1].to_owned(), module_path(file)[0].to_owned());
            }
        }
        // A real module wins over an item of its name in a re-exported path.
        names.retain(|name, _| !self.rows.contains_key(name));
        names
    }

    /// Each file, with a top-level module that it names.
    fn imports(&self) -> BTreeSet<(&str, String)> {
        let root_names = self.root_names();
        let reexport = regex(r"(?m)^pub use crate::compat::[^;]+;");
        let start = regex(r"\bcrate::|(?:\bsuper::)+");
        let mut imports = BTreeSet::new();
        for (file, code) in &self.files {
            let code = reexport.replace_all(code, "");
            let to_root = "super::".repeat(module_path(file).len());
            for found in start.find_iter(&code) {
                if found.as_str() != "crate::" && found.as_str() != to_root {
                    continue;
                }
                for name in first_names(&code[found.end()..]) {
                    let module = root_names.get(&name).cloned().unwrap_or(name);
                    imports.insert((file.as_str(), module));
                }
            }
        }
        imports
    }

    fn violations(&self) -> Vec<String> {
        let mut violations = Vec::new();
        let modules: BTreeSet<&str> = self.files.keys().map(|file| module_path(file)[0]).collect();
        for module in &modules {
            if !["lib", "main", COMPAT].contains(module) && !self.rows.contains_key(*module) {
                violations.push(format!("{module} is in no row"));
            }
        }
        for module in self.rows.keys() {
            if !modules.contains(module.as_str()) {
                violations.push(format!("{module} is in a row, but does not exist"));
            }
        }
        for (file, imported) in self.imports() {
            let own = module_path(file)[0];
            let Some(own_row) = self.rows.get(own) else {
                continue;
            };
            let is_below = self.rows.get(&imported).is_some_and(|row| row > own_row);
            let opens_the_store = own == "suite" && imported == "store";
            if imported != own && (!is_below || opens_the_store) {
                violations.push(format!("{file} imports {imported}"));
            }
        }
        violations
    }
}

#[test]
fn each_module_imports_only_from_the_rows_below_its_own() {
    for folder in ["edge", "models"] {
        let violations = Crate::read(folder).violations();
        assert!(violations.is_empty(), "in {folder}: {violations:#?}");
    }
}

#[test]
fn a_planted_import_is_caught() {
    let edge = Crate::read("edge");
    let cases = [
        ("types/task.rs", "use crate::store::Store;", "store"),
        ("store/mod.rs", "let _ = crate::diagnose::x();", "diagnose"),
        ("suite/mcq/known.rs", "use crate::store::Store;", "store"),
        (
            "board/mod.rs",
            "use crate::{\n    text::{a, b},\n    run::Sweep,\n};",
            "run",
        ),
        ("text.rs", "use super::cli;", "cli"),
        ("types/task.rs", "use super::super::report;", "report"),
        ("run/mod.rs", "use crate::Evaluation;", "library"),
        ("cli/run.rs", "use crate::compat::sweep::Sweep;", COMPAT),
        ("cli/run.rs", "use crate::sweep::Sweep;", COMPAT),
    ];
    for (file, line, imported) in cases {
        let mut planted = edge.clone();
        planted.files.get_mut(file).unwrap().push_str(line);
        assert_eq!(planted.violations(), [format!("{file} imports {imported}")]);
    }

    let mut planted = edge;
    planted.files.insert("extra/mod.rs".into(), String::new());
    assert_eq!(planted.violations(), ["extra is in no row"]);
}
