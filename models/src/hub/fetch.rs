//! Asking the hub for a repository's files, and putting them in the cache.

use std::fs;
use std::io::{self, BufReader, Read};
use std::path::PathBuf;

use reqwest::header::LINK;
use serde::Deserialize;

use super::{Repository, is_hash, is_inside, token};
use crate::download::{Downloader, ExpectedFile, with_causes};
use crate::files::{self, variable};
use crate::{Error, Result, bad_input};

const MAX_LISTING_BYTES: u64 = 32 << 20;
const MAX_PAGES: usize = 100;
/// Twice the header of a model with 262,144 tokens.
const GGUF_START_BYTES: u64 = 32 << 20;

/// Fetched before the weights, so that having the weights means having everything.
const COMPANIONS: [&str; 7] = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "chat_template.json",
    "model.safetensors.index.json",
];

#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "type")]
    kind: String,
    path: String,
    oid: String,
    #[serde(default)]
    size: u64,
    lfs: Option<Lfs>,
}

#[derive(Deserialize)]
struct Lfs {
    oid: String,
}

/// The revision as the hub has it now.
struct Commit {
    downloader: Downloader,
    hub: String,
    sha: String,
    entries: Vec<Entry>,
}

impl Commit {
    fn names(&self) -> Vec<&str> {
        let entries = self.entries.iter();
        entries.map(|entry| entry.path.as_str()).collect()
    }
}

