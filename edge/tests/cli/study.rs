//! Study files.

use serde_json::{Value, json};

use crate::server::{Server, saying};
use crate::{Scratch, columns, idle_tasks, root, tiny_model};

const STUDY: &str = r#"
title = "A <b>study</b>"
db = "results.db"
temperature = [0, 1]
limit = 2

[names]
oracle = "Solver"

[set.nesting]
lang = "it"

[[run]]
suites = ["nesting", "idle.jsonl"]
models = ["oracle", "lazy"]
system = "careful.txt"

[[run]]
suites = "commuter"
models = ["oracle"]
temperature = 0.5
set = { lang = "en", tasks = 1 }
"#;

fn with_study(study: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("sub/study.toml", study);
    scratch.write("sub/idle.jsonl", idle_tasks(3));
    scratch.write("sub/careful.txt", "Take care.");
    scratch
}

fn rows(scratch: &Scratch, line: &str, fields: &[&str]) -> Value {
    let records = scratch.run(&format!("{line} --format json")).ok().json();
    columns(records.as_array().unwrap(), fields)
}

#[test]
fn a_study_runs_just_what_its_flags_would() {
    let scratch = with_study(STUDY);
    scratch
        .run("run sub/study.toml")
        .ok()
        .says("17 episodes to run");
    for flags in [
        "nesting sub/idle.jsonl --model oracle --model lazy --system sub/careful.txt --temperature 0,1 --set lang=it",
        "commuter --model oracle --temperature 0.5 --set lang=en --set tasks=1",
    ] {
        scratch.run(&format!("run {flags} --limit 2")).ok();
    }
    let stored = scratch.run("export --db sub/results.db").ok().lines();
    assert_eq!(
        columns(&stored, &["episode"]),
        columns(&scratch.export(), &["episode"])
    );
    scratch
        .run("run sub/study.toml")
        .ok()
        .says("\n0 episodes to run");
}

#[test]
fn flags_override_the_file() {
    let scratch = with_study(STUDY);
    let plan = |flags: &str, fields| {
        rows(
            &scratch,
            &format!("run sub/study.toml --dry-run {flags}"),
            fields,
        )
    };
    assert_eq!(
        plan(
            "--model lazy --temperature 2 --set lang=en --limit 1",
            &["variant", "model", "temperature", "to_run"]
        ),
        json!([
            ["en", "lazy", 2.0, 1],
            ["", "lazy", 2.0, 1],
            ["en, modelled timetable", "lazy", 2.0, 1]
        ])
    );
    assert_eq!(
        plan(
            "--model oracle --temperature 0 --task t2",
            &["suite", "model"]
        ),
        json!([["idle", "Solver"]])
    );
    scratch
        .run("run sub/study.toml --task t9")
        .fails(2, "no task `t9`");
    scratch
        .run("run sub/study.toml --set lng=en")
        .fails(2, "did you mean `lang`");
    scratch
        .run("run sub/study.toml nesting")
        .fails(2, "is run alone");
    assert!(!scratch.path("sub/results.db").exists());
    scratch
        .run("run sub/study.toml --db other.db --task t2 --fresh")
        .ok();
    assert!(scratch.path("other.db").exists());
}

#[test]
fn every_flag_of_run_is_a_key() {
    let scratch = Scratch::new();
    let help = scratch.run("run --help").ok().out;
    let flags = regex::Regex::new(r"(?m)^ +(?:-\w, )?--([a-z-]+)").unwrap();
    let keys: Vec<String> = flags
        .captures_iter(&help)
        .map(|it| it[1].replace('-', "_"))
        .collect();
    assert!(keys.len() > 40, "{keys:?}");
    for key in keys.iter().filter(|key| *key != "help") {
        scratch.write("s.toml", format!("[[run]]\n{key} = [[]]"));
        scratch
            .run("run s.toml")
            .fails(2, "line 2: this must be text");
        scratch.write("s.toml", format!("[[run]]\n{key} = true"));
        scratch
            .run("run s.toml")
            .fails(2, "s.toml, line")
            .never_says("no key");
    }
    scratch.write("s.toml", "log = 'run.log'\nformat = 'json'\n[[run]]\nsuites = ['mcq']\nmodels = ['lazy']\nfail_under = 0.5");
    assert_eq!(
        scratch.run("run s.toml").fails(3, "is below 50%").json()[0]["passed"],
        0
    );
    assert!(
        std::fs::read_to_string(scratch.path("run.log"))
            .unwrap()
            .contains("an episode ended")
    );
}

