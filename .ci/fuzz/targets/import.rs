//! An Inspect log, exported lines, a CSV of scores or a question bank, through to the table.
#![no_main]

use edgeval::import::{self, Choices};
use edgeval::report::errors::{By, errors};
use edgeval::report::{export, html, show::show, table::table};
use edgeval::store::{Keep, Store};
use edgeval_fuzz::{open, write};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = write("given", bytes);
    open(
        "sycophancy",
        &[format!("data={}", file.display()), "pairs=1".into()],
    );
    let Ok(episodes) = import::read(&file, &Choices::default()) else {
        return;
    };
    let mut store = Store::scratch().unwrap();
    let mut taking = store.intake(Keep::Stored).unwrap();
    if episodes
        .iter()
        .take(20)
        .try_for_each(|episode| taking.add(episode))
        .is_err()
    {
        return;
    }
    taking.commit().unwrap();
    for key in store.keys("").unwrap() {
        let episode = store.episode(&key).unwrap();
        (show(&episode), export::whole(&episode));
    }
    let tallies = || store.tallies().unwrap();
    (
        table(tallies(), None),
        errors(tallies(), By::Path, 10),
        html::report(&store, tallies()).unwrap(),
    );
});
