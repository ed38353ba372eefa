//! `errors`, the nesting suite and constrained decoding, with scripted servers that make known
//! mistakes.

use serde_json::{Value, json};

use crate::server::{Server, calling, completion};
use crate::{Scratch, columns, tiny_model};

/// A server that replays the oracle's episodes, with `spoil` applied to each call's arguments.
fn imitating(suite: &str, mut spoil: impl FnMut(&Value, &mut Value) + Send + 'static) -> Server {
    let scratch = Scratch::new();
    scratch.run(&format!("run {suite} --model oracle")).ok();
    let episodes = scratch.export();
    Server::start(move |asked| {
        let messages = asked.body["messages"].as_array().unwrap();
        let tools = &asked.body["tools"];
        let is_asked = |episode: &&Value| {
            episode["messages"][1] == messages[1]
                && episode["tools"][0]["function"]["parameters"]
                    == tools[0]["function"]["parameters"]
        };
        let call = &episodes.iter().find(is_asked).unwrap()["messages"][messages.len()]["tool_calls"]
            [0]["function"];
        let Some(name) = call["name"].as_str() else {
            return completion(json!({"content": "Done."}), "stop");
        };
        let mut arguments = serde_json::from_str(call["arguments"].as_str().unwrap()).unwrap();
        spoil(&asked.body, &mut arguments);
        completion(calling(name, &arguments.to_string()), "tool_calls")
    })
}

fn errors(scratch: &Scratch, options: &str) -> Vec<Value> {
    scratch
        .run(&format!("errors --format json{options}"))
        .ok()
        .json()
        .as_array()
        .unwrap()
        .clone()
}

fn copy_the_departure(_: &Value, arguments: &mut Value) {
    for leg in arguments
        .get_mut("tratte")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        leg["a_fermata"] = leg["da_fermata"].clone();
    }
}

#[test]
fn a_copied_departure_is_named_and_the_flat_shape_cures_it() {
    let scratch = Scratch::new();
    let server = imitating("commuter", copy_the_departure);
    scratch
        .run(&format!("run commuter --model compat:m@{}", server.url))
        .ok();
    let said = scratch.run("errors").ok().out;
    let sentence = "`salva_itinerario` `$.tratte[*].a_fermata` copies `da_fermata` in 8 of 8 \
        calls; the flat tools have no errors";
    assert!(
        said.contains(sentence) && said.contains("8 of 8 failed episodes would have passed"),
        "{said}"
    );

    let found = errors(&scratch, "");
    assert_eq!(
        columns(
            &found,
            &[
                "suite",
                "temperature",
                "tool",
                "path",
                "class",
                "depth",
                "count",
                "calls",
                "blame"
            ]
        ),
        json!([[
            "commuter",
            null,
            "salva_itinerario",
            "$.tratte[*].a_fermata",
            "copied_sibling",
            2,
            8,
            8,
            "model"
        ]])
    );
    let shown = scratch
        .run(&format!(
            "show {}",
            found[0]["episodes"][0].as_str().unwrap()
        ))
        .ok()
        .out;
    assert!(
        shown.contains("$.tratte[0].a_fermata copies `da_fermata`")
            && shown.contains("but for this"),
        "{shown}"
    );
    assert_eq!(
        columns(
            &scratch.table(),
            &["passed", "misfiled", "flat_errors", "nested_errors"]
        ),
        json!([[2, 8, 0, 8]])
    );
    assert_eq!(
        columns(
            &errors(&scratch, " --by depth")[2..],
            &["depth", "count", "calls"]
        ),
        json!([[2, 8, 8]])
    );
    assert_eq!(
        scratch.run("rescore --format json").ok().json()[0]["changed"],
        0
    );
    assert_eq!(errors(&scratch, ""), found);
    scratch
        .run("errors --suite comuter")
        .fails(2, "did you mean `commuter`");

    let flat = imitating("commuter --set shape=flat", copy_the_departure);
    scratch
        .run(&format!(
            "run commuter --set shape=flat --model compat:m@{}",
            flat.url
        ))
        .ok();
    assert_eq!(
        columns(&scratch.table()[1..], &["passed", "nested_calls"]),
        json!([[10, 0]])
    );
    scratch.run("rescore").ok();
    scratch
        .run("suite check commuter --set shape=flat --set lang=en --set tasks=30")
        .ok();
}

