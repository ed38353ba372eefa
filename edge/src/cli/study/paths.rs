//! A study's paths are relative to its file. These give them as they are from here.

use std::path::Path;

use crate::run::registry::is_built_in;
use crate::suite::mcq::BUILT_IN;

pub const ADAPTER_MARK: &str = "+lora:";
/// The options of built-in suites that name files.
const FILE_OPTIONS: [&str; 4] = ["data", "gtfs", "requests", "snapshot"];

pub fn file(folder: &Path, name: &str) -> String {
    folder.join(name).to_string_lossy().into()
}

pub fn suite(folder: &Path, name: &str) -> String {
    let is_path =
        name.contains(['/', '.']) || folder.join(name).exists() || Path::new(name).exists();
    match is_path && !is_built_in(name) {
        true => file(folder, name),
        false => name.into(),
    }
}

pub fn model(folder: &Path, name: &str) -> String {
    if let Some((base, adapter)) = name.rsplit_once(ADAPTER_MARK) {
        return format!(
            "{}{ADAPTER_MARK}{}",
            model(folder, base),
            file(folder, adapter)
        );
    }
    let looks_like_a_path = !name.contains(':') && (name.contains('/') || name.ends_with(".gguf"));
    let is_script = edgeval_models::SCRIPTED.contains(&name);
    match !is_script && (looks_like_a_path || folder.join(name).exists()) {
        true => file(folder, name),
        false => name.into(),
    }
}

/// `option` is written as `[SUITE.]KEY=VALUE`.
pub fn option(folder: &Path, option: &str) -> String {
    let names_files = |(key, _): &(&str, &str)| {
        FILE_OPTIONS.contains(&key.trim().rsplit('.').next().unwrap_or_default())
    };
    let Some((key, value)) = option.split_once('=').filter(names_files) else {
        return option.into();
    };
    let value = value.trim();
    if value.contains("://") {
        return option.into();
    }
    let names: Vec<&str> = match folder.join(value).exists() {
        true => vec![value],
        false => value.split(',').map(str::trim).collect(),
    };
    let from_here =
        |name: &&str| match [BUILT_IN, "rome"].contains(name) && !folder.join(name).exists() {
            true => name.to_string(),
            false => file(folder, name),
        };
    format!(
        "{key}={}",
        names.iter().map(from_here).collect::<Vec<_>>().join(",")
    )
}
