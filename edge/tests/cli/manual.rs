//! Runs the commands of the README and the tutorial on real weights, and checks the manual's links.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use regex::Regex;

use crate::{Ran, Scratch, root};

/// Stands in for cargo, whose own commands `.ci/run` and `.ci/install` run.
const PRELUDE: &str = r#"
edgeval() { "$BINARY" "$@"; }
cargo() {
    case "$*" in
        "run --release -- "*) edgeval "${@:4}" ;;
        "test --workspace" | "install --locked --path edge") ;;
        *) return 1 ;;
    esac
}
exec 2>&1
"#;

/// A script, and the lines that the page shows of its output.
struct Step {
    script: String,
    shown: Vec<String>,
}

/// An `sh` block is a script. A `text` block is part of the output of the script before it.
fn steps(page: &str) -> Vec<Step> {
    let blocks = Regex::new(r"(?ms)^```(\w*)\n(.*?)^```").unwrap();
    let mut steps: Vec<Step> = Vec::new();
    for (_, [kind, content]) in blocks.captures_iter(page).map(|it| it.extract()) {
        match kind {
            "sh" => steps.push(Step {
                script: content.into(),
                shown: Vec::new(),
            }),
            "text" => {
                let last = steps.last_mut().unwrap();
                last.shown.extend(content.lines().map(String::from));
            }
            _ => panic!("a `{kind}` block would not be checked"),
        }
    }
    steps
}

/// The first line that is shown and is not in the output, in its order. `...` stands for the rest
/// of a line, and alone for any lines.
fn first_invented<'a>(shown: &'a [String], output: &str) -> Option<&'a String> {
    let mut lines = output.lines();
    let mut wanted = shown.iter().filter(|it| !matches!(it.trim(), "" | "..."));
    wanted.find(|wanted| {
        !lines.any(|line| match wanted.strip_suffix("...") {
            Some(start) => line.starts_with(start.trim_end()),
            None => line == *wanted,
        })
    })
}

#[test]
fn the_readme_and_the_tutorial_run_and_print_what_they_show() {
    for page in ["docs/tutorial.md", "README.md"] {
        let scratch = Scratch::new();
        // The tutorial must work without a checkout.
        if page == "README.md" {
            scratch.link(&root().join("examples"));
        }
        let steps = steps(&std::fs::read_to_string(root().join(page)).unwrap());
        assert!(steps.len() > 2, "{page}");
        for Step { script, shown } in steps {
            let mut shell = Command::new("bash");
            shell
                .args(["-euc", &format!("{PRELUDE}{script}")])
                .env("BINARY", env!("CARGO_BIN_EXE_edgeval"))
                .current_dir(scratch.path(""));
            let Ran { code, out, .. } = shell.output().unwrap().into();
            assert_eq!(code, Some(0), "{page}: {script}{out}");
            assert_eq!(first_invented(&shown, &out), None, "{page}: {script}{out}");
        }
    }
}

fn without_code_blocks(path: &Path) -> String {
    let blocks = Regex::new(r"(?ms)^ *```.*?^ *```").unwrap();
    let page = std::fs::read_to_string(path).unwrap();
    blocks.replace_all(&page, "").into()
}

/// As GitHub makes them from headings.
fn anchors(path: &Path) -> HashSet<String> {
    let anchor = |heading: &str| {
        let kept = |it: &char| it.is_alphanumeric() || " -_".contains(*it);
        let words: String = heading
            .trim_start_matches('#')
            .chars()
            .filter(kept)
            .collect();
        words.trim().to_lowercase().replace(' ', "-")
    };
    let page = without_code_blocks(path);
    let headings = page.lines().filter(|line| line.starts_with('#'));
    headings.map(anchor).collect()
}

fn links(path: &Path) -> Vec<String> {
    let link = Regex::new(r"\]\(([^)\s]+)\)").unwrap();
    let page = without_code_blocks(path);
    let targets = link.captures_iter(&page).map(|it| it[1].to_owned());
    targets.filter(|it| !it.contains("://")).collect()
}

#[test]
fn every_link_leads_somewhere_and_the_readme_lists_every_page() {
    let readme = root().join("README.md");
    let docs = std::fs::read_dir(root().join("docs")).unwrap();
    let mut pages: Vec<PathBuf> = docs.map(|it| it.unwrap().path()).collect();
    pages.retain(|page| page.extension().is_some_and(|it| it == "md"));
    let mut broken = Vec::new();
    for page in pages.iter().chain([&readme]) {
        for link in links(page) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = match file {
                "" => page.clone(),
                file => page.with_file_name(file),
            };
            if !target.exists() || !(anchor.is_empty() || anchors(&target).contains(anchor)) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
    let listed = links(&readme);
    for page in pages {
        let name = format!("docs/{}", page.file_name().unwrap().display());
        assert!(listed.contains(&name), "{name}");
    }
}
