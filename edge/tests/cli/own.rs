//! A user's own suites.

use std::path::Path;

use serde_json::{Value, json};

use crate::server::{Server, calling, completion};
use crate::{Scratch, columns, skip};

fn task(id: &str, arguments: Value) -> Value {
    let text = json!({"type": "string"});
    let number = json!({"type": "number"});
    let parameters = json!({
        "type": "object",
        "properties": {"city": text, "days": number, "unit": text},
        "required": ["city"],
    });
    json!({
        "id": id,
        "messages": [{"role": "user", "content": "Che tempo farà a Forlì?"}],
        "tools": [{"type": "function", "function": {"name": "weather", "parameters": parameters}}],
        "expect": [{"name": "weather", "arguments": arguments}],
    })
}

#[test]
fn a_file_of_tasks_allows_alternatives_and_optional_values() {
    let scratch = Scratch::new();
    let want =
        json!({"city": {"$any_of": ["Forlì", "Forli"]}, "days": 2, "unit": {"$optional": "C"}});
    scratch.write("mine.jsonl", task("a", want).to_string());
    let cases = [
        (json!([{"city": "Forli", "days": 2.0}]), ""),
        (json!([r#"{"unit": "C", "city": "Forlì", "days": 2}"#]), ""),
        (
            json!([{"city": "Forlì", "days": 2, "unit": "F"}]),
            "wrong_value",
        ),
        (json!([{"city": "Forlì"}]), "missing"),
        (json!([{"city": "Forlì", "days": 2}, "{"]), "truncated"),
        (json!([]), "no_call"),
    ];
    for (calls, class) in cases {
        let calls: Value = calls
            .as_array()
            .unwrap()
            .iter()
            .map(|it| json!({"name": "weather", "arguments": it}))
            .collect();
        let verdict = scratch
            .feed(
                "suite score mine.jsonl",
                &json!({"id": "a", "calls": calls}).to_string(),
            )
            .ok()
            .json();
        let found = verdict["findings"][0]["class"].as_str().unwrap_or_default();
        assert_eq!(
            (&verdict["passed"], found),
            (&json!(class.is_empty()), class),
            "{calls}"
        );
    }
    scratch
        .feed("suite score mine.jsonl", r#"{"id": "b", "calls": []}"#)
        .fails(2, "line 1: there is no task `b`");
    scratch
        .run("suite score commuter")
        .fails(2, "several turns");

    scratch.run("suite check mine.jsonl").ok();
    scratch
        .run("run mine.jsonl --model oracle --model lazy")
        .ok();
    assert_eq!(
        columns(&scratch.table(), &["suite", "model", "passed"]),
        json!([["mine", "lazy", 0], ["mine", "oracle", 1]])
    );
    std::fs::remove_file(scratch.path("mine.jsonl")).unwrap();
    assert_eq!(
        scratch.run("rescore --format json").ok().json(),
        json!([{"rescored": 2, "changed": 0, "skipped": 0}])
    );
}

#[test]
fn an_edited_task_replaces_its_older_self_and_the_rest_are_not_run_again() {
    let scratch = Scratch::new();
    for (city, missing) in [("Pisa", 2), ("Bari", 1), ("Pisa", 0)] {
        scratch.write(
            "mine.jsonl",
            format!(
                "{}\n{}",
                task("a", json!({"city": "Roma"})),
                task("b", json!({"city": city}))
            ),
        );
        scratch
            .run("run mine.jsonl --model oracle")
            .ok()
            .says(&format!(": {missing} episode"));
        assert_eq!(scratch.table()[0]["episodes"], 2);
    }
    assert_eq!(
        scratch
            .export()
            .iter()
            .filter(|episode| episode["superseded"] == true)
            .count(),
        1
    );
    assert!(scratch.run("table").ok().out.contains("were edited"));
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let scratch = Scratch::new();
    let [a, b] = ["a", "b"].map(|id| task(id, json!({"city": "Forlì"})));
    let clean = format!("{a}\n{b}\n");
    scratch.write("mine.jsonl", &clean);
    scratch.run("run mine.jsonl --model oracle").ok();
    let ways: [Vec<u8>; 5] = [
        format!("\u{feff}{a}\r\n\r\n\u{feff}{b}\r\n\u{1a}").into(),
        format!("{:#}", json!([a, b])).into(),
        format!("{a:#}\n{b:#}").into(),
        format!("\u{feff}{clean}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect(),
        clean.chars().map(|character| character as u8).collect(),
    ];
    for bytes in ways {
        scratch.write("mine.jsonl", bytes);
        scratch
            .run("run mine.jsonl --model oracle")
            .ok()
            .says("0 episodes to run, 2 already stored");
    }
}

#[test]
fn a_task_that_nobody_could_pass_is_refused_with_its_line() {
    let scratch = Scratch::new();
    let good = task("a", json!({"city": "Roma"}));
    let cases = [
        ("/id", json!("first"), "an earlier task has the id `first`"),
        ("/expect", json!(null), "`expect` is missing"),
        (
            "/expect/0/name",
            json!("wether"),
            "there is no tool `wether`; did you mean `weather`",
        ),
        (
            "/expect/0/arguments/city",
            json!(7),
            "the expected call breaks the schema of `weather`: $.city",
        ),
        (
            "/expect/0/arguments/city",
            json!({"$anyof": []}),
            "there is no `$anyof`; did you mean `$any_of`",
        ),
        (
            "/expect/0/arguments",
            json!({"city": {"$like": "a"}, "days": {"$any_of": [1, "two"]}}),
            "the expected call breaks the schema of `weather`: $.days",
        ),
        (
            "/expect/0/arguments",
            json!({"city": "a", "units": {"$optional": "C"}}),
            "the expected call breaks the schema of `weather`: $.units",
        ),
        (
            "/messages/0/role",
            json!("human"),
            "messages[0]: the role `human`",
        ),
        (
            "/tools/0/function/parameters/type",
            json!("record"),
            "the schema of `weather` is not valid",
        ),
        (
            "/tools/0/function/parameters/properties/city",
            json!({"$ref": "#/nowhere"}),
            "the schema of `weather` is not valid",
        ),
    ];
    for (pointer, value, message) in cases {
        let mut bad = good.clone();
        *bad.pointer_mut(pointer).unwrap() = value;
        scratch.write(
            "mine.jsonl",
            format!("{}\n\n{bad}", task("first", json!({"city": "Roma"}))),
        );
        scratch
            .run("run mine.jsonl --model oracle")
            .fails(2, &format!("mine.jsonl, line 3: {message}"));
    }
    for (text, message) in [
        (format!("{good}\n{{\"id\": "), "line 2: this is not JSON"),
        (String::new(), "has 0 tasks"),
        ("[".repeat(9999), "not JSON"),
    ] {
        scratch.write("mine.jsonl", text);
        scratch
            .run("run mine.jsonl --model oracle")
            .fails(2, message);
    }
    scratch
        .run("run none.jsonl --model oracle")
        .fails(2, "no file or folder");
}

/// A copy of the example, in which `edit` has changed each file.
fn shop(edit: impl Fn(&str, String) -> String) -> Option<Scratch> {
    let has_sdk = std::process::Command::new("python3")
        .args(["-c", "from mcp.server import MCPServer"])
        .output();
    if !has_sdk.is_ok_and(|output| output.status.success()) {
        skip("python3 lacks the MCP SDK: pip install mcp");
        return None;
    }
    let scratch = Scratch::new();
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/orders");
    for name in ["suite.toml", "tasks.jsonl", "server.py", "scorer.py"] {
        scratch.write(
            &format!("orders/{name}"),
            edit(name, std::fs::read_to_string(example.join(name)).unwrap()),
        );
    }
    Some(scratch)
}

/// Orders three notebooks, after guessing at an id and looking it up.
fn customer() -> Server {
    let order = |id: &str| {
        json!({
            "lines": [{"product_id": id, "quantity": 3}],
            "address": {"street": "via roma, 1", "city": "Pisa"},
        })
    };
    Server::start(
        move |asked| match asked.body["messages"].as_array().unwrap().len() {
            2 => completion(
                calling("place_order", &order("P1").to_string()),
                "tool_calls",
            ),
            4 => completion(
                calling("find_product", r#"{"name": "notebooks"}"#),
                "tool_calls",
            ),
            6 => completion(
                calling("place_order", &order("P104").to_string()),
                "tool_calls",
            ),
            _ => completion(json!({"content": "Done."}), "stop"),
        },
    )
}

#[test]
fn the_example_runs_on_the_official_sdk_with_or_without_its_scorer() {
    for scored in [true, false] {
        let unscored = |name: &str, text: String| {
            if name == "suite.toml" && !scored {
                text.split("[scorer]").next().unwrap().into()
            } else {
                text
            }
        };
        let Some(scratch) = shop(unscored) else {
            return;
        };
        scratch
            .run(&format!(
                "run orders --model compat:m@{} --limit 2 --repeats 2",
                customer().url
            ))
            .ok();
        let episodes = scratch.export();
        // A server that outlived its episode would have two orders in its book.
        assert_eq!(
            columns(&episodes, &["task", "passed"]),
            json!([
                ["one-line", true],
                ["one-line", true],
                ["two-lines", false],
                ["two-lines", false]
            ])
        );
        assert_eq!(
            episodes[0]["reason"]
                .as_str()
                .unwrap()
                .contains("came to [12] euros"),
            scored
        );
        assert_eq!(
            episodes[0]["messages"][5]["content"],
            "P104: notebook, 4 euros"
        );
        let findings = columns(
            episodes[0]["findings"].as_array().unwrap(),
            &["call", "class", "at"],
        );
        assert_eq!(
            findings,
            json!([[0, "ungrounded", "$.lines[0].product_id"]])
        );
        if scored {
            scratch.write("orders/helper.py", "# changed");
            scratch
                .run("run orders --model lazy --limit 1 --db other.db")
                .ok();
            assert_ne!(
                scratch.run("table --db other.db --format json").ok().json()[0]["variant"],
                scratch.table()[0]["variant"]
            );
            scratch.run("suite check orders").ok();
        }
        std::fs::remove_dir_all(scratch.path("orders")).unwrap();
        assert_eq!(
            scratch.run("rescore --format json").ok().json(),
            json!([{"rescored": 4, "changed": 0, "skipped": 0}])
        );
    }
}

#[test]
fn a_tool_or_scorer_that_hangs_or_dies_is_an_outage() {
    let body = r#""""Places an order.""""#;
    let cases = [
        (
            "server.py",
            body,
            "import time; time.sleep(600)",
            "did not answer `place_order` within 2s",
        ),
        (
            "server.py",
            body,
            "os.write(2, b'out of ink'); os._exit(3)",
            "out of ink",
        ),
        (
            "scorer.py",
            "episode = json.load(sys.stdin)",
            "raise SystemExit('no verdict today')",
            "no verdict today",
        ),
        (
            "scorer.py",
            "episode = json.load(sys.stdin)",
            "print('yes'); raise SystemExit",
            "did not write",
        ),
        (
            "scorer.py",
            "episode = json.load(sys.stdin)",
            "import time; time.sleep(600)",
            "did not end within 2s",
        ),
    ];
    for (file, old, new, cause) in cases {
        let edit = |name: &str, text: String| match name {
            "suite.toml" if new.contains("sleep") && file == "server.py" => {
                text.replace("timeout = 30", "timeout = 2")
            }
            "suite.toml" if new.contains("sleep") => text + "timeout = 2",
            _ if name == file => text.replace(old, new),
            _ => text,
        };
        let Some(scratch) = shop(edit) else { return };
        scratch
            .run("run orders --model oracle --limit 1")
            .fails(1, cause);
        assert_eq!(
            columns(&scratch.table(), &["errored", "score"]),
            json!([[1, null]])
        );
    }
}

#[test]
fn an_interrupted_run_leaves_no_server_or_folder_behind() {
    let hang = "Path('pid').write_text(str(os.getpid())); import time; time.sleep(600)";
    let Some(scratch) = shop(|_, text| text.replace(r#""""Places an order.""""#, hang)) else {
        return;
    };
    let temporary = tempfile::tempdir().unwrap();
    let mut run = scratch
        .command(&[], "run orders --model oracle --limit 1")
        .env("TMPDIR", temporary.path())
        .spawn()
        .unwrap();
    let left = || temporary.path().read_dir().unwrap().count();
    let wait_for = |holds: &dyn Fn() -> bool| {
        assert!(
            (0..1200)
                .inspect(|_| std::thread::sleep(std::time::Duration::from_millis(50)))
                .any(|_| holds())
        );
    };
    let pid = || std::fs::read_to_string(scratch.path("orders/pid")).unwrap_or_default();
    wait_for(&|| !pid().is_empty());
    assert_eq!(left(), 1);
    assert!(
        std::process::Command::new("sh")
            .args(["-c", &format!("kill {}", run.id())])
            .status()
            .unwrap()
            .success()
    );
    assert_eq!((run.wait().unwrap().code(), left()), (Some(143), 0));
    // A process that has ended has no command line, even before it is reaped.
    wait_for(&|| {
        std::fs::read(format!("/proc/{}/cmdline", pid()))
            .unwrap_or_default()
            .is_empty()
    });
}

#[test]
fn a_wrong_manifest_or_a_server_that_will_not_start_names_the_cause() {
    let scratch = Scratch::new();
    let cases = [
        ("[server]\ncomand = []", 2, "unknown field `comand`"),
        ("[server]\ncommand = []", 2, "needs a program"),
        ("[server]\ncommand = ['./absent']", 1, "cannot be started"),
        (
            "[server]\ncommand = ['sh', '-c', 'echo no database >&2']",
            1,
            "it said: no database",
        ),
    ];
    for (manifest, code, message) in cases {
        scratch.write("desk/suite.toml", manifest);
        scratch.run("run desk --model oracle").fails(code, message);
    }
}

#[test]
fn short_italian_text_in_windows_1252_is_the_same_task() {
    let scratch = Scratch::new();
    let line = task("a", json!({"city": "Forlì"})).to_string();
    scratch.write("mine.jsonl", &line);
    scratch.run("run mine.jsonl --model oracle").ok();
    scratch.write("mine.jsonl", encoding_rs::WINDOWS_1252.encode(&line).0);
    scratch
        .run("run mine.jsonl --model oracle")
        .ok()
        .says("0 episodes to run, 1 already stored");
}
