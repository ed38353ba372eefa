//! The files that let an application use a rewrite without edgeval.

use std::path::Path;

use anyhow::Result;
use edgeval_models::chat::{Rewritten, Tool, python_module};
use edgeval_models::schema::Rewrite;
use edgeval_models::{Error, files};
use serde_json::Value;
use tracing::warn;

use crate::error::refuse;
use crate::input::ToolSet;
use crate::run::tool_source::first_of_each_name;

pub const FILES: [&str; 3] = ["tools.json", "map_back.py", "tune.json"];

/// Makes the folder before anything is run, and refuses one in which an input would be replaced.
pub fn prepare(folder: &Path, inputs: &[&str]) -> Result<()> {
    std::fs::create_dir_all(folder).map_err(|error| Error::writing(folder, error))?;
    let existing = FILES.iter().flat_map(|it| folder.join(it).canonicalize());
    for file in existing {
        let is_it = |input: &&&str| Path::new(input).canonicalize().is_ok_and(|it| it == file);
        if let Some(input) = inputs.iter().find(is_it) {
            refuse!("--out would replace {input}; give another folder");
        }
    }
    Ok(())
}

/// A gain is confirmed only for the tools that the suite has.
pub fn check_tested(given: &ToolSet, tested: &ToolSet) -> Result<()> {
    let is_untested = |tool: &&Tool| tested.tools().all(|it| it.name != tool.name);
    match given.tools().filter(is_untested).count() {
        0 => {}
        count if count == given.tools().count() => refuse!("none of --tools is in the suite"),
        count => warn!("the suite lacks {count} of --tools, which will be rewritten untested"),
    }
    Ok(())
}

pub fn write(folder: &Path, tools: &ToolSet, rewrite: Rewrite, result: &Value) -> Result<()> {
    let firsts = first_of_each_name(tools);
    let rewritten: Vec<_> = firsts.iter().map(|it| Rewritten::of(it, rewrite)).collect();
    // The way back goes by a tool's name, so any other tool of that name is left as it is.
    let document = tools.changed(|tool| match firsts.contains(tool) {
        true => Rewritten::of(tool, rewrite).shown().clone(),
        false => tool.clone(),
    });
    let contents = [
        format!("{document:#}\n"),
        python_module(&rewritten),
        format!("{result:#}\n"),
    ];
    for (name, text) in FILES.iter().zip(contents) {
        files::write(&folder.join(name), text.as_bytes())?;
    }
    Ok(())
}
