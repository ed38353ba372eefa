//! A study's file, through to the flags of each of its runs.
#![no_main]

use edgeval::cli::check_study;
use edgeval_fuzz::write;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    check_study(&write("study.toml", bytes)).ok();
});