/// The address of the next page, from a `Link` header.
fn next_page(link: &str) -> Option<&str> {
    let next = link.split(',').find(|it| it.contains(r#"rel="next""#))?;
    Some(next.split_once('<')?.1.split_once('>')?.0)
}

impl Repository {
    fn refused(&self, cause: impl std::fmt::Display) -> Error {
        let id = &self.id;
        // Only the hub's own client can refresh a saved login.
        let cause = match token() {
            Some(_) if cause.to_string().contains("401") => format!(
                "{cause}; or else the token is wrong or has expired, and `hf auth login` renews it"
            ),
            _ => cause.to_string(),
        };
        bad_input!(
            "{id} is gated, private or missing ({cause}). Check the name; if it is right, accept \
             its terms at https://huggingface.co/{id} and set HF_TOKEN to a token of that \
             account"
        )
    }

    /// The answer, and the address of its next page if it has one.
    fn ask<T: serde::de::DeserializeOwned>(
        &self,
        downloader: &Downloader,
        url: &str,
    ) -> Result<(T, Option<String>)> {
        let response = downloader.get_patiently(url).map_err(|error| {
            Error::Outage(format!(
                "{} is not in the cache and the hub cannot be reached \
                ({error}); `edgeval model pull` fetches it on a connected machine",
                self.id
            ))
        })?;
        let link = response.headers().get(LINK).and_then(|it| it.to_str().ok());
        let next = link.and_then(next_page).map(String::from);
        match response.status().as_u16() {
            200 => serde_json::from_reader(BufReader::new(response.take(MAX_LISTING_BYTES)))
                .map(|answer| (answer, next))
                .map_err(|error| {
                    Error::Outage(format!(
                        "{url} gave an unreadable answer: {}",
                        with_causes(&error)
                    ))
                }),
            401 | 403 | 404 => Err(self.refused(response.status())),
            _ => Err(Error::Outage(format!(
                "{url} answered {}",
                response.status()
            ))),
        }
    }

    /// Every file of a commit.
    fn files(&self, downloader: &Downloader, hub: &str, commit: &str) -> Result<Vec<Entry>> {
        let mut url = format!("{hub}/api/models/{}/tree/{commit}?recursive=true", self.id);
        let mut entries = Vec::new();
        for _ in 0..MAX_PAGES {
            let (page, next): (Vec<Entry>, _) = self.ask(downloader, &url)?;
            let is_file = |entry: &Entry| entry.kind == "file" && is_inside(&entry.path);
            entries.extend(page.into_iter().filter(is_file));
            // Only its path is taken, so that the token goes to no other host.
            match next.as_ref().and_then(|it| it.split_once("/api/")) {
                Some((_, path)) => url = format!("{hub}/api/{path}"),
                None => return Ok(entries),
            }
        }
        Err(bad_input!(
            "{} is over the limit of {MAX_PAGES} pages of files",
            self.id
        ))
    }

    fn look_up(&self) -> Result<Commit> {
        let downloader = Downloader::new(token())?;
        let id = &self.id;
        let hub = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        let hub = hub.trim_end_matches('/');
        let revision = self.revision.replace('/', "%2F");
        let (about, _): (serde_json::Value, _) = self.ask(
            &downloader,
            &format!("{hub}/api/models/{id}/revision/{revision}"),
        )?;
        let sha = about["sha"]
            .as_str()
            .filter(|sha| is_hash(sha))
            .ok_or_else(|| Error::Outage(format!("the hub named no commit for {id}")))?;
        Ok(Commit {
            entries: self.files(&downloader, hub, sha)?,
            downloader,
            hub: hub.into(),
            sha: sha.into(),
        })
    }

    fn url_of(&self, commit: &Commit, name: &str) -> String {
        format!("{}/{}/resolve/{}/{name}", commit.hub, self.id, commit.sha)
    }

    /// Fetches those of the named files that the commit has, and gives the folder that links them.
    fn fetch(&self, commit: &Commit, names: &[&str]) -> Result<PathBuf> {
        let folder = self.folder();
        let snapshot = folder.join("snapshots").join(&commit.sha);
        let find = |name: &&str| commit.entries.iter().find(|entry| entry.path == *name);
        for entry in names.iter().filter_map(find) {
            let link = snapshot.join(&entry.path);
            if link.exists() {
                continue;
            }
            let sha256 = entry.lfs.as_ref().map(|lfs| lfs.oid.as_str());
            // The hub hides a gated file's hash from those without access.
            let blob = Some(sha256.unwrap_or(&entry.oid))
                .filter(|blob| is_hash(blob))
                .ok_or_else(|| self.refused("its files are hidden"))?;
            let expected = ExpectedFile {
                size: Some(entry.size),
                sha256,
                limit: None,
            };
            let url = self.url_of(commit, &entry.path);
            commit
                .downloader
                .save(&url, &folder.join("blobs").join(blob), &expected)
                .map_err(|error| match error {
                    Error::Input(cause) => self.refused(cause),
                    other => other,
                })?;
            let target = format!(
                "{}blobs/{blob}",
                "../".repeat(2 + entry.path.matches('/').count())
            );
            let _ = fs::remove_file(&link);
            fs::create_dir_all(link.parent().unwrap_or(&snapshot))
                .and_then(|()| std::os::unix::fs::symlink(target, &link))
                .or_else(|error| {
                    if link.exists() {
                        Ok(())
                    } else {
                        Err(Error::writing(&link, error))
                    }
                })?;
        }
        Ok(snapshot)
    }

    /// Makes it the commit that the cache has for the revision.
    fn record(&self, commit: &Commit) -> Result<()> {
        let folder = self.folder();
        let listing = commit.names().join("\n");
        files::write(
            &folder.join("edgeval").join(&commit.sha),
            listing.as_bytes(),
        )?;
        if self.revision != commit.sha {
            let reference = folder.join("refs").join(&self.revision);
            files::write(&reference, commit.sha.as_bytes())?;
        }
        Ok(())
    }

    /// Brings the cache up to the revision, and gives the model's file or folder.
    pub fn pull(&self) -> Result<PathBuf> {
        let commit = self.look_up()?;
        let weights = self.weights(&commit.names())?;
        let path = if weights[0].ends_with(".gguf") {
            self.fetch(&commit, &weights)?.join(weights[0])
        } else {
            self.fetch(&commit, &[&COMPANIONS[..], &weights].concat())?
        };
        self.record(&commit)?;
        Ok(path)
    }

    /// Fetches a model's template and tokenizer, and gives the folder or the file that has them.
    pub fn pull_chat_files(&self) -> Result<PathBuf> {
        let commit = self.look_up()?;
        let first = self.weights(&commit.names())?[0];
        let path = if first.ends_with(".gguf") {
            self.fetch_start(&commit, first)?
        } else {
            self.fetch(&commit, &COMPANIONS)?
        };
        // A newer commit must not hide the weights that the cache has of an older one.
        if self.cached_commit().is_none_or(|known| known == commit.sha) {
            self.record(&commit)?;
        }
        Ok(path)
    }

    fn fetch_start(&self, commit: &Commit, name: &str) -> Result<PathBuf> {
        let url = self.url_of(commit, name);
        let response = commit.downloader.get_patiently(&url)?;
        match response.status() {
            status if status.is_client_error() => return Err(self.refused(status)),
            status if !status.is_success() => {
                return Err(Error::Outage(format!("{url} answered {status}")));
            }
            _ => {}
        }
        let path = self.start_of(&commit.sha, name);
        files::create(&path, |file| {
            let copied = io::copy(&mut response.take(GGUF_START_BYTES), file);
            let failed = |error| Error::Outage(format!("cannot download {url}: {error}"));
            copied.map(drop).map_err(failed)
        })?;
        Ok(path)
    }
}
