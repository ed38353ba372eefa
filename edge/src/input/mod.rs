//! Reading files as people really save them.

mod records;
pub(crate) mod study;
mod table;
mod tools;
mod values;

pub use edgeval_models::files::read_text;

pub(crate) use self::records::parse_exact_records;
pub use self::records::{Record, is_json, parse_records, read_records, read_toml};
pub(crate) use self::table::SEPARATORS;
pub use self::table::{Column, Row, Table};
pub(crate) use self::tools::{ToolForm, ToolSet, is_built_in};
pub use self::values::decimal;
pub(crate) use self::values::is_constrained;
pub use crate::types::dates::date;
