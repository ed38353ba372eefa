//! Models on huggingface.co, kept in the cache that its own clients use.
//!
//! ```text
//! models--OWNER--REPO/refs/main             the commit
//!                     snapshots/COMMIT/NAME a link to the blob
//!                     blobs/HASH            the content
//! ```

use std::fs;
use std::io::{BufReader, Read};
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;

use crate::download::{Downloader, ExpectedFile, with_causes};
use crate::files::{self, variable};
use crate::weights::file_names::{is_gguf_model, split_name};
use crate::{Error, Result, bad_input};

const MAX_LISTING_BYTES: u64 = 32 << 20;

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

fn token() -> Option<String> {
    let saved = || {
        fs::read_to_string(
            variable("HF_TOKEN_PATH").map_or_else(|| home().join("token"), PathBuf::from),
        )
        .ok()
    };
    variable("HF_TOKEN")
        .or_else(saved)
        .map(|token| token.trim().to_owned())
        .filter(|token| !token.is_empty())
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

/// The names of the files under `folder`, from `prefix` down.
fn files_under(folder: &Path, prefix: &str) -> Vec<String> {
    let entries = fs::read_dir(folder.join(prefix))
        .into_iter()
        .flatten()
        .flatten();
    let names = entries.map(|entry| {
        (
            format!("{prefix}{}", entry.file_name().to_string_lossy()),
            entry.path(),
        )
    });
    names
        .filter(|(_, path)| path.exists())
        .flat_map(|(name, path)| {
            if path.is_dir() {
                files_under(folder, &format!("{name}/"))
            } else {
                vec![name]
            }
        })
        .collect()
}

impl Repository {
    pub fn parse(text: &str) -> Result<Self> {
        let (id, tag) = text
            .split_once(':')
            .map_or((text, None), |(id, tag)| (id, Some(tag.to_owned())));
        let plain = id
            .chars()
            .all(|character| character.is_ascii_alphanumeric() || "/-_.".contains(character));
        if !plain || !is_inside(id) || id.split('/').filter(|part| !part.is_empty()).count() != 2 {
            return Err(bad_input!(
                "`hf:{text}` is not of the form hf:OWNER/REPO[:QUANT]"
            ));
        }
        Ok(Self {
            id: id.to_owned(),
            tag,
        })
    }

    fn folder(&self) -> PathBuf {
        let cache = variable("HF_HUB_CACHE").map_or_else(|| home().join("hub"), PathBuf::from);
        cache.join(format!("models--{}", self.id.replace('/', "--")))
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
                stem.split(['-', '.'])
                    .any(|part| part == tag || part.ends_with(&format!("_{tag}")))
                    || lower(name) == tag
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

    /// The model's file or folder, if all of it is in the cache.
    pub fn cached(&self) -> Option<PathBuf> {
        let commit = fs::read_to_string(self.folder().join("refs/main")).ok()?;
        let snapshot = self.folder().join("snapshots").join(commit.trim());
        let names = files_under(&snapshot, "");
        let first = *self
            .weights(&names.iter().map(String::as_str).collect::<Vec<_>>())
            .ok()?
            .first()?;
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
        bad_input!(
            "{id} is gated, private or missing ({cause}). Check the name; if it is right, accept \
             its terms at https://huggingface.co/{id} and set HF_TOKEN to a token of that \
             account"
        )
    }

    fn ask<T: serde::de::DeserializeOwned>(&self, downloader: &Downloader, url: &str) -> Result<T> {
        let response = downloader.get(url).map_err(|error| {
            Error::Outage(format!(
                "{} is not in the cache and the hub cannot be reached \
                ({error}); `edgeval model pull` fetches it on a connected machine",
                self.id
            ))
        })?;
        match response.status().as_u16() {
            200 => serde_json::from_reader(BufReader::new(response.take(MAX_LISTING_BYTES)))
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

    /// Brings the cache up to the main branch, and gives the model's file or folder.
    pub fn pull(&self) -> Result<PathBuf> {
        let downloader = Downloader::new(token())?;
        let id = &self.id;
        let folder = self.folder();
        let hub = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        let hub = hub.trim_end_matches('/');
        let about: serde_json::Value =
            self.ask(&downloader, &format!("{hub}/api/models/{id}/revision/main"))?;
        let commit = about["sha"]
            .as_str()
            .filter(|sha| is_hash(sha))
            .ok_or_else(|| Error::Outage(format!("the hub named no commit for {id}")))?;
        let mut entries: Vec<Entry> = self.ask(
            &downloader,
            &format!("{hub}/api/models/{id}/tree/{commit}?recursive=true"),
        )?;
        entries.retain(|entry| entry.kind == "file" && is_inside(&entry.path));

        let weights = self.weights(
            &entries
                .iter()
                .map(|entry| entry.path.as_str())
                .collect::<Vec<_>>(),
        )?;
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
        files::write(&folder.join("refs/main"), commit.as_bytes())?;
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
            [listing[8], listing[7]]
        );
        assert!(
            pick("a/b:Q5_K", &listing)
                .unwrap_err()
                .to_string()
                .contains("m-Q8_0.gguf")
        );
        let shards = [
            "model-00001-of-00002.safetensors",
            "model-00002-of-00002.safetensors",
            "onnx/model.safetensors",
        ];
        assert_eq!(pick("a/b", &shards).unwrap(), shards[..2]);
        assert!(pick("a/b", &shards[..1]).is_err());
    }
}
