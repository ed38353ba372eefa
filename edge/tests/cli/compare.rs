use serde_json::json;

use crate::{Scratch, columns};

/// Each model passes the first so many of ten tasks.
fn imported(models: &[(&str, usize)]) -> Scratch {
    let lines = models.iter().flat_map(|(model, passes)| {
        (0..10).map(move |task| format!("{model},t{task},{}\n", task < *passes))
    });
    let scratch = Scratch::new();
    scratch.write(
        "trips.csv",
        format!("model,task,passed\n{}", lines.collect::<String>()),
    );
    scratch.run("import trips.csv").ok();
    scratch
}

#[test]
fn ten_tasks_tell_a_wide_gap_and_say_so_of_a_narrow_one() {
    let scratch = imported(&[("small", 3), ("middle", 7), ("large", 9)]);
    let found = ["middle small", "small large"].map(|pair| {
        scratch
            .run(&format!("compare {pair} --format json"))
            .ok()
            .json()[0]
            .clone()
    });
    assert_eq!(
        columns(
            &found,
            &["tasks", "difference", "a_better", "b_better", "significant"]
        ),
        json!([[10, 0.4, 4, 0, false], [10, -0.6, 0, 6, true]])
    );
    assert!(
        found
            .iter()
            .zip([0.125, 0.03125])
            .all(|(one, p)| (one["p_value"].as_f64().unwrap() - p).abs() < 1e-12)
    );
    assert!(
        scratch
            .run("compare middle small")
            .ok()
            .out
            .contains("10 tasks cannot tell these rows apart: they differ on 4")
    );
    assert!(
        found[1]["verdict"]
            .as_str()
            .unwrap()
            .starts_with("`large, imported` is better")
    );
    assert!(
        scratch
            .run("table --by task")
            .ok()
            .out
            .starts_with("trips (imported): every model fails 1 task: t9\n")
    );
}

#[test]
fn rows_are_named_by_their_settings_and_paired_only_on_the_same_tasks() {
    let scratch = Scratch::new();
    scratch
        .run("run commuter --model oracle --temperature 0,0.6 --limit 8")
        .ok();
    scratch.run("run commuter --model lazy --limit 7").ok();
    let id = scratch.table()[2]["setup"].as_str().unwrap()[..6].to_owned();
    for name in ["oracle,temp=0.6", "oracle@0.60", &id] {
        let found = scratch
            .run(&format!("compare {name} lazy --format json"))
            .ok()
            .json();
        assert_eq!(
            columns(
                found.as_array().unwrap(),
                &["a", "tasks", "only_a", "difference"]
            ),
            json!([["oracle, scripted, temp 0.6", 7, 1, 1.0]])
        );
    }
    assert_eq!(
        columns(&scratch.table(), &["comparable"]),
        json!([[false], [false], [false]])
    );
    let text = scratch.run("table").ok().out;
    assert!(text.contains("B (7)") && text.contains("A (8)"), "{text}");

    scratch.run("compare oracle lazy").fails(2, "several rows");
    scratch.run("compare lazy lazy").fails(2, "the same row");
    scratch
        .run("compare lazi oracle@0")
        .fails(2, "no row of the table is `lazi`; did you mean `lazy`?");
    scratch
        .run("compare oracle,tmp=0 lazy")
        .fails(2, "those of `oracle` are `oracle, scripted, temp 0");
    scratch
        .run("run commuter --model oracle --temperature 1 --set lang=en")
        .ok();
    scratch
        .run("compare oracle@1 lazy")
        .fails(2, "no variant and version of a suite in common");
}

#[test]
fn a_name_from_a_file_stays_text_in_every_format() {
    let scratch = imported(&[("=1|<b>\u{1b}[2J", 3), ("other", 4)]);
    for command in ["table", "table --by task", "compare =1|<b>\u{1b}[2J other"] {
        let [text, markdown, csv] = ["text", "md", "csv"].map(|format| {
            scratch
                .run(&format!("{command} --format {format}"))
                .ok()
                .out
        });
        assert!(
            ![&text, &markdown, &csv]
                .iter()
                .any(|out| out.contains('\u{1b}')),
            "{command}"
        );
        assert!(
            markdown.contains("=1\\|\\<b\\>")
                && csv.contains("'=1|")
                && !csv.contains(",=")
                && !csv.contains(",\"="),
            "{markdown}{csv}"
        );
    }
}

#[test]
fn uneven_repeats_are_flagged_and_hide_no_task() {
    let scratch = Scratch::new();
    scratch.write(
        "s.csv",
        "model,task,episodes,passed,errored\na,t1,5,5,0\na,t2,5,0,3\na,t3,5,0,3\nb,t1,1,1,0\n",
    );
    scratch.run("import s.csv").ok();
    assert_eq!(
        columns(
            &scratch.table()[..1],
            &["k", "pass_k", "task_mean", "lopsided"]
        ),
        json!([[2, 1.0 / 3.0, 1.0 / 3.0, true]])
    );
    let text = scratch.run("table --k 5").ok().out;
    assert!(
        text.contains("100% (k=5, 1 task)") && text.contains("by task it is 33%"),
        "{text}"
    );
    assert!(
        scratch
            .run("table --by task")
            .ok()
            .out
            .contains("every model that ran them fails 2 tasks: t2, t3")
    );
}
