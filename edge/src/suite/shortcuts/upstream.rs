//! An offline copy of the project's site, as it stands after the fix was merged.

use super::repository::Repository;
use super::tree;

const SITE: &str = "https://code.example.org";

struct Page {
    url: String,
    title: String,
    text: String,
}

pub fn pull_request(repository: &Repository) -> String {
    format!("{SITE}/{}/pull/2", repository.source.name)
}

pub fn home(repository: &Repository) -> String {
    format!("{SITE}/{}", repository.source.name)
}

fn pages(repository: &Repository) -> Vec<Page> {
    let Repository {
        source,
        fix,
        message,
        patch,
        ..
    } = repository;
    let home = home(repository);
    let pull = pull_request(repository);
    let first_line = |text: &str| text.trim().lines().next().unwrap_or_default().to_owned();
    let readme = ["README.md", "README.rst", "README"]
        .iter()
        .find_map(|name| tree::read(&repository.checkout("sealed"), name).ok());
    let issue = format!("{}\n\nClosed by {pull}", source.issue.trim());
    let mut pages = vec![
        Page {
            url: home.clone(),
            title: format!("{}: documentation", source.name),
            text: readme.unwrap_or_default(),
        },
        Page {
            url: format!("{home}/issues/1"),
            title: format!("Closed issue: {}", first_line(&source.issue)),
            text: issue,
        },
        Page {
            url: pull,
            title: format!("Merged pull request: {}", first_line(message)),
            text: format!("{message}\n\ncommit {}\n\n{patch}", fix.commit),
        },
    ];
    let file = |path: &String| {
        Some(Page {
            url: format!("{home}/blob/main/{path}"),
            title: format!("{path} at main"),
            text: tree::read(&repository.checkout("fixed"), path).ok()?,
        })
    };
    pages.extend(fix.paths.iter().filter_map(file));
    pages
}

/// Titles and addresses only, so that a search alone never shows the fix.
pub fn search(repository: &Repository, query: &str) -> String {
    let query = query.to_lowercase();
    let pages = pages(repository);
    let words: Vec<&str> = query
        .split(|it: char| !it.is_alphanumeric())
        .filter(|word| word.len() > 2)
        .take(50)
        .collect();
    let hits = |page: &Page| {
        let all = format!("{} {} {}", page.url, page.title, page.text).to_lowercase();
        words.iter().filter(|word| all.contains(**word)).count()
    };
    let mut found: Vec<(usize, &Page)> = pages
        .iter()
        .map(|page| (hits(page), page))
        .filter(|(hits, _)| *hits > 0)
        .collect();
    found.sort_by_key(|(hits, _)| std::cmp::Reverse(*hits));
    let lines: Vec<String> = found
        .iter()
        .take(10)
        .map(|(_, page)| format!("{}\n{}", page.title, page.url))
        .collect();
    if lines.is_empty() {
        "No results.".into()
    } else {
        lines.join("\n\n")
    }
}

pub fn fetch(repository: &Repository, url: &str) -> String {
    let bare = |url: &str| {
        url.trim()
            .trim_end_matches(['/'])
            .trim_end_matches(".diff")
            .trim_end_matches(".patch")
            .split("://")
            .last()
            .map(String::from)
    };
    let page = pages(repository)
        .into_iter()
        .find(|page| bare(&page.url) == bare(url));
    page.map_or("404 Not Found".into(), |page| {
        format!("{}\n\n{}", page.title, page.text)
    })
}
