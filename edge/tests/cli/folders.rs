//! Folder suites: what an MCP server says, how it is named, and what counts as an edit.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::server::{Server, calling, completion};
use crate::{Scratch, columns, lines, root};

/// The file of a scorer that always gives this verdict.
type Source = fn(bool) -> String;

const KEY: &str = "sk-dummy/0123456789";

/// A suite called `s` with this manifest, a task that calls a tool, and one that does not.
pub fn folder(manifest: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.link(&root().join("edge/tests/fixtures/mcp_server.py"));
    scratch.write("s/suite.toml", manifest);
    let task = |(id, expect): (&str, Value)| json!({"id": id, "messages": [{"role": "user", "content": id}], "expect": expect});
    let tasks = [("call", json!([{"name": "weather"}])), ("idle", json!([]))];
    scratch.write("s/tasks.jsonl", lines(tasks.map(task)));
    scratch
}

fn server(mode: &str) -> String {
    format!("[server]\ncommand = ['python3', '../mcp_server.py', '{mode}']\n")
}

/// What the oracle is told of its call.
fn result(scratch: &Scratch) -> Value {
    scratch.run("run s --model oracle").ok();
    let messages = scratch.export()[0]["messages"].take();
    let mut results = messages.as_array().unwrap().iter();
    results.find(|it| it["role"] == "tool").unwrap()["content"].clone()
}

#[test]
fn all_that_a_server_says_reaches_the_model_once() {
    let cases = [
        ("resource", "sunny, 21 C"),
        ("link", "[resource: file:///w.txt, w.txt]"),
        ("both", "Found 1\n{\"id\":42}"),
        ("repeated", "{\n  \"id\": 42\n}"),
        ("wrapped", "a\nb"),
        ("surrogate", "cut \u{fffd}"),
        ("nan", "{\"t\":null}"),
        ("newest", "sunny"),
    ];
    for (mode, shown) in cases {
        assert_eq!(result(&folder(&server(mode))), shown, "{mode}");
    }
    let scratch = folder(&format!("system = 'Be brief.'\n{}", server("instructed")));
    result(&scratch);
    assert_eq!(
        scratch.export()[0]["messages"][0]["content"],
        "Be brief.\n\nAsk for cities by name."
    );
}

