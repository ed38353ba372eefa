//! Everything that runs a model or a scorer: sweeps and their episodes, and what is done with them
//! later.

mod admission;
pub(crate) mod carry_over;
pub(crate) mod check;
pub(crate) mod curve;
mod dialogue;
pub(crate) mod doctor;
pub(crate) mod episode;
pub(crate) mod judge;
mod latency;
pub(crate) mod models;
pub(crate) mod probe;
pub(crate) mod probe_store;
pub(crate) mod registry;
mod replay;
pub(crate) mod replay_store;
mod reread;
pub(crate) mod rescore;
pub(crate) mod reword;
pub(crate) mod rewriting;
pub(crate) mod score_calls;
pub(crate) mod scripted;
pub(crate) mod study_rows;
pub(crate) mod subjects;
pub(crate) mod sweep;
pub(crate) mod tool_source;
pub(crate) mod tune;
mod verdict;

/// One thread, on which episodes take turns, so that a local model can batch all that are waiting.
pub(crate) fn runtime() -> anyhow::Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?)
}
