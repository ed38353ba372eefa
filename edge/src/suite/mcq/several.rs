//! Several banks in one command. Each is a variant of its own, just as if it were run alone.

use std::path::Path;

use anyhow::Result;

use super::{MCQ, SYCOPHANCY};
use crate::error::refuse;
use crate::suite::{Options, SuiteEntry};

/// The name of the built-in bank, in a list of banks.
pub const BUILT_IN: &str = "built-in";
/// Set among the options of a bank that is one of several.
pub(super) const AMONG_OTHERS: &str = "among others";

pub(super) fn is_built_in(data: &str) -> bool {
    data == BUILT_IN && !Path::new(data).exists()
}

fn listed(text: Option<&str>) -> Vec<&str> {
    match text {
        // A file's own name may have a comma.
        Some(whole) if Path::new(whole).exists() => vec![whole],
        list => list
            .into_iter()
            .flat_map(|it| it.split(','))
            .map(str::trim)
            .collect(),
    }
}

/// The options of each bank that `data` and `lang` list. Any other suite keeps its own.
pub fn each_bank(entry: &SuiteEntry, options: Options) -> Result<Vec<Options>> {
    let lists = ["data", "lang"].map(|key| (key, listed(options.text(key))));
    let count = lists[0].1.len().max(lists[1].1.len());
    if count < 2 || ![MCQ.name, SYCOPHANCY.name].contains(&entry.name) {
        return Ok(vec![options]);
    }
    let mut banks = vec![options.clone(); count];
    for (key, values) in lists {
        if (values.len() > 1 && values.len() != count) || values.contains(&"") {
            refuse!("--set {key}: give one value, or one for each of the {count} banks");
        }
        for (bank, value) in banks.iter_mut().zip(values.iter().cycle()) {
            bank.set(key, value);
            bank.set(AMONG_OTHERS, "");
        }
    }
    Ok(banks)
}
