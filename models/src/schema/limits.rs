//! How large a schema may be.

use serde_json::Value;

use crate::json;
use crate::{Result, bad_input};

/// Limits on a schema as it is written.
const MAX_BYTES: usize = 1 << 20;
const MAX_REFERENCES: usize = 1_000;

/// Limits on it once its references are inlined.
pub(super) const MAX_INLINED_PARTS: usize = 10_000;
pub(super) const MAX_INLINED_DEPTH: usize = 48;
pub(super) const MAX_INLINED_BYTES: usize = 16 << 20;

/// Refuses a schema that would take a validator too long to compile.
pub fn check_schema_size(schema: &Value) -> Result<()> {
    let own_references = |part: &Value| {
        let keywords = ["$ref", "$dynamicRef"];
        keywords
            .iter()
            .filter(|keyword| part[keyword].is_string())
            .count()
    };
    let is_too_large = json::size(schema) > MAX_BYTES
        || json::total(schema, &own_references) > MAX_REFERENCES
        || json::depth(schema) > json::MAX_DEPTH;
    if is_too_large {
        return Err(bad_input!(
            "the schema is over the limit of {} MiB, {MAX_REFERENCES} references or {} levels",
            MAX_BYTES >> 20,
            json::MAX_DEPTH
        ));
    }
    Ok(())
}