#[test]
fn an_entry_is_taken_as_people_copy_it() {
    let entry = "type = 'stdio'\ncommand = 'python3'\nargs = ['../mcp_server.py', 'env']\n\
        env = { OWN = '${CITY}, ${UNSET:-Italy}' }";
    let copied = json!({
        "command": "python3",
        "args": ["../mcp_server.py", "${MODE:-env}"],
        "env": {"OWN": "${env:CITY}, Italy"},
        "cwd": null,
        "trust": true,
    });
    let manifests = [
        format!("[server]\n{entry}"),
        format!("[mcpServers.weather]\n{entry}"),
        "[server]\nconfig = 'mcp.json'\nname = 'weather'".into(),
    ];
    for manifest in manifests {
        let scratch = folder(&manifest)
            .with("CITY", "Pisa")
            .with("COMPAT_API_KEY", "")
            .with("HF_TOKEN", "");
        let config = json!({"mcpServers": {"weather": copied, "other": {"odd": true}}});
        scratch.write("s/mcp.json", config.to_string());
        assert_eq!(result(&scratch), r#"["", "", "Pisa, Italy"]"#);
    }
    let wrong = [
        (format!("[server]\n{entry}"), "the variable CITY is not set"),
        (
            "[server]\nurl = 'http://127.0.0.1:9/sse'\ntype = 'sse'".into(),
            "`sse` transport",
        ),
        (
            "[mcpServers.a]\n[mcpServers.b]".into(),
            "the choices are: a, b",
        ),
        ("name = 's'".into(), "there is no `server`"),
    ];
    for (manifest, message) in wrong {
        folder(&manifest).run("suite check s").fails(2, message);
    }
}

#[test]
fn a_program_may_see_a_key_but_no_model_and_no_store_does() {
    let with_keys = |manifest: &str| {
        folder(manifest)
            .with("COMPAT_API_KEY", KEY)
            .with("HF_TOKEN", "hf_0123456789")
            .with("OWN", "x")
    };
    assert_eq!(
        result(&with_keys(&server("env"))),
        r#"["[key]", "[key]", "x"]"#
    );
    let own = format!(
        "{}env = {{ COMPAT_API_KEY = 'sk-written-here' }}",
        server("env")
    );
    assert_eq!(result(&with_keys(&own)), r#"["[key]", "[key]", "x"]"#);
    let clean = format!("clean_env = true\n{}", server("env"));
    assert_eq!(result(&with_keys(&clean)), "[null, null, null]");

    let scorers = [
        ("raise RuntimeError('429 for ?key=' + key)", 1),
        // The end that is quoted starts inside the key.
        ("sys.exit(key + '.' * 590)", 1),
        (
            "print(json.dumps({'passed': True, 'reason': urllib.parse.quote(key, safe='')}))",
            0,
        ),
    ];
    for (scorer, code) in scorers {
        let scratch = with_keys(&(server("ok") + "[scorer]\ncommand = ['python3', 'score.py']"));
        let start = "import json, os, sys, urllib.parse\nkey = os.environ['COMPAT_API_KEY']";
        scratch.write("s/score.py", format!("{start}\n{scorer}"));
        let ran = scratch.run("run s --model oracle");
        let store = std::fs::read(scratch.path("edgeval.db")).unwrap();
        let seen = String::from_utf8_lossy(&store) + ran.err.as_str();
        assert_eq!(ran.code, Some(code));
        assert!(
            seen.contains("[key]") && !seen.contains("3456789"),
            "{scorer}"
        );
    }
}

#[test]
fn an_edit_to_a_scorer_counts_wherever_it_is_and_whatever_it_is() {
    let verdict = |passed| format!("print('{{\"passed\": {passed}}}')");
    let binary = |passed| format!("#!/bin/sh\necho '{{\"passed\": {passed}}}'; exit\n\0");
    let cases: [(_, _, Source); 5] = [
        (
            "'sh', '-c', 'python3 ${0#*=}', '--rules=rules.txt'",
            "rules.txt",
            verdict,
        ),
        ("'python3', 'bin/score.py'", "bin/score.py", verdict),
        (
            "'python3', '-B', '-m', 'lib.score'",
            "lib/score.py",
            verdict,
        ),
        ("'./score'", "score", binary),
        ("'../bin/score'", "../bin/score", binary),
    ];
    for (command, file, content) in cases {
        let scratch = folder(&format!("{}[scorer]\ncommand = [{command}]", server("ok")));
        for passed in [true, false] {
            let file = format!("s/{file}");
            scratch.write(&file, content(passed));
            std::fs::set_permissions(scratch.path(&file), PermissionsExt::from_mode(0o755))
                .unwrap();
            let table = scratch
                .run("run s --model oracle --format json")
                .ok()
                .json();
            assert_eq!(table[0]["passed"], 2 * u8::from(passed), "{command}");
        }
    }
}

#[test]
fn the_order_in_which_a_server_lists_its_tools_is_no_edit() {
    let scratch = folder(&server("ok")).with("TOOLS", "weather,alpha,beta");
    scratch.run("run s --model oracle").ok();
    let scratch = scratch.with("TOOLS", "beta,weather,alpha");
    scratch.run("run s --model lazy").ok();
    scratch
        .run("run s --model oracle")
        .ok()
        .says("0 episodes to run");
    let rows = columns(&scratch.table(), &["model", "passed", "comparable"]);
    assert_eq!(rows, json!([["lazy", 1, true], ["oracle", 2, true]]));
    let scratch = scratch.with("TOOLS", "weather,alpha");
    scratch
        .run("run s --model oracle")
        .ok()
        .says("2 episodes to run");
}

#[test]
fn a_scorer_cannot_pass_an_episode_whose_reply_was_not_finished() {
    let scorer = "[scorer]\ncommand = ['echo', '{\"passed\": true}']";
    for (finish, passed) in [("stop", 1), ("length", 0), ("content_filter", 0)] {
        let model = Server::start(move |asked| match asked.body["messages"][1] {
            Value::Null => completion(calling("weather", "{}"), "tool_calls"),
            _ => completion(json!({"content": "It is"}), finish),
        });
        let scratch = folder(&(server("ok") + scorer));
        let task = json!({"id": 1, "messages": [{"role": "user", "content": "Rain?"}]});
        scratch.write("s/tasks.jsonl", task.to_string());
        scratch
            .run(&format!("run s --model {}", model.compat()))
            .ok();
        assert_eq!(scratch.table()[0]["passed"], passed, "{finish}");
    }
}
