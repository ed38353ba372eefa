//! What stored episodes add up to: tallies, rows, comparisons and their statistics.

mod compare;
mod filter;
mod gate;
mod identity;
pub(crate) mod importance;
pub(crate) mod intervals;
mod latency;
mod paired_test;
mod patterns;
mod rates;
mod rows;
pub(crate) mod selection;
mod siblings;
mod tally;
mod totals;

pub use self::compare::{Comparison, LEVEL, MIN_DECISIVE, can_pair, compare, named, unpaired};
pub use self::filter::Filter;
pub use self::gate::{Check, Gate};
pub use self::identity::{
    BRIEF_FIELDS, RowIdentity, SetupIdentity, brief_fields_and, episode_summary, summary_fields,
};
pub use self::intervals::Interval;
pub use self::latency::{Latency, Spread, latencies};
pub use self::paired_test::PairedTest;
pub use self::rates::{FindingKind, KindCounts, NestingCounts, Rates};
pub use self::rows::{LABELS, Row, label_cells, names, names_across_suites, rows};
pub use self::siblings::{is_temperature_of, rewrites_of, temperature_series};
pub use self::tally::{Group, Tally, TaskScore};
pub use self::totals::tallies;
