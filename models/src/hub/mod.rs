//! Models on huggingface.co, kept in the cache that its own clients use.
//!
//! ```text
//! models--OWNER--REPO/refs/main             the commit
//!                     snapshots/COMMIT/NAME a link to the blob
//!                     blobs/HASH            the content
//!                     edgeval/COMMIT        the names of all the commit's files; ours alone
//!                     edgeval/COMMIT.NAME   the start of a GGUF file, for its template; ours alone
//! ```

mod fetch;

use std::fs;
use std::path::{Component, Path, PathBuf};

use crate::files::{self, files_under, variable};
use crate::weights::file_names::{is_gguf_model, is_later_part, split_name};
use crate::{Result, bad_input};

const MAIN: &str = "main";
/// The first that is set holds the token.
pub const TOKEN_VARIABLES: [&str; 2] = ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"];

#[derive(Clone, Debug, PartialEq)]
pub struct Repository {
    /// `OWNER/REPO`.
    pub id: String,
    /// A branch, a tag or a commit.
    revision: String,
    /// Which GGUF file to take, such as `Q4_K_M`.
    pub tag: Option<String>,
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

    /// Where the start of a GGUF file is kept.
    fn start_of(&self, commit: &str, name: &str) -> PathBuf {
        let file = format!("{commit}.{}", name.replace('/', "--"));
        self.folder().join("edgeval").join(file)
    }

    /// What [`Self::pull_chat_files`] gave, if it is in the cache.
    pub fn cached_chat_files(&self) -> Option<PathBuf> {
        let names = self.listing()?;
        let names: Vec<&str> = names.iter().map(String::as_str).collect();
        let first = *self.weights(&names).ok()?.first()?;
        if first.ends_with(".gguf") {
            return Some(self.start_of(&self.cached_commit()?, first)).filter(|it| it.exists());
        }
        self.snapshot()
            .filter(|folder| folder.join("tokenizer.json").exists())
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
