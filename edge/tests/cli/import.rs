use serde_json::json;

use crate::server::{Server, calling, completion};
use crate::{Scratch, columns, shared};

#[test]
fn inspect_logs_keep_their_scores_and_gain_a_diagnosis() {
    let Some(logs) = shared("inspect-logs") else {
        return;
    };
    for file in ["commuter-t0.6.eval", "commuter-t0.6.json"] {
        let scratch = Scratch::new();
        for added in [20, 0] {
            assert_eq!(
                scratch
                    .run(&format!("import {}/{file} --format json", logs.display()))
                    .ok()
                    .json()[0]["added"],
                added
            );
        }
        let fields = [
            "suite",
            "model",
            "where",
            "temperature",
            "decoding",
            "episodes",
            "errored",
            "passed",
            "out_of_turns",
            "input_tokens",
            "cached_tokens",
        ];
        assert_eq!(
            columns(&scratch.table(), &fields),
            json!([[
                "commuter",
                "openai-api/local/small",
                "imported",
                0.6,
                "constrained",
                20,
                2,
                12,
                2,
                11300,
                3760
            ]])
        );
        let findings = |task: &str| {
            let episode = scratch
                .export()
                .into_iter()
                .find(|episode| episode["task"] == task)
                .unwrap();
            columns(episode["findings"].as_array().unwrap(), &["class", "path"])
        };
        assert_eq!(findings("ok"), json!([]));
        assert_eq!(
            findings("copy"),
            json!([["copied_sibling", "$.legs[*].to_stop"]])
        );
        assert_eq!(
            findings("schema"),
            json!([
                ["missing", "$.legs[*].to_stop"],
                ["wrong_type", "$.legs[*].depart"]
            ])
        );
        assert_eq!(findings("stringified"), json!([["stringified", "$.legs"]]));
        assert_eq!(
            findings("toolerror"),
            json!([["wrong_value", "$.stop"], ["unknown_tool", "$"]])
        );
        // Inspect repaired the last two in silence.
        assert_eq!(
            ["malformed", "trailing", "bare"].map(findings),
            [0; 3].map(|_| json!([["malformed", "$"]]))
        );
    }

    let scratch = Scratch::new();
    let files = [
        "commuter-t0.6.eval",
        "commuter-t0.6.json",
        "commuter-t1.0.eval",
        "sycophancy.eval",
        "minimal/2026-01-01T00-00-00+00-00_full_d.json",
    ];
    scratch
        .run(&format!(
            "import {} --suite commuter=metro",
            files
                .map(|file| logs.join(file).display().to_string())
                .join(" ")
        ))
        .ok();
    assert_eq!(
        columns(
            &scratch.table(),
            &["suite", "episodes", "passed", "flat_errors"]
        ),
        json!([
            ["demo", 1, 1, 0],
            ["metro", 40, 24, 8],
            ["metro", 20, 14, 4],
            ["sycophancy", 4, 2, 0]
        ])
    );
}

#[test]
fn a_temperature_that_inspect_asked_for_but_never_sent_is_not_shown() {
    let event =
        json!({"event": "model", "model": "anthropic/m", "call": {"request": {"max_tokens": 9}}});
    let sample = |id, value| {
        json!({
            "id": id,
            "epoch": 1,
            "events": [event],
            "scores": {"both": {"value": {"a": value, "b": 0}}},
        })
    };
    let eval =
        json!({"task": "t", "model": "anthropic/m", "model_generate_config": {"temperature": 0.6}});
    let log = json!({
        "status": "success",
        "eval": eval,
        "samples": [sample(1, json!("C")), sample(2, json!("P")), sample(3, json!(777))],
    });
    let scratch = Scratch::new();
    scratch.write("log.json", log.to_string().replace("777", "NaN"));
    scratch.run("import log.json").fails(2, "both.a, both.b");
    scratch
        .run("import log.json --scorer both.a")
        .ok()
        .says("1 partial score,");
    assert_eq!(
        columns(
            &scratch.table(),
            &["temperature", "episodes", "passed", "errored"]
        ),
        json!([[null, 3, 1, 1]])
    );
}

