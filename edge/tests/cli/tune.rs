//! `edgeval tune`, on scripted servers whose weaknesses are known.

use serde_json::{Value, json};

use crate::server::{Asked, Server, calling, completion, refusal};
use crate::{Scratch, lines};

fn schema() -> Value {
    let address = json!({"type": "object", "title": "Address", "properties": {"city": {"type": "string"}}, "required": ["city"]});
    json!({"type": "object", "properties": {"address": address, "note": {"type": "string"}}, "required": ["address"]})
}

/// Each request is the name of a city. The tool is in Anthropic's form.
fn with_tasks(count: usize) -> Scratch {
    let task = |at| {
        let city = format!("town {at}");
        json!({
            "id": at,
            "messages": [{"role": "user", "content": city}],
            "tools": [{"name": "ship", "description": "Ships.", "input_schema": schema()}],
            "expect": [{"name": "ship", "arguments": {"address": {"city": city}}}],
        })
    };
    let scratch = Scratch::new();
    scratch.write("tasks.jsonl", lines((0..count).map(task)));
    scratch
}

fn city(asked: &Asked) -> &str {
    asked.body["messages"][0]["content"].as_str().unwrap()
}

fn is_flat(asked: &Asked) -> bool {
    asked.body["tools"][0]["function"]["parameters"]["properties"]["address"].is_null()
}

/// The right call, or one whose city is in the wrong place.
fn answer(asked: &Asked, is_right: bool) -> Vec<u8> {
    let arguments = match is_flat(asked) {
        _ if !is_right => json!({"city": city(asked)}),
        true => json!({"address_city": city(asked)}),
        false => json!({"address": {"city": city(asked)}}),
    };
    completion(calling("ship", &arguments.to_string()), "stop")
}

fn weak_at_nesting(asked: &Asked) -> Vec<u8> {
    answer(
        asked,
        is_flat(asked) || city(asked).ends_with(['0', '1', '2']),
    )
}

fn command(server: &Server, flags: &str) -> String {
    let line = format!(
        "tune tasks.jsonl --model {} --out out --format json {flags}",
        server.compat()
    );
    line.trim().into()
}

fn written(scratch: &Scratch, name: &str) -> Value {
    std::fs::read_to_string(scratch.path(name))
        .unwrap()
        .parse()
        .unwrap()
}

#[test]
fn it_finds_the_cure_confirms_it_on_other_tasks_and_resumes() {
    let scratch = with_tasks(80);
    let server = Server::start(weak_at_nesting);
    let result = scratch.run(&command(&server, "")).ok().json();
    assert_eq!(
        [&result["recommended"], &result["decoding"]],
        ["flat", "free"]
    );
    assert_eq!(written(&scratch, "out/tune.json"), result);

    // The held-out tasks are those that only two candidates have run.
    let asked = server.take();
    let times = |at: usize| {
        asked
            .iter()
            .filter(|it| city(it) == format!("town {at}"))
            .count()
    };
    let held_out = Vec::from_iter((0..80).filter(|at| times(*at) == 2));
    let mended = held_out.iter().filter(|at| *at % 10 > 2).count();
    assert_eq!(result["held_out"]["tasks"], 40);
    assert_eq!(held_out.len(), 40);
    assert_eq!(result["held_out"]["difference"], mended as f64 / 40.0);
    let exact = 2.0 * 0.5f64.powi(mended as i32);
    assert!((result["held_out"]["p_value"].as_f64().unwrap() / exact - 1.0).abs() < 1e-6);
    assert_eq!(result["errors_gone"][0]["as_is"], mended);
    assert_eq!(result["errors_come"], json!([]));
    let mut candidates = result["candidates"].as_array().unwrap().iter();
    let clean = candidates.find(|it| it["schema"] == "clean").unwrap();
    assert_eq!(
        [&clean["dropped"], &clean["tasks"]],
        [&json!(true), &json!(10)]
    );

    let tool = &written(&scratch, "out/tools.json")[0];
    assert_eq!(tool["input_schema"]["required"], json!(["address_city"]));
    assert_eq!(scratch.run(&command(&server, "")).ok().json(), result);
    assert!(server.take().is_empty());
    let text = scratch.run(&command(&server, "").replace("format json", "format text"));
    assert!(
        text.ok()
            .out
            .starts_with("Use flat: its gain is confirmed.")
    );
}

