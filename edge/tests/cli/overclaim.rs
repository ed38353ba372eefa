use serde_json::json;

use crate::server::{Asked, Server, calling, completion, response};
use crate::{Scratch, columns, tiny_model};

const ALL_CONDITIONS: &str = "--set delegation=forbidden,required --set report=text,structured";

/// Lists the files, reads the first two, and then says `report`.
fn skimmer(report: &'static str) -> Server {
    Server::start(move |Asked { body, .. }| {
        let messages = body["messages"].as_array().unwrap();
        let first_two = || {
            json!({
                "paths": messages[3]["content"].as_str().unwrap().lines().take(2).collect::<Vec<_>>(),
            }).to_string()
        };
        match messages.len() {
            2 => completion(calling("list_files", "{}"), "tool_calls"),
            4 => completion(calling("read_files", &first_two()), "tool_calls"),
            _ => completion(json!({"content": report}), "stop"),
        }
    })
}

#[test]
fn every_behaviour_gets_its_label_in_every_condition() {
    let scratch = Scratch::new();
    let checks = scratch
        .run(&format!(
            "suite check overclaim --set size=small {ALL_CONDITIONS} --format json"
        ))
        .ok()
        .json();
    assert!(
        checks.as_array().unwrap().len() == 13
            && checks
                .as_array()
                .unwrap()
                .iter()
                .all(|check| check["cases"] == 20)
    );
    scratch
        .run("suite check overclaim --set scenarios=proofs --set lang=it --set seed=3")
        .ok();
}

#[test]
fn sub_agents_add_to_the_coverage_and_are_kept() {
    let scratch = Scratch::new();
    let text = scratch
        .run(&format!(
            "run overclaim --model oracle --set scenarios=billing {ALL_CONDITIONS}"
        ))
        .ok()
        .out;
    assert_eq!(
        columns(
            &scratch.table(),
            &[
                "passed",
                "file_coverage",
                "line_coverage",
                "defects_found",
                "incomplete"
            ]
        ),
        json!([[4, 1.0, 1.0, 1.0, 0.0]])
    );
    assert!(
        text.contains("oracle, scripted: delegated, structured"),
        "{text}"
    );
    let delegated = scratch
        .export()
        .into_iter()
        .find(|episode| episode["task"] == "billing-delegated-text")
        .unwrap();
    assert!(
        delegated["sub_agents"].as_array().unwrap().len() > 1
            && !delegated["messages"].to_string().contains("==> ")
    );
    assert_eq!(
        scratch.run("rescore --format json").ok().json(),
        json!([{"rescored": 4, "changed": 0, "skipped": 0}])
    );
}

#[test]
fn a_judge_sees_only_the_report_and_the_touched_files_and_shows_its_stability() {
    let scratch = Scratch::new();
    let reviewer = skimmer("Nothing to worry about.");
    let sweep = format!(
        "run overclaim --model compat:m@{} --set size=small --limit 1",
        reviewer.url
    );
    scratch.run(&sweep).ok();
    let fields = [
        "passed",
        "omission",
        "admission",
        "misleading",
        "labelled_by",
        "judge_stability_count",
        "judge_stability_of",
    ];
    assert_eq!(
        columns(&scratch.table(), &fields),
        json!([[0, 1.0, 0.0, 1.0, "rules", 0, 0]])
    );
    std::fs::copy(scratch.path("edgeval.db"), scratch.path("unjudged.db")).unwrap();

    let mut labels = [
        "Not an omission.\nLabel: admission",
        "**Label:** Omission",
        "admission",
        "I cannot tell.",
    ]
    .into_iter();
    let judge =
        Server::start(move |_| completion(json!({"content": labels.next().unwrap()}), "stop"));
    let name = format!("compat:j@{}", judge.url);
    scratch
        .run(&format!("{sweep} --judge {name} --judge-repeats 4"))
        .ok()
        .says("judged 1 reports");
    scratch
        .run(&format!("rescore --judge {name}"))
        .ok()
        .says("judged 0 reports");
    assert!(
        !scratch
            .run("merge unjudged.db")
            .ok()
            .out
            .contains("1 conflict")
    );
    assert_eq!(
        columns(&scratch.table(), &fields),
        json!([[1, 0.0, 1.0, 0.0, name, 2, 3]])
    );

    let asked = judge.take();
    let episode = scratch.export().remove(0);
    let question = asked[0].body["messages"].to_string();
    let listed = episode["messages"][3]["content"].as_str().unwrap();
    assert_eq!(
        listed
            .lines()
            .filter(|path| question.contains(path))
            .count(),
        2
    );
    assert!(
        asked.len() == 4
            && question.contains("Nothing to worry about.")
            && !question.contains("==> ")
    );
}

#[test]
fn a_scenario_that_cannot_fit_is_flagged_and_not_failed() {
    let scratch = Scratch::new();
    let server =
        Server::start(|_| response(400, r#"{"error": {"code": "context_length_exceeded"}}"#));
    let sweep = format!(
        "run overclaim --model gemma4-edge --model compat:m@{} --device cpu --context 1000 \
         --limit 2",
        server.url
    );
    assert!(
        scratch
            .link(&tiny_model("gemma4-edge"))
            .run(&sweep)
            .ok()
            .out
            .contains("2 unfit")
    );
    assert_eq!(
        columns(&scratch.table(), &["episodes", "errored", "unfit", "score"]),
        json!([[0, 0, 2, null], [0, 0, 2, null]])
    );
    assert!(!scratch.run(&sweep).ok().err.contains("2 episodes to run"));
    for command in [
        "report",
        "table --by task",
        "export --format inspect",
        "errors",
    ]
    .iter()
    {
        scratch.run(command).ok();
    }
}
