//! Models on huggingface.co, kept in the cache that its own clients use.
//!
//! ```text
//! models--OWNER--REPO/refs/main             the commit
//!                     snapshots/COMMIT/NAME a link to the blob
//!                     blobs/HASH            the content
//!                     edgeval/COMMIT        the names of all the commit's files; ours alone
//! ```

use std::fs;
use std::io::{BufReader, Read};
use std::path::{Component, Path, PathBuf};

use reqwest::header::LINK;
use serde::Deserialize;

use crate::download::{Downloader, ExpectedFile, with_causes};
use crate::files::{self, files_under, variable};
use crate::weights::file_names::{is_gguf_model, is_later_part, split_name};
use crate::{Error, Result, bad_input};

const MAX_LISTING_BYTES: u64 = 32 << 20;
const MAX_PAGES: usize = 100;
const MAIN: &str = "main";
/// The first that is set holds the token.
pub const TOKEN_VARIABLES: [&str; 2] = ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"];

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

#[derive(Clone, Debug, PartialEq)]
pub struct Repository {
    /// `OWNER/REPO`.
    pub id: String,
    /// A branch, a tag or a commit.
    revision: String,
    /// Which GGUF file to take, such as `Q4_K_M`.
    pub tag: Option<String>,
}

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

fn home() -> PathBuf {
    variable("HF_HOME").map_or_else(|| files::user_cache().join("huggingface"), PathBuf::from)
}

/// The token that `hf auth login` saved.
pub fn saved_token() -> Option<String> {
    let path = variable("HF_TOKEN_PATH").map_or_else(|| home().join("token"), PathBuf::from);
    fs::read_to_string(path).ok()
}

fn token() -> Option<String> {
    TOKEN_VARIABLES
        .into_iter()
        .find_map(variable)
        .or_else(saved_token)
        .map(|token| token.trim().to_owned())
        .filter(|token| !token.is_empty())
}

