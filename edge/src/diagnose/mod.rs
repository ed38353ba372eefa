//! Names each mistake in an episode's calls: its field, its class and its cause.
//!
//! `calls` pairs each call with the expected one that it was meant as. `arguments` then walks it
//! beside its schema and its expected value, and `misfiled` asks what one slip cost. Like a score,
//! a diagnosis is a pure function of the task and the transcript. It never changes the score.

mod arguments;
mod blame;
mod calls;
mod episode;
mod grounding;
mod layers;
pub(crate) mod lint;
mod misfiled;
mod regroup;
mod schema_only;
mod siblings;
mod spread;
#[cfg(test)]
mod tests;
mod unsatisfiable;
mod violations;

pub(crate) use self::calls::intentions;
pub use self::episode::findings;
pub use self::unsatisfiable::conflict;

#[deprecated = "kept for older programs"]
#[doc(hidden)]
pub use crate::compat::diagnose::*;