#[test]
fn first_attempts_are_told_from_retries() {
    let mut calls = [
        ("cerca_fermata", r#"{"nome": 752}"#),
        ("cerca_fermata", r#"{"nome": 752}"#),
        ("cerca_fermata", r#"{"nome": "Termini"}"#),
        ("cerca_fermata", r#"{"nome": "Termini"}"#),
        ("orario_corsa", r#"{"corsa": "C99999"}"#),
        ("orario_corsa", r#"{"corsa": "C99999"}"#),
        (
            "prossime_partenze",
            r#"{"fermata": "Termini", "dalle": "08:00"}"#,
        ),
    ]
    .into_iter();
    let server = Server::start(move |_| {
        calls
            .next()
            .map(|(name, arguments)| completion(calling(name, arguments), "tool_calls"))
            .unwrap()
    });
    let scratch = Scratch::new();
    scratch
        .run(&format!(
            "run commuter --limit 1 --max-turns 7 --model compat:m@{}",
            server.url
        ))
        .ok();
    assert_eq!(
        columns(
            &errors(&scratch, ""),
            &[
                "tool",
                "path",
                "class",
                "count",
                "calls",
                "first_attempts",
                "recovered"
            ]
        ),
        json!([
            ["cerca_fermata", "$.nome", "wrong_type", 2, 4, 1, 2],
            ["orario_corsa", "$.corsa", "ungrounded", 2, 2, 1, 0],
            ["cerca_fermata", "$", "repeated_call", 1, 4, 1, 0],
            ["prossime_partenze", "$.fermata", "wrong_value", 1, 1, 1, 0],
            ["salva_itinerario", "$", "no_call", 1, 0, 1, 0],
        ])
    );
    let attempts = columns(
        &errors(&scratch, " --by attempt"),
        &["attempt", "count", "calls"],
    );
    assert_eq!(attempts, json!([["first", 3, 4], ["retry", 2, 3]]));
}

fn leaves(value: &Value) -> Vec<Value> {
    match value {
        Value::Array(items) => items.iter().flat_map(leaves).collect(),
        Value::Object(entries) => entries.values().flat_map(leaves).collect(),
        _ => vec![value.clone()],
    }
}

#[test]
fn nesting_asks_for_the_same_content_in_every_shape() {
    let scratch = Scratch::new();
    for language in ["en", "it"] {
        scratch
            .run(&format!(
                "suite check nesting --set lang={language} --set tasks=350"
            ))
            .ok();
        let tasks = scratch
            .run(&format!(
                "suite tasks nesting --set lang={language} --set tasks=1050"
            ))
            .ok()
            .lines();
        for shapes in tasks.chunks(5) {
            let values = leaves(&shapes[0]["expect"][0]["arguments"]);
            assert!(
                shapes
                    .iter()
                    .all(|task| task["prompt"] == shapes[0]["prompt"]
                        && leaves(&task["expect"][0]["arguments"]) == values)
            );
            let prompt = shapes[0]["prompt"].as_str().unwrap();
            assert!(
                values
                    .iter()
                    .all(|value| prompt.contains(value.to_string().trim_matches('"'))),
                "{prompt}"
            );
        }
        for (factor, levels) in [
            ("domain", 10),
            ("items", 4),
            ("look_alike", 2),
            ("enum", 2),
            ("optional", 2),
            ("shape", 5),
        ] {
            assert_eq!(
                tasks
                    .iter()
                    .map(|task| task[factor].to_string())
                    .collect::<std::collections::HashSet<_>>()
                    .len(),
                levels
            );
        }
        assert_eq!(
            scratch
                .run(&format!("suite tasks nesting --set lang={language}"))
                .ok()
                .lines(),
            tasks[..50]
        );
    }
    assert_ne!(
        scratch.run("suite tasks nesting --set seed=1").ok().out,
        scratch.run("suite tasks nesting").ok().out
    );
    scratch.run("run nesting --limit 7 --model lazy").ok();
    assert_eq!(
        columns(&errors(&scratch, ""), &["class", "count", "out_of"]),
        json!([["no_call", 5, 5], ["no_call", 2, 2]])
    );
    scratch
        .run("suite tasks nesting --set shapes=flat,aray")
        .fails(2, "did you mean `array`");
}

#[test]
fn the_table_gives_the_paired_drop_and_what_strict_mode_cures() {
    // Unless strict, it sends the deepest shapes as strings. It always miscopies one reference.
    let server = imitating("nesting", |request, arguments| {
        if let Some(reference) = arguments.get_mut("batch_code") {
            *reference = json!("none");
        }
        if request["tools"][0]["function"]["strict"] != true
            && arguments.as_object().unwrap().len() == 1
        {
            for value in arguments.as_object_mut().unwrap().values_mut() {
                *value = json!(value.to_string());
            }
        }
    });
    let scratch = Scratch::new();
    let line = format!(
        "run nesting --model compat:m@{} --repeats 2 --max-turns 5 --decoding free,constrained",
        server.url
    );
    let said = scratch
        .run(&line)
        .ok()
        .out
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    assert!(
        said.contains("stringified 40/100 0/100 cured")
            && said.contains("wrong_value 6/100 6/100 not cured"),
        "{said}"
    );
    assert_eq!(
        server
            .take()
            .iter()
            .filter(|asked| asked.body.to_string().contains("strict"))
            .count(),
        100
    );

    let table = scratch.table();
    assert_eq!(
        columns(&table, &["decoding", "episodes", "passed", "max_turns"]),
        json!([["free", 100, 54, 1], ["constrained", 100, 94, 1]])
    );
    let drops: Vec<Value> = table[0]["groups"]
        .as_array()
        .unwrap()
        .iter()
        .map(|group| json!([group["group"], group["drop"]["mean"]]))
        .collect();
    assert_eq!(
        json!(drops),
        json!([
            ["flat", null],
            ["object", 0.0],
            ["array", 0.0],
            ["depth3", 0.9],
            ["depth4", 0.9]
        ])
    );
    // Agresti and Min's formula for 9 and 0 discordant pairs of 10; the repeats add no pairs.
    let drop = &table[0]["groups"][4]["drop"];
    let margin = 1.959_964 * (10.0 - 81.0 / 12.0_f64).sqrt() / 12.0;
    assert!(
        drop["pairs"] == 10 && (drop["low"].as_f64().unwrap() - (0.75 - margin)).abs() < 1e-6,
        "{drop}"
    );
    assert!(
        scratch.run("errors").ok().out.contains(
            "over all tools, stringified in 40 of 80 nested calls and 0 of 20 flat calls"
        )
    );
    let wrapped = errors(&scratch, "")
        .into_iter()
        .find(|kind| kind["path"] == "$.booking")
        .unwrap();
    assert_eq!(
        columns(&[wrapped], &["count", "out_of", "calls"]),
        json!([[4, 4, 10]])
    );
}

#[test]
fn probe_tells_a_habit_from_noise_and_the_template_gets_its_blame() {
    let Some(template) = crate::shared("chat/templates/gemma4-r4-2026-07-09-edge.jinja") else {
        return;
    };
    let scratch = Scratch::new();
    scratch.link(&tiny_model("gemma4-trained")).link(&template);
    let mut tools =
        edgeval_models::files::read_json(&tiny_model("gemma4-trained.json")).unwrap()["tools"]
            .clone();
    let task = |id: &str, tools: &Value, seats: u32, to: &str| {
        let arguments = json!({"legs": [{"seats": 2, "to": "pisa"}, {"seats": seats, "to": to}]});
        json!({
            "id": id,
            "messages": [{"role": "user", "content": "book it"}],
            "tools": tools,
            "expect": [{"name": "book", "arguments": arguments}],
        })
    };
    scratch.write(
        "trips.jsonl",
        format!(
            "{}\n{}",
            task("learnt", &tools, 1, "forlì"),
            task("other", &tools, 1, "bari")
        ),
    );
    tools[0]["function"]["parameters"]["properties"]["legs"]["items"]["properties"]["seats"]["minimum"] =
        json!(2);
    scratch.write(
        "bounded.jsonl",
        task("bounded", &tools, 2, "forlì").to_string(),
    );
    let template = "--template gemma4-r4-2026-07-09-edge.jinja";
    let run = |options: &str| {
        scratch
            .run(&format!(
                "run --model gemma4-trained {template} --max-tokens 80 {options}"
            ))
            .ok()
    };

    run("bounded.jsonl --temperature 0 --decoding free,constrained");
    let broken: Vec<Value> = errors(&scratch, "")
        .into_iter()
        .filter(|kind| kind["family"] == "shape")
        .collect();
    assert_eq!(
        columns(&broken, &["decoding", "class", "blame"]),
        json!([["free", "constraint", "template"]])
    );

    run("trips.jsonl --temperature 0,1.6 --top-k 20 --repeats 300");
    let probed = scratch
        .run(&format!("probe --suite trips --format json {template}"))
        .ok()
        .json();
    assert!(
        scratch
            .emulate(
                "",
                &format!("probe --suite trips --format json {template} --device cuda")
            )
            .ok()
            .json()
            == probed
    );
    let second_stop = |task: &str| -> Vec<&Value> {
        probed
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["task"] == task && it["at"] == "$.legs[1].to")
            .collect()
    };
    let habit = second_stop("other")[0];
    let noise = second_stop("learnt")[0];
    assert_eq!(
        columns(&[habit.clone(), noise.clone()], &["verdict", "greedy"]),
        json!([["structural", "forlì"], ["sampling", "forlì"]])
    );
    assert_eq!(
        habit["chances"][0],
        json!({"temperature": 0.0, "right": 0.0, "written": 1.0})
    );
    assert_eq!(
        (
            &noise["chances"][0]["right"],
            &noise["chances"][3]["temperature"]
        ),
        (&json!(1.0), &json!(1.6))
    );
    scratch.run("probe").fails(1, "see --model and --template");
}
