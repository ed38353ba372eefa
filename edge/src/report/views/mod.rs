//! A module for what each command prints.

mod breakdowns;
pub mod comparison;
mod conclusions;
pub mod contents;
pub mod curve;
pub mod doctor;
pub mod dry_run;
pub mod errors;
pub mod gate;
pub mod html;
pub mod ingested;
pub mod junit;
mod latency;
pub mod lint;
pub mod lists;
pub mod markdown;
mod marks;
mod metrics;
pub mod probe;
pub mod replay;
mod rewrites;
pub mod show;
pub mod suite_check;
pub mod suites;
pub mod table;
pub mod tasks;
pub mod tune;
