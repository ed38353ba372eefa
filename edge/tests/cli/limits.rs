//! Input past a limit is refused in bounded memory, and input near one is still read.

use serde_json::{Value, json};

use crate::server::{Server, calling, completion};
use crate::{Ran, Scratch, columns, tiny_model};

pub fn in_a_gigabyte(scratch: &Scratch, line: &str, input: &str) -> Ran {
    Scratch::finish(
        scratch.command(&["sh", "-c", "ulimit -d 1048576; exec \"$0\" \"$@\""], line),
        input,
    )
}

fn task(schema: &Value, arguments: Value) -> String {
    let tool = json!({"name": "f", "parameters": schema});
    let messages = json!([{"role": "user", "content": "Go."}]);
    json!({
        "id": 1,
        "messages": messages,
        "tools": [tool],
        "expect": [{"name": "f", "arguments": arguments}],
    })
    .to_string()
}

fn with_definitions(count: usize, define: impl Fn(Value) -> Value, last: Value) -> Value {
    let reference = |at: usize| json!({"$ref": format!("#/$defs/d{at}")});
    let all = (0..count)
        .map(|at| (format!("d{at}"), define(reference(at + 1))))
        .chain([(format!("d{count}"), last)]);
    json!({"properties": {"a": reference(0)}, "$defs": all.collect::<Value>()})
}

#[test]
fn a_file_that_is_too_long_or_too_deep_is_refused() {
    let scratch = Scratch::new();
    std::fs::File::create(scratch.path("huge.jsonl"))
        .unwrap()
        .set_len(20 << 30)
        .unwrap();
    scratch.write(
        "deep.jsonl",
        format!("{{\"id\": {}{}}}", "[".repeat(110), "]".repeat(110)),
    );
    scratch.write("deeper.jsonl", "[".repeat(1 << 20));
    scratch.write(
        "row.csv",
        format!("suite,task,model,passed\n\"{}", "x".repeat(2 << 20)),
    );
    for (line, message) in [
        ("run huge.jsonl --model lazy", "limit of 256 MiB"),
        ("run /dev/zero --model lazy", "limit of 256 MiB"),
        (
            "run deep.jsonl --model lazy",
            "deep.jsonl, line 1: it is nested over the limit of 100 levels",
        ),
        ("import deeper.jsonl", "recursion limit"),
        (
            "import row.csv",
            "row.csv, line 2: a row is over the limit of 1 MiB",
        ),
    ] {
        in_a_gigabyte(&scratch, line, "").fails(2, message);
    }
}

#[test]
fn references_may_form_a_cycle_but_not_multiply() {
    let scratch = Scratch::new();
    let run = |schema: Value, arguments| {
        scratch.write("own.jsonl", task(&schema, arguments));
        in_a_gigabyte(&scratch, "run own.jsonl --model oracle", "")
    };
    let twice = |next: Value| json!({"properties": {"x": next, "y": next}});
    let long_list = json!({"enum": (0..50_000).collect::<Vec<_>>()});
    run(with_definitions(30, twice, json!({})), json!({})).fails(2, "10000 parts");
    run(with_definitions(10, twice, long_list), json!({})).fails(2, "16 MiB");
    run(
        with_definitions(5000, |next| json!({"not": next}), json!({})),
        json!({}),
    )
    .fails(2, "1000 references");
    for last in [
        json!({"$ref": "#/$defs/d0"}),
        json!({"anyOf": [{"$ref": "#/$defs/d0"}, {"type": "integer"}]}),
    ] {
        assert!(
            run(with_definitions(2, |next| next, last), json!({"a": 1}))
                .ok()
                .out
                .contains("1/1")
        );
    }
    let lists = with_definitions(
        6,
        |next| json!({"type": "array", "minItems": 100, "items": next}),
        json!({}),
    );
    // A valid call would have 100^6 items, so the oracle writes a shorter one, which fails.
    run(lists, json!({"a": {"$any": true}})).ok();
    assert_eq!(
        columns(&scratch.table(), &["passed", "errored", "flat_errors"]),
        json!([[0, 0, 1]])
    );
}

