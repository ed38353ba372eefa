//! Reading files as people really save them.

mod table;
mod values;

pub use self::table::{Column, Row, Table};
pub use self::values::{date, decimal};
