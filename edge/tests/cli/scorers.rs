//! A folder's scorer: its own columns, and what editing it does.

use serde_json::json;

use crate::answers::asking;
use crate::server::{Server, calling, completion, echo, saying};
use crate::{Scratch, columns, lines, root};

const SCORER: &str = "[scorer]\ncommand = ['python3', 'scorer.py']\n";

/// A scorer that writes this Python dictionary, in which `text` is the last message.
fn write_scorer(scratch: &Scratch, verdict: &str) {
    let start = "import json, os, sys\ntext = json.load(sys.stdin)['messages'][-1]['content']";
    scratch.write(
        "s/scorer.py",
        format!("{start}\nprint(json.dumps({verdict}))"),
    );
}

fn without_server() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("s/suite.toml", SCORER);
    let tasks = ["a", "bb", "cccccc"].map(|said| asking(said, said, json!({})));
    scratch.write("s/tasks.jsonl", lines(tasks));
    scratch
}

#[test]
fn its_numbers_and_labels_become_columns() {
    let scratch = without_server();
    write_scorer(
        &scratch,
        "{'passed': True, 'score': len(text), 'long': len(text) > 1, \
         'marks': {'kind': 'odd' if len(text) % 2 else '=even'}, 'list': [1]}",
    );
    let text = scratch
        .run(&format!("run s --model {}", echo().compat()))
        .ok()
        .out;
    assert!(text.contains("=even (2), odd (1)  2/3 67%  3"), "{text}");
    assert_eq!(
        columns(
            &scratch.table(),
            &[
                "score",
                "mark_score",
                "mark_long_count",
                "mark_kind",
                "mark_list"
            ]
        ),
        json!([[1.0, 3.0, 2, {"=even": 2, "odd": 1}, null]])
    );
    let csv = scratch.run("table --format csv").ok().out;
    assert!(csv.lines().next().unwrap().contains(",mark_score,"));
}

#[test]
fn editing_only_the_scorer_runs_no_model() {
    let scratch = without_server();
    let model = echo();
    let run = format!("run s --model {}", model.compat());
    write_scorer(&scratch, "{'passed': 1 / (len(text) - 1) > 0}");
    scratch.run(&run).fails(1, "1 episode errored");
    assert_eq!(model.take().len(), 3);

    write_scorer(&scratch, "{'passed': len(text) < 3}");
    let plan = scratch
        .run(&format!("{run} --dry-run --format json"))
        .ok()
        .json();
    assert_eq!(plan[0]["to_run"], 0);
    scratch
        .run(&run)
        .ok()
        .says("scored 3 stored episodes again");
    let fields = ["passed", "episodes", "input_tokens"];
    assert_eq!(columns(&scratch.table(), &fields), json!([[2, 3, 300]]));

    write_scorer(&scratch, "{'passed': len(text) > 2 and slip}");
    scratch.run(&run).fails(1, "no model was run");
    assert_eq!(columns(&scratch.table(), &fields), json!([[2, 3, 300]]));

    write_scorer(&scratch, "{'passed': False}");
    assert_eq!(
        scratch.run("rescore s --format json").ok().json()[0]["changed"],
        2
    );
    assert!(model.take().is_empty());

    // The store is now just what a first run with this scorer gives.
    scratch.run(&format!("{run} --db clean.db")).ok();
    let clean = scratch.run("export --db clean.db").ok().lines();
    let fields = ["episode", "variant", "passed", "messages", "ending"];
    assert_eq!(
        columns(&scratch.export(), &fields),
        columns(&clean, &fields)
    );
}

#[test]
fn a_server_is_given_the_stored_calls_again_where_its_state_is_needed() {
    // It notes each call in the state, and answers with the time if told to.
    let server = std::fs::read_to_string(root().join("edge/tests/fixtures/mcp_server.py")).unwrap();
    let server = server.replace(
        "        return {**newer, **RESULTS",
        "        open(os.environ['EDGEVAL_STATE'] + '/called', 'w')\n        \
         RESULTS['clock'] = {'content': [text(str(__import__('time').time_ns()))]}\n        \
         return {**newer, **RESULTS",
    );
    let was_called = "os.path.exists(os.environ['EDGEVAL_STATE'] + '/called')";
    for (mode, option, requests, passed) in [
        ("ok", "", 0, 1),
        ("clock", "", 2, 1),
        ("clock", "needs_state = false", 0, 0),
    ] {
        let model = Server::start(|asked| match asked.last_message()["role"].as_str() {
            Some("user") => completion(calling("weather", "{}"), "tool_calls"),
            _ => saying("Sunny."),
        });
        let scratch = Scratch::new();
        let manifest =
            format!("[server]\ncommand = ['python3', 'server.py', '{mode}']\n{SCORER}{option}");
        scratch.write("s/suite.toml", manifest);
        scratch.write("s/server.py", &server);
        scratch.write("s/tasks.jsonl", asking(1, "Rain?", json!({})).to_string());
        let run = format!("run s --model {} --format json", model.compat());
        write_scorer(&scratch, "{'passed': False}");
        scratch.run(&run).ok();
        model.take();
        write_scorer(&scratch, &format!("{{'passed': {was_called}}}"));
        assert_eq!(
            scratch.run(&run).ok().json()[0]["passed"],
            passed,
            "{mode} {option}"
        );
        assert_eq!(model.take().len(), requests, "{mode} {option}");

        scratch.write("s/server.py", format!("{server}\n# edited"));
        scratch.run(&run).ok().says("1 episode to run");
    }
}

#[test]
fn the_example_without_a_server_runs() {
    let scratch = Scratch::new();
    scratch.link(&root().join("examples/brevity"));
    let model = Server::start(|_| saying("The Moon pulls."));
    scratch
        .run(&format!("run brevity --model {}", model.compat()))
        .ok();
    assert_eq!(
        columns(&scratch.table(), &["passed", "mark_words"]),
        json!([[1, 3.0]])
    );
}

#[test]
fn a_file_that_the_server_may_read_is_not_the_scorers_own() {
    let server = std::fs::read_to_string(root().join("edge/tests/fixtures/mcp_server.py")).unwrap();
    let scratch = Scratch::new();
    scratch.write(
        "s/suite.toml",
        "server.command = ['python3', 'server.py', 'ok']\n\
         scorer.command = ['python3', '-B', '-m', 'scorer', 'db.json']",
    );
    scratch.write(
        "s/server.py",
        format!("# A word from the scorer.\nopen('db.json')\n{server}"),
    );
    scratch.write("s/tasks.jsonl", asking(1, "Rain?", json!({})).to_string());
    for (passed, data, to_run) in [("True", "1", 1), ("False", "1", 0), ("False", "2", 1)] {
        write_scorer(&scratch, &format!("{{'passed': {passed}}}"));
        scratch.write("s/db.json", data);
        scratch
            .run("run s --model lazy")
            .ok()
            .says(&format!("lazy: {to_run} episode"));
    }
}
