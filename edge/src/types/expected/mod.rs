//! What a task expects of a model's calls, and how close a call comes to it.

pub(crate) mod align;
mod alignment;
mod calls;
mod distance;
mod item_index;
mod nearest;
mod predicate;
mod value;

pub(crate) use self::alignment::Alignment;
pub use self::calls::ExpectedCalls;
pub(crate) use self::distance::FieldLookup;
pub(crate) use self::predicate::{PREDICATES, Predicate, is_near};
pub use self::value::{ExpectedValue, same_scalar};
pub(crate) use self::value::{MARKERS, NOTHING};