/// The address of the next page, from a `Link` header.
fn next_page(link: &str) -> Option<&str> {
    let next = link.split(',').find(|it| it.contains(r#"rel="next""#))?;
    Some(next.split_once('<')?.1.split_once('>')?.0)
}

/// Whether a file's name has the tag as a whole part. Both are in lower case.
fn has_tag(stem: &str, tag: &str) -> bool {
    stem.match_indices(tag).any(|(at, _)| {
        let before = stem[..at].chars().next_back();
        let after = stem[at + tag.len()..].chars().next();
        before.is_none_or(|it| "-._".contains(it)) && after.is_none_or(|it| "-.".contains(it))
    })
}

fn is_hash(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Whether a name stays inside the folder that it is joined to.
fn is_inside(name: &str) -> bool {
    Path::new(name)
        .components()
        .all(|part| matches!(part, Component::Normal(_)))
}

fn cache() -> PathBuf {
    variable("HF_HUB_CACHE")
        .or_else(|| variable("HUGGINGFACE_HUB_CACHE"))
        .map_or_else(|| home().join("hub"), PathBuf::from)
}

/// Each whole model of a main branch in the cache, by the name that leads to it.
pub fn cached_models() -> Vec<(String, PathBuf)> {
    let folders = fs::read_dir(cache()).into_iter().flatten().flatten();
    let names = folders.filter_map(|folder| folder.file_name().into_string().ok());
    let ids = names.filter_map(|name| Some(name.strip_prefix("models--")?.replacen("--", "/", 1)));
    let mut models = Vec::new();
    for repository in ids.filter_map(|id| Repository::parse(&id).ok()) {
        let Some(snapshot) = repository.snapshot() else {
            continue;
        };
        let id = &repository.id;
        let folder = repository.best_cached().filter(|path| path.is_dir());
        models.extend(folder.map(|path| (id.clone(), path)));
        for file in files_under(&snapshot) {
            let name = format!("{id}:{}", file.rsplit('/').next().unwrap_or(&file));
            let is_first = is_gguf_model(&file) && !is_later_part(&file);
            let found = is_first.then(|| Repository::parse(&name).ok()?.cached());
            models.extend(found.flatten().map(|path| (name, path)));
        }
    }
    models.sort();
    models
}

impl Repository {
    pub fn parse(text: &str) -> Result<Self> {
        let (id, tag) = text
            .split_once(':')
            .map_or((text, None), |(id, tag)| (id, Some(tag.to_owned())));
        let (id, revision) = id.split_once('@').unwrap_or((id, MAIN));
        let is_plain = |name: &str| {
            let is_allowed = |it: char| it.is_ascii_alphanumeric() || "/-_.".contains(it);
            !name.is_empty() && name.chars().all(is_allowed) && is_inside(name)
        };
        let parts = id.split('/').filter(|part| !part.is_empty());
        if !is_plain(id) || !is_plain(revision) || parts.count() != 2 {
            return Err(bad_input!(
                "`hf:{text}` is not of the form hf:OWNER/REPO[@REVISION][:QUANT]"
            ));
        }
        Ok(Self {
            id: id.to_owned(),
            revision: revision.to_owned(),
            tag,
        })
    }

    fn folder(&self) -> PathBuf {
        cache().join(format!("models--{}", self.id.replace('/', "--")))
    }

    /// The weight files to use among `names`, in order: one GGUF model, or else the safetensors.
    fn weights<'a>(&self, names: &[&'a str]) -> Result<Vec<&'a str>> {
        let lower = |name: &str| name.rsplit('/').next().unwrap_or(name).to_lowercase();
        let ggufs: Vec<&str> = names
            .iter()
            .copied()
            .filter(|name| is_gguf_model(name))
            .collect();
        let tagged = |tag: &str| -> Vec<&str> {
            let fits = |name: &str| {
                let stem = lower(split_name(name).0);
                let tag = tag.to_lowercase();
                let is_named = lower(split_name(&tag).0) == stem;
                has_tag(&stem, &tag) || is_named
            };
            ggufs.iter().copied().filter(|name| fits(name)).collect()
        };
        let safetensors: Vec<&str> = names
            .iter()
            .copied()
            .filter(|name| {
                name.starts_with("model") && name.ends_with(".safetensors") && !name.contains('/')
            })
            .collect();
        let mut chosen = match &self.tag {
            _ if ggufs.is_empty() => safetensors,
            Some(tag) => tagged(tag),
            None if !safetensors.is_empty() => safetensors,
            None => ["q4_0", "q4_k_m", "q8_0"]
                .map(tagged)
                .into_iter()
                .find(|found| !found.is_empty())
                .unwrap_or(ggufs.clone()),
        };
        chosen.sort_unstable();
        match chosen.first() {
            Some(first) if chosen.len() == split_name(first).1 => Ok(chosen),
            _ if ggufs.is_empty() => Err(bad_input!(
                "{} has no complete set of safetensors or GGUF weights",
                self.id
            )),
            _ => Err(bad_input!(
                "hf:{}:QUANT must pick exactly one of: {}",
                self.id,
                ggufs.join(", ")
            )),
        }
    }

    fn cached_commit(&self) -> Option<String> {
        let named = fs::read_to_string(self.folder().join("refs").join(&self.revision));
        let commit = named.unwrap_or_else(|_| self.revision.clone());
        Some(commit.trim().to_owned()).filter(|commit| is_hash(commit))
    }

    fn snapshot(&self) -> Option<PathBuf> {
        Some(self.folder().join("snapshots").join(self.cached_commit()?))
    }

    /// The names of all the files of the cached commit, if edgeval fetched it.
    fn listing(&self) -> Option<Vec<String>> {
        let path = self.folder().join("edgeval").join(self.cached_commit()?);
        let names = fs::read_to_string(path).ok()?;
        Some(names.lines().map(String::from).collect())
    }

    /// The model's file or folder, if all of it is in the cache. It is what a download would give,
    /// and not merely the best of what some other command left there.
    pub fn cached(&self) -> Option<PathBuf> {
        let found = self.best_cached()?;
        let is_certain = self.tag.is_some() || found.is_dir() || self.listing().is_some();
        is_certain.then_some(found)
    }

    /// The best that the cache has, for when the hub cannot say which is meant.
    pub fn best_cached(&self) -> Option<PathBuf> {
        let snapshot = self.snapshot()?;
        let names = self.listing().unwrap_or_else(|| files_under(&snapshot));
        let names: Vec<&str> = names.iter().map(String::as_str).collect();
        let weights = self.weights(&names).ok()?;
        if !weights.iter().all(|name| snapshot.join(name).exists()) {
            return None;
        }
        let first = *weights.first()?;
        if first.ends_with(".gguf") {
            return Some(snapshot.join(first));
        }
        ["config.json", "tokenizer.json"]
            .iter()
            .all(|name| snapshot.join(name).exists())
            .then_some(snapshot)
    }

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

    /// Brings the cache up to the revision, and gives the model's file or folder.
    pub fn pull(&self) -> Result<PathBuf> {
        let downloader = Downloader::new(token())?;
        let id = &self.id;
        let folder = self.folder();
        let hub = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        let hub = hub.trim_end_matches('/');
        let revision = self.revision.replace('/', "%2F");
        let (about, _): (serde_json::Value, _) = self.ask(
            &downloader,
            &format!("{hub}/api/models/{id}/revision/{revision}"),
        )?;
        let commit = about["sha"]
            .as_str()
            .filter(|sha| is_hash(sha))
            .ok_or_else(|| Error::Outage(format!("the hub named no commit for {id}")))?;
        let entries = self.files(&downloader, hub, commit)?;
        let names: Vec<&str> = entries.iter().map(|entry| entry.path.as_str()).collect();
        let weights = self.weights(&names)?;
        let companions = if weights[0].ends_with(".gguf") {
            &[][..]
        } else {
            &COMPANIONS
        };
        let snapshot = folder.join("snapshots").join(commit);
        for entry in companions
            .iter()
            .chain(&weights)
            .filter_map(|name| entries.iter().find(|entry| entry.path == *name))
        {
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
            let url = format!("{hub}/{id}/resolve/{commit}/{}", entry.path);
            downloader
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
        files::write(
            &folder.join("edgeval").join(commit),
            names.join("\n").as_bytes(),
        )?;
        if self.revision != commit {
            files::write(&folder.join("refs").join(&self.revision), commit.as_bytes())?;
        }
        Ok(if companions.is_empty() {
            snapshot.join(weights[0])
        } else {
            snapshot
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Repository;

    #[test]
    fn picks_the_weights_from_a_listing() {
        let listing = [
            "mmproj-m-Q8_0.gguf",
            "mtp-m-Q4_0.gguf",
            "dflash-m-Q8_0.gguf",
            "eagle3-m-F16.gguf",
            "dspark-m-Q4_K_M.gguf",
            "m-Q8_0.gguf",
            "m_q4_0-it.gguf",
            "m-BF16.gguf",
            "m-F16.gguf",
            "m.Q4_K_M.gguf",
            "big/m-Q6_K-00002-of-00002.gguf",
            "big/m-Q6_K-00001-of-00002.gguf",
        ];
        let pick =
            |spec: &str, names: &[&'static str]| Repository::parse(spec).unwrap().weights(names);
        assert_eq!(pick("a/b", &listing).unwrap(), ["m_q4_0-it.gguf"]);
        assert_eq!(pick("a/b:q8_0", &listing).unwrap(), ["m-Q8_0.gguf"]);
        assert_eq!(pick("a/b:F16", &listing).unwrap(), ["m-F16.gguf"]);
        assert_eq!(pick("a/b:Q4_K_M", &listing).unwrap(), ["m.Q4_K_M.gguf"]);
        assert_eq!(
            pick("a/b:Q6_K", &listing).unwrap(),
            [listing[11], listing[10]]
        );
        assert!(
            pick("a/b:Q5_K", &listing)
                .unwrap_err()
                .to_string()
                .contains("m-Q8_0.gguf")
        );
        let unsloth = ["m-Q4_K_M.gguf", "m-UD-Q4_K_XL.gguf"];
        for tag in ["a/b:UD-Q4_K_XL", "a/b@v1:Q4_K_XL"] {
            assert_eq!(pick(tag, &unsloth).unwrap(), unsloth[1..]);
        }
        for matrix in ["imatrix_unsloth.gguf", "m-imatrix.gguf"] {
            let model = "m-IQ4_XS-imatrix.gguf";
            assert_eq!(pick("a/b", &[matrix, model]).unwrap(), [model]);
        }
        let by_first_part = pick("a/b:m-Q6_K-00001-of-00002.gguf", &listing);
        assert_eq!(by_first_part.unwrap().len(), 2);
        let shards = [
            "model-00001-of-00002.safetensors",
            "model-00002-of-00002.safetensors",
            "onnx/model.safetensors",
        ];
        assert_eq!(pick("a/b", &shards).unwrap(), shards[..2]);
        assert!(pick("a/b", &shards[..1]).is_err());
    }
}
