//! A GTFS feed's files with a form feed between each two, or else a snapshot.
#![no_main]

use edgeval_fuzz::{assess, open, write};

const FILES: [&str; 7] = [
    "routes",
    "stops",
    "trips",
    "stop_times",
    "frequencies",
    "calendar",
    "calendar_dates",
];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut parts = bytes.split(|byte| *byte == 0x0c);
    let [file, ..] =
        FILES.map(|name| write(&format!("{name}.txt"), parts.next().unwrap_or_default()));
    let source = match bytes.starts_with(b"{") {
        true => vec![format!("gtfs={}", file.display())],
        false => {
            let snapshot = write("day.json", b"");
            std::fs::remove_file(&snapshot).unwrap();
            vec![
                format!("gtfs={}", file.with_file_name("").display()),
                format!("snapshot={}", snapshot.display()),
            ]
        }
    };
    if let Some(suite) = open("commuter", &[source, vec!["tasks=1".into()]].concat()) {
        let task = &suite.tasks()[0];
        assess(&*suite, task, suite.oracle(task, &task.messages));
    }
});