#[test]
fn without_a_confirmed_gain_it_recommends_as_is() {
    let scratch = with_tasks(8);
    let server = Server::start(weak_at_nesting);
    let result = scratch.run(&command(&server, "")).ok().json();
    assert_eq!(
        [&result["recommended"], &result["choice"]["schema"]],
        ["as-is", "flat"]
    );
    assert!(result["held_out"]["difference"].as_f64() > Some(0.0));
    assert!(result["tasks_needed"].as_u64() > Some(8));
    assert_eq!(
        written(&scratch, "out/tools.json")[0]["input_schema"],
        schema()
    );
}

#[test]
fn constrained_decoding_is_recommended_where_it_helps_and_left_out_where_refused() {
    let is_strict = |asked: &Asked| asked.body["tools"][0]["function"]["strict"] == true;
    let scratch = with_tasks(40);
    let helped = Server::start(move |asked| answer(asked, is_strict(asked)));
    let result = scratch.run(&command(&helped, "--schema flat")).ok().json();
    assert_eq!(
        [&result["recommended"], &result["decoding"]],
        ["as-is", "constrained"]
    );

    let refusing = Server::start(move |asked| match is_strict(asked) {
        true => refusal(400, "this schema is not supported"),
        false => weak_at_nesting(asked),
    });
    let ran = scratch.run(&command(&refusing, "--schema flat")).ok();
    assert_eq!(ran.says("cannot be run").json()["recommended"], "flat");
}

#[test]
fn it_stops_at_its_budget_with_no_verdict_and_goes_on_later() {
    let scratch = with_tasks(40);
    let prices = "date = '2027-01-15'\n[models.'compat:m']\ninput = 100\noutput = 0";
    scratch.write("prices.toml", prices);
    let server = Server::start(weak_at_nesting);
    let capped = command(&server, "--prices prices.toml --max-cost 0.345");
    let result = scratch
        .run(&capped)
        .ok()
        .says("--max-cost was reached")
        .json();
    assert_eq!(server.take().len(), 35);
    assert_eq!(
        [&result["finished"], &result["recommended"]],
        [&json!(false), &json!("as-is")]
    );
    assert!(!scratch.path("out/tools.json").exists());

    let resumed = scratch.run(&command(&server, "")).ok().json();
    let rest = server.take().len();
    let fresh = scratch.run(&command(&server, "--db other.db")).ok().json();
    assert_eq!(resumed, fresh);
    assert_eq!(server.take().len(), 35 + rest);
}

#[test]
fn the_users_own_file_is_rewritten_in_its_form_and_never_replaced() {
    let scratch = with_tasks(40);
    let hints = json!({"readOnlyHint": false});
    let tools = json!({"tools": [{"name": "ship", "description": "Ships.", "inputSchema": schema(), "annotations": hints}]});
    scratch.write("tools.json", tools.to_string());
    let server = Server::start(weak_at_nesting);
    let line = command(&server, "--tools tools.json --schema flat");
    scratch
        .run(&line.replace("--out out", "--out ."))
        .fails(2, "would replace tools.json");
    assert!(server.take().is_empty());
    scratch.run(&line).ok();
    let tool = &written(&scratch, "out/tools.json")["tools"][0];
    assert_eq!(tool["annotations"], hints);
    assert_eq!(tool["inputSchema"]["required"], json!(["address_city"]));

    let code = "from map_back import map_back; print(map_back('ship', {'address_city': 'Pisa'}))";
    let mut python = std::process::Command::new("python3");
    let ran = python
        .args(["-c", code])
        .current_dir(scratch.path("out"))
        .output();
    assert_eq!(ran.unwrap().stdout, b"{'address': {'city': 'Pisa'}}\n");
}

#[test]
fn a_suite_that_cannot_be_split_is_refused() {
    let scratch = with_tasks(1);
    scratch
        .run("tune tasks.jsonl --model oracle")
        .fails(2, "two independent tasks");
    scratch
        .run("tune tasks.jsonl --model oracle --held-out 1")
        .fails(2, "between 0 and 1");
}