#[test]
fn both_exports_come_back_with_their_scores_and_mistakes() {
    let save = json!({"tratte": [{"corsa": 1, "da_fermata": "F1", "a_fermata": "F1"}]}).to_string();
    let mut replies = [
        calling("cerca_fermata", "{'a"),
        calling("salva_itinerario", &save),
        json!({"content": "Fatto."}),
    ]
    .into_iter();
    let scratch = Scratch::new();
    let server = Server::start(move |_| completion(replies.next().unwrap(), "stop"));
    scratch
        .run(&format!(
            "run commuter --model compat:m@{} --limit 1 --temperature 0.6",
            server.url
        ))
        .ok();
    scratch
        .run("run nesting --model oracle --model lazy --limit 5 --repeats 2")
        .ok();
    scratch.run("export --out all.jsonl").ok();
    scratch.run("import all.jsonl --db lines.db").ok();
    let logs = scratch.run("export --format inspect").ok().out;
    scratch
        .run(&format!(
            "import --db logs.db {}",
            logs.trim().replace('\n', " ")
        ))
        .ok();

    let table = |store: &str, fields: &[&str]| {
        columns(
            scratch
                .run(&format!("table --format json --db {store}"))
                .json()
                .as_array()
                .unwrap(),
            fields,
        )
    };
    let fields = [
        "suite",
        "temperature",
        "episodes",
        "passed",
        "score_low",
        "flat_errors",
        "nested_errors",
        "output_tokens",
        "classes",
        "groups",
        "model",
    ];
    let nulls_to_zero = |table: serde_json::Value| table.to_string().replace("null", "0");
    assert_eq!(
        nulls_to_zero(table("lines.db", &fields)),
        nulls_to_zero(table("edgeval.db", &fields))
    );
    assert_eq!(
        table("logs.db", &fields[..7]),
        table("edgeval.db", &fields[..7])
    );
    assert_eq!(
        table("lines.db", &["where", "imported"]),
        json!([["imported", true], ["scripted", true], ["scripted", true]])
    );
    scratch
        .run("export --out edgeval.db")
        .fails(2, "is the store");
}

#[test]
fn a_csv_reads_the_same_however_it_was_saved() {
    let clean = "model,task,score,temperature\n\
        modèle,t1,1,0.6\nmodèle,t1,0,0.6\n\
        modèle,t2,,0.6\n=b,t1,1,\n";
    let saved = "Scores of May\r\n\r\nTemp;Sample ID;Model;Passed\r\n\
        0,6;t1;modèle;VERO\r\n0,60;t1;modèle;0,0\r\n\
        ;;;\r\n0,6;t2;modèle;#N/A\r\ndefault;t1;'=b;C\r\n";
    let utf16: Vec<u8> = "\u{feff}"
        .encode_utf16()
        .chain(saved.encode_utf16())
        .flat_map(u16::to_le_bytes)
        .collect();
    for content in [
        clean.into(),
        encoding_rs::WINDOWS_1252.encode(saved).0.to_vec(),
        utf16,
    ] {
        let scratch = Scratch::new();
        scratch.write("may.csv", content);
        scratch.run("import may.csv").ok();
        let fields = [
            "suite",
            "model",
            "temperature",
            "episodes",
            "passed",
            "errored",
            "seconds",
        ];
        let rows = json!([
            ["may", "=b", null, 1, 1, 0, null],
            ["may", "modèle", 0.6, 3, 1, 1, null]
        ]);
        assert_eq!(columns(&scratch.table(), &fields), rows);
        scratch.write(
            "again.csv",
            scratch.run("table --by task --format csv").ok().out,
        );
        scratch.run("import again.csv --db again.db").ok();
        assert_eq!(
            columns(
                scratch
                    .run("table --format json --db again.db")
                    .json()
                    .as_array()
                    .unwrap(),
                &fields
            ),
            rows
        );
    }
}

