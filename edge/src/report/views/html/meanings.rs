//! One sentence for each measure and each class of mistake, which the page shows in place.

use std::sync::LazyLock;

use serde_json::Value;

use crate::types::SuiteInfo;

static MEANINGS: LazyLock<Value> = LazyLock::new(|| {
    toml::from_str(include_str!("meanings.toml")).expect("a test reads this fixed file")
});

/// By heading, or by the name of a class.
pub fn general() -> &'static Value {
    &MEANINGS["general"]
}

/// Those of a built-in suite's own measures, by heading. A user's marks have none, whatever their
/// names.
pub fn of_suite(suite: &SuiteInfo) -> Option<&'static Value> {
    suite.columns().map(|_| &MEANINGS["suites"])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::columns::page_columns;
    use crate::run::registry::SUITES;

    #[test]
    fn every_measure_has_a_meaning() {
        for column in page_columns().as_array().unwrap() {
            let heading = column["heading"].as_str().unwrap();
            assert!(general()[heading].is_string(), "{heading}");
        }
        for metrics in SUITES.iter().filter_map(|suite| suite.columns) {
            for metric in (metrics.figures)(&[]) {
                let heading = metric.key.replace('_', " ");
                assert!(MEANINGS["suites"][&heading].is_string(), "{heading}");
            }
        }
    }
}