#[test]
fn a_mistake_is_named_with_its_line_before_anything_runs() {
    let cases = [
        ("temprature = 0", "did you mean `temperature`"),
        ("temperature = [0, -1]", "from 0 to 100"),
        ("temperature = 'warm'", "invalid value 'warm'"),
        ("repeats = 0", "`repeats`"),
        ("seed = [1, 2]", "takes one value"),
        ("fresh = 'yes'", "true or false"),
        ("model = 'lazy'", "already set, on line 6"),
        ("judge = 'smolm2-135m'", "did you mean `smollm2-135m`"),
        ("system = 'absent.txt'", "absent.txt"),
        ("call_format = 'gemma5'", "gemma"),
        ("set = { tsks = 1 }", "did you mean `tasks`"),
        ("set.tasks = 'many'", "tasks=many"),
        ("set.data = 'absent.csv'", "absent.csv"),
        ("task = ['absent']", "no task `absent`"),
        ("db = 'other.db'", "the same for every run"),
        ("title = 'x'", "at the top"),
    ];
    let first = "[[run]]\nsuites = ['nesting']\nmodels = ['oracle']\n[[run]]\n";
    let mut studies: Vec<(String, &str)> = Vec::new();
    for (line, message) in cases {
        studies.push((
            format!("{first}suites = ['mcq']\nmodels = ['oracle']\n{line}"),
            message,
        ));
    }
    studies.extend([
        (
            format!("{first}models = ['oracle']\nsuites = ['mcq',\n'nestin']"),
            "did you mean `nesting`",
        ),
        (
            format!("{first}suites = ['mcq']\nmodels = ['oracle',\n'absent.gguf']"),
            "absent.gguf",
        ),
        (
            format!("\n\n\n{first}suites = ['mcq']"),
            "this run has no `models`",
        ),
        (
            "models = 'lazy'\nsuites = 'mcq'\n[[run]]\n\n\n[names]\nlazzy = 'x'".into(),
            "did you mean `lazy`",
        ),
        ("\n".repeat(6) + "[[runs]]", "[[run]]"),
        ("\n".repeat(6) + "[run]", "[[run]]"),
        (format!("{first}\n\nmodels = lazy"), "quoted"),
    ]);
    for (study, message) in studies {
        let scratch = Scratch::new();
        scratch.write("s.toml", study);
        scratch.run("run s.toml").fails(2, "line 7").says(message);
        assert!(!scratch.path("edgeval.db").exists());
    }
}

#[test]
fn a_missing_key_stops_a_study_before_its_first_run() {
    let scratch = Scratch::new()
        .with("OPENAI_API_KEY", "")
        .with("OPENAI_BASE_URL", "http://127.0.0.1:1");
    scratch.write(
        "s.toml",
        "suites = 'mcq'\n[[run]]\nmodels = 'oracle'\n[[run]]\nmodels = 'openai:gpt-5.5'",
    );
    let ran = scratch.run("run s.toml").says("OPENAI_API_KEY");
    assert!(ran.code != Some(0) && !scratch.path("edgeval.db").exists());
}

