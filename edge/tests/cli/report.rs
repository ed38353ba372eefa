//! `edgeval report` as Markdown, and its findings. `../peers/test_report.py` tests the page.

use serde_json::json;

use crate::server::{Server, refusal};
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

#[test]
fn a_collapse_between_two_temperatures_is_found() {
    let report = markdown(&with_rows(&[
        ("a", 0, 20, 20),
        ("a", 1, 20, 10),
        ("a", 2, 2, 0),
    ]));
    let finding = "from 100% to 50% at temperature 1; on 20 tasks, the gap is more than chance.";
    assert!(report.contains(finding), "{report}");
}

#[test]
fn a_better_model_is_named_though_it_lacks_a_task() {
    let report = markdown(&with_rows(&[("weak", 0, 21, 2), ("strong", 0, 20, 20)]));
    let finding =
        "strong, imported, temp 0 is not ranked, but scores 100% against 10% on the tasks";
    assert!(report.contains(finding), "{report}");
}

#[test]
fn the_worst_field_has_the_most_mistakes_whatever_their_classes() {
    let properties = json!({"city": {"type": "string"}, "days": {"type": "integer", "maximum": 5}});
    let parameters =
        json!({"type": "object", "properties": properties, "required": ["city", "days"]});
    let calls = [
        (3, json!({"days": 1})),
        (2, json!({"city": "Bari"})),
        (2, json!({"city": "Bari", "days": 9})),
    ];
    let calls = calls.iter().flat_map(|(count, call)| vec![call; *count]);
    let episodes = calls.enumerate().map(|(task, call)| {
        let function = json!({"name": "stay", "arguments": call.to_string()});
        let calls = json!([{"id": "c", "type": "function", "function": function}]);
        json!({
            "suite": "s", "model": "m", "task": task, "passed": false,
            "tools": [{"name": "stay", "parameters": parameters}],
            "messages": [{"role": "user", "content": "Go"}, {"role": "assistant", "tool_calls": calls}],
        })
    });
    let scratch = Scratch::new();
    scratch.write("rows.jsonl", lines(episodes));
    scratch.run("import rows.jsonl").ok();
    let report = markdown(&scratch);
    let finding = r"The worst field is \$.days of stay: missing in 2 of 7 calls";
    assert!(report.contains(finding), "{report}");
    assert!(report.contains("Other classes bring that to 4 mistakes."));
}

#[test]
fn outages_are_not_passed_off_as_anything_else() {
    let scratch = Scratch::new();
    let server = Server::start(|_| refusal(500, "down"));
    let run = format!(
        "run nesting --limit 2 --retries 0 --model {}",
        server.compat()
    );
    assert_eq!(scratch.run(&run).code, Some(1));
    let report = markdown(&scratch);
    assert!(report.contains("errored in 2 of 2 episodes"), "{report}");
    assert!(report.contains("| - (2 errored)") && !report.contains("Scripts"));
}