#[test]
fn a_template_cannot_take_endless_time_or_memory() {
    let scratch = Scratch::new();
    scratch.link(&tiny_model("qwen3.gguf"));
    let doubling = |start: &str, double: &str, end: &str| {
        format!(
            "{{% set n = namespace(v={start}) %}}{{% for _ in range(60) %}}{{% set n.v = \
             {double} %}}{{% endfor %}}{end}"
        )
    };
    for (template, message) in [
        (doubling("'x'", "n.v ~ n.v", ""), "fuel"),
        (doubling("1", "[n.v, n.v]", "{{ n.v }}"), "limit"),
        (
            doubling("1", "{'a': n.v, 'b': n.v}", "{{ n.v | tojson }}"),
            "limit",
        ),
        (
            "{% set x = 'x' * 9999999 %}{% for _ in range(9999) %}{{ x }}{% endfor %}".into(),
            "fuel",
        ),
        (
            "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}".into(),
            "recursion",
        ),
    ] {
        scratch.write("t.jinja", template);
        let request = r#"{"messages": [{"role": "user", "content": "Hi"}]}"#;
        in_a_gigabyte(
            &scratch,
            "model render qwen3.gguf --template t.jinja --call-format qwen3",
            request,
        )
        .fails(2, message);
    }
}

#[test]
fn a_gguf_header_cannot_ask_for_endless_memory() {
    let scratch = Scratch::new();
    let header = |tensors: u64, keys: u64, rest: &[&[u8]]| {
        [
            &b"GGUF\x03\0\0\0"[..],
            &tensors.to_le_bytes(),
            &keys.to_le_bytes(),
            &rest.concat(),
        ]
        .concat()
    };
    let key = |name: &str, kind: u32| {
        [
            &(name.len() as u64).to_le_bytes(),
            name.as_bytes(),
            &kind.to_le_bytes(),
        ]
        .concat()
    };
    let list_of = |kind: u32, count: u64| [&kind.to_le_bytes()[..], &count.to_le_bytes()].concat();
    for (bytes, message) in [
        (header(1 << 20, 0, &[]), "the limit on each is 65536"),
        (
            header(0, 1, &[&key("a", 9), &list_of(0, 60 << 20)]),
            "5000000 values",
        ),
        (
            header(0, 1, &[&key("a", 9), &list_of(9, 1).repeat(99)]),
            "8 nested lists",
        ),
        (
            header(0, 1, &[&key("a", 8), &u64::MAX.to_le_bytes()]),
            "64 MiB",
        ),
        (
            header(0, 1, &[&key("general.alignment", 4), &[0; 4]]),
            "power of two",
        ),
    ] {
        scratch.write("m.gguf", bytes);
        std::fs::File::options()
            .write(true)
            .open(scratch.path("m.gguf"))
            .unwrap()
            .set_len(4 << 30)
            .unwrap();
        in_a_gigabyte(&scratch, "model logits m.gguf --tokens 1", "").fails(2, message);
    }
}

#[test]
fn a_model_in_a_loop_is_scored_and_can_be_read_back() {
    let deep = format!("[{{\"a\": {}{}}}]", "[".repeat(124), "]".repeat(124));
    let mut arguments = [
        json!({"tratte": deep}),
        json!({"tratte": vec![json!({}); 20_000]}),
    ]
    .into_iter()
    .cycle();
    let server = Server::start(move |_| {
        completion(
            calling("salva_itinerario", &arguments.next().unwrap().to_string()),
            "tool_calls",
        )
    });
    let scratch = Scratch::new();
    scratch
        .run(&format!(
            "run commuter --model compat:m@{} --limit 1 --max-turns 2",
            server.url
        ))
        .ok();
    let episodes = scratch.export();
    assert_eq!(
        columns(&episodes, &["passed", "ending"]),
        json!([[false, "out_of_turns"]])
    );
    assert_eq!(episodes[0]["findings"][0]["class"], "stringified");
}

#[test]
fn commands_that_go_through_every_episode_hold_only_a_few() {
    const EPISODES: usize = 20_000;
    let scratch = Scratch::new();
    let rows = (0..EPISODES).map(|at| format!("m,t{},{},{}\n", at % 100, at / 100, at % 2));
    let rows: String = rows.collect();
    scratch.write("s.csv", format!("model,task,run,passed\n{rows}"));
    scratch.run("import s.csv").ok();
    let capped = |line: &str| {
        let in_64_mib = ["sh", "-c", "ulimit -d 65536; exec \"$0\" \"$@\""];
        Scratch::finish(scratch.command(&in_64_mib, line), "").ok()
    };
    assert_eq!(capped("show").out.lines().count(), EPISODES + 2);
    let listed = capped("show --format json").json();
    assert_eq!(listed.as_array().unwrap().len(), EPISODES);
    assert_eq!(capped("export").out.lines().count(), EPISODES);
    assert_eq!(
        capped("rescore --format json").json()[0]["skipped"],
        EPISODES
    );
    capped("merge edgeval.db --db all.db");
    let table = capped("table --format json --db all.db").json();
    assert_eq!(table[0]["episodes"], EPISODES);
}