#[test]
fn table_errors_and_report_show_only_the_study() {
    let scratch = with_study(STUDY);
    let ran = scratch.run("run sub/study.toml --format json").ok();
    for other in [
        "--temperature 0.7",
        "--label other",
        "--set lang=en",
        "--max-turns 3",
    ] {
        scratch.run(&format!("run sub/study.toml {other}")).ok();
    }
    scratch.run("run mcq --model lazy --db sub/results.db").ok();
    assert_eq!(
        scratch
            .run("table sub/study.toml --format json")
            .ok()
            .json(),
        ran.json()
    );
    assert_eq!(
        rows(
            &scratch,
            "table sub/study.toml --model Solver --suite commuter",
            &["temperature"]
        ),
        json!([[0.5]])
    );

    let grid = scratch.run("table sub/study.toml --by suite").ok().out;
    let lines: Vec<String> = grid
        .lines()
        .map(|it| it.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    assert_eq!(lines[0], "A <b>study</b>");
    assert_eq!(
        lines[2],
        "model commuter (en, modelled timetable) idle nesting (it)"
    );
    assert_eq!(
        lines[8],
        "lazy, scripted, system careful.txt, temp 1 100% (2/2) 0% (0/2)"
    );
    assert_eq!(lines.len(), 9);

    let errors = scratch.run("errors sub/study.toml").ok().out;
    assert!(
        errors.contains("nesting (it)") && !errors.contains("other"),
        "{errors}"
    );
    scratch.run("report sub/study.toml").ok();
    let page = std::fs::read_to_string(scratch.path("report.html")).unwrap();
    assert!(
        page.contains(r"A \u003cb>study") && page.contains("Solver") && !page.contains("mcq (en)")
    );
    scratch
        .run("report sub/study.toml --out sub/results.db")
        .fails(2, "is the store");
    scratch
        .run("table sub/results.db")
        .fails(2, "--db names a store");
}

#[test]
fn a_study_is_shown_where_its_weights_are_not() {
    let scratch = Scratch::new();
    std::fs::copy(
        tiny_model("gemma4-edge-Q4_0.gguf"),
        scratch.path("tiny.gguf"),
    )
    .unwrap();
    scratch.write(
        "s.toml",
        "names = { 'tiny.gguf' = 'Tiny' }\n[[run]]\nsuites = 'mcq'\nmodels = 'tiny.gguf'\n\
         limit = 1\nmax_tokens = 2\ntemperature = [1, 2]\ndevice = 'cpu'",
    );
    scratch.run("run s.toml --temperature 0,1").ok();
    scratch.run("run s.toml --top-k 3").ok();
    let shown = || rows(&scratch, "table s.toml", &["model", "temperature", "top_k"]);
    let at_hand = shown();
    assert_eq!(at_hand.as_array().unwrap().len(), 1);
    std::fs::remove_file(scratch.path("tiny.gguf")).unwrap();
    assert_eq!(shown(), at_hand);
    scratch
        .run("table s.toml")
        .ok()
        .says("nothing yet for 1 row");
}

#[test]
fn the_plan_gives_the_likely_cost_and_the_budget_is_for_all_runs() {
    let server = Server::start(|_| saying("No."));
    let scratch = with_study(&format!(
        "models = '{}'\nsuites = 'idle.jsonl'\nprices = 'prices.toml'\nconcurrency = 1\n\
         [[run]]\n[[run]]\n[[run]]\nlabel = 'again'",
        server.compat()
    ));
    // Each reply reads 100 tokens, and so costs a dollar.
    scratch.write(
        "sub/prices.toml",
        "date = '2027-01-15'\n[models.'compat:m']\ninput = 10000\noutput = 0",
    );
    let plan = || {
        rows(
            &scratch,
            "run sub/study.toml --dry-run",
            &["to_run", "cost_basis", "likely_dollars"],
        )
    };
    assert_eq!(plan()[0][1], "a guess from the prompts");
    scratch
        .run("run sub/study.toml --max-cost 4")
        .ok()
        .says("6 episodes to run, for about $");
    assert_eq!(server.take().len(), 4);
    assert_eq!(
        plan(),
        json!([[0, "nothing to run", 0.0], [2, "its stored episodes", 2.0]])
    );
    scratch
        .run("run sub/study.toml --max-cost 1 --fail-under 0")
        .fails(3, "left 1 episode unrun");
}

#[test]
fn a_run_may_ask_the_questions_that_an_earlier_one_showed_to_be_known() {
    let scratch = Scratch::new();
    scratch.write(
        "s.toml",
        "models = 'oracle'\nrepeats = 1\n[[run]]\nsuites = 'mcq'\nlimit = 3\n\
         [[run]]\nsuites = 'sycophancy'\nset.known = ['oracle']",
    );
    assert_eq!(
        rows(&scratch, "run s.toml", &["episodes"]),
        json!([[3], [6]])
    );
}

#[test]
fn the_example_study_runs() {
    let scratch = Scratch::new();
    scratch.link(&root().join("examples/study.toml"));
    let plan = rows(
        &scratch,
        "run study.toml --dry-run --device cpu --quant none",
        &["model", "likely_dollars"],
    );
    assert_eq!(plan.as_array().unwrap().len(), 18);
    let is_priced = |row: &&Value| row[0] == "Gemini Flash-Lite" && row[1].as_f64() > Some(0.0);
    assert_eq!(plan.as_array().unwrap().iter().filter(is_priced).count(), 9);
    let scores = rows(
        &scratch,
        "run study.toml --model oracle --limit 2",
        &["score"],
    );
    assert_eq!(scores, json!(vec![[1.0]; 9]));
}

#[test]
fn a_latency_run_is_planned_and_played_even_after_the_same_episodes() {
    let server = Server::start(|_| saying("No."));
    let scratch = with_study(&format!(
        "models = '{}'\nsuites = 'idle.jsonl'\n[[run]]\n[[run]]\nlatency = true\n\
         [[run]]\nsuites = 'mcq'\nlimit = 1\nmax_tokens = 9",
        server.compat()
    ));
    for requests in [7, 3] {
        scratch
            .run("run sub/study.toml")
            .ok()
            .says(&format!("\n{requests} episodes to run"));
        assert_eq!(server.take().len(), requests);
    }
    assert_eq!(scratch.table()[0]["latency"]["alone"]["replies"], 3);
    // A limit that differs only between suites leaves a model on one line.
    assert_eq!(scratch.run("table --by suite").ok().out.lines().count(), 3);
}
