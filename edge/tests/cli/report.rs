//! `edgeval report` as Markdown, and its findings. `../peers/test_report.py` tests the page.

use serde_json::json;

use crate::{Scratch, lines};

fn markdown(scratch: &Scratch) -> String {
    scratch.run("report --out r.MD").ok();
    std::fs::read_to_string(scratch.path("r.MD")).unwrap()
}

/// Imported rows of a model, a temperature, how many tasks it ran and how many of those it passed.
fn with_rows(rows: &[(&str, u8, usize, usize)]) -> Scratch {
    let episodes = rows.iter().flat_map(|&(model, temperature, ran, passed)| {
        (0..ran).map(move |task| {
            json!({"suite": "s", "model": model, "temperature": temperature, "task": task, "passed": task < passed})
        })
    });
    let scratch = Scratch::new();
    scratch.write("rows.jsonl", lines(episodes));
    scratch.run("import rows.jsonl").ok();
    scratch
}

#[test]
fn the_findings_claim_only_what_the_paired_test_supports() {
    let rows = [
        ("a", 0, 20, 18),
        ("a", 1, 20, 10),
        ("b", 0, 20, 16),
        ("few", 0, 2, 2),
    ];
    let report = markdown(&with_rows(&rows));
    for finding in [
        "a, imported, temp 0 has the highest score, 90% (95% interval 70-97%). That leaves out 1 row",
        "The next model is b, imported, temp 0, with 80%; on 20 tasks, the gap may be chance.",
        "goes from 90% to 50% at temperature 1; on 20 tasks, the gap is more than chance.",
    ] {
        assert!(report.contains(finding), "{finding}\n{report}");
    }
}

#[test]
fn a_script_is_never_the_best_model() {
    let scratch = Scratch::new();
    scratch.run("run nesting --model oracle --limit 5").ok();
    let report = markdown(&scratch);
    assert!(report.contains("No model has a score here"), "{report}");
    assert!(report.starts_with("# edgeval report\n") && !report.contains("highest"));
}

#[test]
fn a_name_stays_text_in_markdown_and_another_extension_gets_a_warning() {
    let scratch = with_rows(&[("<b>[x](y)", 0, 3, 1)]);
    let report = markdown(&scratch);
    assert!(report.contains(r"\<b\>\[x\](y)") && !report.contains("<b>"));
    scratch
        .run("report --out r.pdf")
        .ok()
        .says("r.pdf holds HTML");
    assert!(!scratch.run("report").ok().err.contains("warning"));
}