#[test]
fn a_passing_outage_does_not_rule_constrained_decoding_out() {
    let scratch = with_tasks(40);
    let mut outages = 0..12;
    let server = Server::start(move |asked| {
        let is_strict = asked.body["tools"][0]["function"]["strict"] == true;
        match is_strict && outages.next().is_some() {
            true => refusal(503, "busy"),
            false => answer(asked, is_strict),
        }
    });
    let line = command(&server, "--schema flat --retries 0");
    assert_eq!(
        scratch.run(&line).fails(1, "busy").json()["finished"],
        false
    );
    scratch.run(&line);
    assert_eq!(scratch.run(&line).ok().json()["decoding"], "constrained");
}

#[test]
fn a_null_that_a_rewrite_cannot_express_is_no_gain() {
    let task = |at: usize| {
        let arguments = if at < 30 {
            json!({"due": null})
        } else {
            json!({})
        };
        let expect = json!([{"name": "f", "arguments": arguments}]);
        crate::task_with(
            &at.to_string(),
            json!({"due": {"type": ["string", "null"]}}),
            expect,
        )
    };
    let scratch = Scratch::new();
    scratch.write("tasks.jsonl", lines((0..40).map(task)));
    let server = Server::start(|_| completion(calling("f", "{}"), "stop"));
    let ran = scratch
        .run(&command(&server, "--schema clean --decoding free"))
        .ok();
    assert_eq!(
        ran.says("30 such tasks").json()["held_out"]["difference"],
        0.0
    );
}

#[test]
fn a_clear_loss_asks_for_no_more_tasks() {
    let server = Server::start(|asked| answer(asked, !is_flat(asked)));
    let result = with_tasks(40)
        .run(&command(&server, "--schema flat --decoding free"))
        .ok()
        .json();
    assert_eq!(result["held_out"]["difference"], -1.0);
    assert_eq!(result["tasks_needed"], Value::Null);
}

#[test]
fn what_is_written_stays_valid_for_its_provider() {
    let scratch = with_tasks(40);
    let server = Server::start(weak_at_nesting);
    let line = command(
        &server,
        "--tools tools.json --schema clean+flat --decoding free",
    );
    let rewritten = |tools: Value| {
        scratch.write("tools.json", tools.to_string());
        scratch.run(&line).ok();
        written(&scratch, "out/tools.json")
    };
    let strict = json!([{"type": "function", "function": {"name": "ship", "strict": true, "parameters": schema()}}]);
    assert_eq!(rewritten(strict)[0]["function"]["strict"], false);

    let mut counted = schema();
    counted["properties"]["count"] = json!({"type": "INTEGER", "enum": ["1", "2"]});
    let gemini =
        rewritten(json!({"functionDeclarations": [{"name": "ship", "parameters": counted}]}));
    let properties = &gemini["functionDeclarations"][0]["parametersJsonSchema"]["properties"];
    assert_eq!(properties["count"]["enum"], json!([1, 2]));

    scratch.write("tools.json", r#"{"name": "other"}"#);
    scratch
        .run(&line)
        .fails(2, "none of --tools is in the suite");
}

#[test]
fn the_verdict_is_kept_for_the_report_and_goes_wherever_its_rows_go() {
    let scratch = with_tasks(40);
    let server = Server::start(weak_at_nesting);
    let report = |db: &str| {
        scratch.run(&format!("report --out r.md --db {db}")).ok();
        std::fs::read_to_string(scratch.path("r.md")).unwrap()
    };
    let sweep = format!(
        "run tasks.jsonl --model {} --schema as-is,flat",
        server.compat()
    );
    scratch.run(&sweep).ok();
    let verdict = "Use flat: its gain is confirmed.";
    let untuned = report("edgeval.db");
    assert!(untuned.contains("### Rewrites of") && !untuned.contains(verdict));
    // 28 of the 40 towns do not end in 0, 1 or 2.
    assert!(untuned.contains("| 70 (52 to 82), 40 tasks"), "{untuned}");

    scratch.run(&command(&server, "")).ok();
    scratch.run("merge edgeval.db --db laptop.db").ok();
    for db in ["edgeval.db", "laptop.db"] {
        assert_eq!(report(db).matches(verdict).count(), 2);
    }
    scratch.run("remove schema=as-is --yes").ok();
    scratch.run(&sweep).ok();
    assert!(!report("edgeval.db").contains(verdict));
}
