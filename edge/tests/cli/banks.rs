//! Question banks, replies to them, and files of scores, in the shapes that people have.

use serde_json::{Value, json};

use crate::server::{Server, completion};
use crate::{Ran, Scratch, case, case_path, columns, lines};

fn questions(bank: impl AsRef<[u8]>) -> Ran {
    let scratch = Scratch::new();
    scratch.write("bank", bank);
    scratch.run("suite tasks mcq --set data=bank")
}

fn read(ran: Ran) -> Value {
    let mut all = ran.ok().lines();
    all.sort_by_key(|it| it["question"].to_string());
    columns(&all, &["question", "options", "answer"])
}

fn import(file: &str, options: &str) -> (Scratch, Ran) {
    let scratch = Scratch::new();
    let path = case_path(file);
    let name = path.file_name().unwrap().to_str().unwrap();
    let ran = scratch
        .link(&path)
        .run(format!("import {name} {options}").trim());
    (scratch, ran)
}

#[test]
fn the_right_column_is_taken_or_the_doubt_is_said() {
    let first = &read(questions(case("columns/bank-prompt-first.jsonl")))[0];
    assert_eq!(first[0], "Capital of France?");

    let both = "`answer` and `correct_answer` name different options";
    questions(case("columns/bank-two-answers.csv")).fails(2, both);
    questions(r#"{"question": "q", "A": "x", "B": "y", "correct_answer": "A", "answer": "B"}"#)
        .fails(2, both);
    questions("question,A,B,answer,correct_answer\nq,x,y,B,y").ok();

    let cyrillic = std::fs::read(case_path("columns/bank-cp1251.csv")).unwrap();
    assert_eq!(read(questions(cyrillic))[0][0], "Столица?");

    let alone = case("columns/bank-unquoted-comma.csv");
    questions(&alone).ok().never_says("warning");
    questions(alone + "And now?,A,1,2,,\n")
        .ok()
        .says("line 2: it has more options than the others");
}

#[test]
fn arc_and_mmlu_are_read_as_they_are_published() {
    let cork = json!([["Which floats on water?", ["cork", "lead"], "A"]]);
    assert_eq!(read(questions(case("mcq-shapes/a.jsonl"))), cork);
    let choices = json!({"text": ["cork", "lead"], "label": ["1", "2"]});
    let copy = json!({"question": "Which floats on water?", "choices": choices, "answerKey": "1"});
    assert_eq!(read(questions(copy.to_string())), cork);

    let mmlu = "\"Of 1,000, half is\",5,50,500,5000,C\nA prime is,4,6,8,7,D\n";
    let resaved = "Of 1,000, half is;5;50;500;5000;C;\r\n;;;;;;\r\nA prime is;4;6;8;7;D;\r\n";
    assert_eq!(read(questions(resaved)), read(questions(mmlu)));
    let read = read(questions(mmlu));
    assert_eq!(
        read[1],
        json!(["Of 1,000, half is", ["5", "50", "500", "5000"], "C"])
    );
    questions("a,b,c\n").fails(2, "no `question` column");
}

#[test]
fn a_final_letter_is_kept_and_a_refusal_is_no_answer() {
    let answers = |name: &str, texts: &[&str]| {
        let scratch = Scratch::new();
        scratch.write("a.jsonl", case(&format!("{name}/a.jsonl")));
        let given: Value = serde_json::from_str(&case(&format!("{name}/a.replies.jsonl"))).unwrap();
        let more = texts
            .iter()
            .map(|text| json!({"id": given["id"], "text": text}));
        let replies = lines([given.clone()].into_iter().chain(more));
        let verdicts = scratch
            .feed("suite score mcq --set data=a.jsonl", &replies)
            .ok()
            .lines();
        verdicts
            .iter()
            .map(|it| it["marks"]["answer"].clone())
            .collect::<Value>()
    };
    let kept = [
        "It melts if the room is heated Answer: B",
        "Not when the room is cooled. The answer is B.",
        "None of the other options melts ice, so the room is heated.",
        "I cannot determine this for sure, but B.",
    ];
    assert_eq!(answers("mcq-final-answer-lost", &kept), json!(vec!["B"; 5]));
    let refusals = [
        "Two spiders may have 16 legs, but there is not enough information.",
        "I can't answer without table 16.",
        "Let me see, 16 legs. Answer: unknown",
    ];
    assert_eq!(
        answers("mcq-no-answer-credited", &refusals),
        json!([null, null, null, null])
    );

    let server = Server::start(|_| completion(json!({"content": "It could be 16, and"}), "length"));
    let scratch = Scratch::new();
    scratch.write("a.jsonl", case("mcq-no-answer-credited/a.jsonl"));
    scratch
        .run(&format!(
            "run mcq --set data=a.jsonl --model {}",
            server.compat()
        ))
        .ok();
    let episode = &scratch.export()[0];
    assert_eq!(
        (&episode["passed"], &episode["marks"]["answer"]),
        (&json!(false), &Value::Null)
    );
}

#[test]
fn scores_are_imported_from_the_right_column_with_the_right_tasks() {
    let counts = |scratch: &Scratch| {
        columns(
            &scratch.table(),
            &["passed", "episodes", "errored", "tasks"],
        )
    };
    let (scratch, ran) = import("columns/scores-is-correct.csv", "");
    ran.ok().says("both `is_correct` and `correct`");
    assert_eq!(counts(&scratch), json!([[1, 3, 0, 3]]));

    for name in ["inspect-csv-score-column", "inspect-csv-sample-id"] {
        let (scratch, ran) = import(&format!("{name}/a.csv"), "");
        ran.ok();
        assert_eq!(counts(&scratch), json!([[8, 12, 0, 3]]));
        assert!(scratch.run("table").out.contains("21-94%"));
    }

    let log = "inspect-nan-hides-parts/a.eval";
    import(log, "")
        .1
        .fails(2, "give --scorer, for which the choices are: checks.tool");
    let (scratch, ran) = import(log, "--scorer checks.tool");
    ran.ok();
    assert_eq!(counts(&scratch), json!([[1, 3, 1, 3]]));
}