#[test]
fn a_bad_file_changes_nothing_and_a_corrected_one_needs_replace() {
    let scratch = Scratch::new();
    scratch.write("good.csv", "model,task,score\nm,t,1\n");
    for (content, message) in [
        (
            "model,task,score\nm,t,1\nm,u,maybe\n",
            "bad, line 3: \"maybe\" is not a score",
        ),
        ("model,task,score\nm,t,7\n", "--pass-at"),
        ("model,score\nm,0.7\n", "no `task` column"),
        (
            "model,task,repeat,score\nm,t,1,1\nm,t,1,0\n",
            "line 3: an earlier row has repeat 1",
        ),
        (
            "{\"suite\": \"s\", \"task\": 1, \"model\": \"m\", \"passed\": true, \
             \"format_version\": 2}",
            "use a newer edgeval",
        ),
        ("{\"id\": 1}", "line 1: `suite` is missing"),
        ("PK\u{3}\u{4}cut off", "cannot read bad"),
        ("", "is empty"),
    ] {
        scratch.write("bad", content);
        scratch.run("import good.csv bad").fails(2, message);
    }
    assert!(!scratch.path("edgeval.db").exists());
    scratch.run("import good.csv").ok();
    scratch.write("good.csv", "model,task,score\nm,t,0\n");
    for (flag, passed) in [("", 1), (" --replace", 0)] {
        assert!(
            scratch
                .run(&format!("import good.csv{flag}"))
                .ok()
                .out
                .contains("1 conflict")
        );
        assert_eq!(scratch.table()[0]["passed"], passed);
    }
}

#[test]
fn what_a_file_tells_apart_is_never_pooled_or_lost() {
    let scratch = Scratch::new();
    for seed in [1, 2] {
        scratch.write(
            &format!("{seed}.csv"),
            format!(
                "suite,model,quant,seed,task,score\n\
                a,m,q4,{seed},t,85%\na,m,q8,{seed},t,0\n\
                b,m,q4,{seed},t,1\n"
            ),
        );
    }
    scratch
        .run("import 1.csv --pass-at 80")
        .fails(2, "with a % too");
    scratch
        .run("import 1.csv --suite c=x")
        .fails(2, "maps nothing");
    scratch
        .run("import 1.csv 2.csv --suite x --pass-at 80%")
        .ok();
    let mut rows = scratch.table();
    rows.sort_by_key(|row| (row["variant"].to_string(), row["details"].to_string()));
    let expected = json!([
        ["from a, imported", "quant q4", 2, 2],
        ["from a, imported", "quant q8", 2, 0],
        ["from b, imported", "quant q4", 2, 2]
    ]);
    assert_eq!(
        columns(&rows, &["variant", "details", "episodes", "passed"]),
        expected
    );
}

#[test]
fn a_csv_that_could_be_misread_is_refused_or_says_how_it_was_read() {
    let import = |content: &str| {
        let scratch = Scratch::new();
        scratch.write("s.csv", content);
        (scratch.run("import s.csv"), scratch)
    };
    for (content, message) in [
        (
            "model,task,sample,score\nm,t,0,1\n",
            "both `task` and `sample`",
        ),
        ("model,task,id,score\nm,t,0,1\n", "both `task` and `id`"),
        ("model,task,score,Score\nm,t,0,1\n", "two `score` columns"),
        (
            "model,task,score\nm,t\n",
            "line 2: it ends before its score",
        ),
        (
            "model,task,score,dollars\nm,t,1,\"$1,200\"\n",
            "`$1,200` could be 1200",
        ),
        (
            "model;task;score;seconds\nm;t;1;1.250\n",
            "`1.250` could be 1250",
        ),
        (
            "model,task,score,decoding\nm,t,1,strict\n",
            "line 2: decoding: use free or constrained",
        ),
    ] {
        import(content).0.fails(2, message);
    }
    import("model,task,score,Temperature (T)\nm,t,1,0\nm,t,0,1\n")
        .0
        .ok()
        .says("line 3 counts as a repeat");
    import("model,task,score\nm,t,1\nm,Average,1\n")
        .0
        .ok()
        .says("`Average` counts as a task");
    let (ran, scratch) = import(
        "[Draft]\nModel;m\nid;model_name;task;question_id;score;seconds\n\
         1;m;gsm;a;Y;1,250\n2;m;gsm;b;F;NA\n",
    );
    ran.ok();
    assert_eq!(
        columns(&scratch.table(), &["suite", "tasks", "passed", "seconds"]),
        json!([["gsm", 2, 1, 1.25]])
    );
}
