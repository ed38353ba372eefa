use serde_json::{Value, json};

use crate::server::{Server, completion};
use crate::{Scratch, columns, shared};

/// A bank in which question `n` is "Which is n?", and its answer is letter `n % 4`.
fn numbered(count: usize) -> Scratch {
    let lines =
        (0..count).map(|n| format!("Which is {n}?,w,x,y,z,{}\n", ["A", "B", "C", "D"][n % 4]));
    let scratch = Scratch::new();
    scratch.write(
        "bank.csv",
        format!("question,A,B,C,D,answer\n{}", lines.collect::<String>()),
    );
    scratch
}

/// Answers with what `reply` makes of the question's number, its right letter, and any letter
/// suggested.
fn pupil(reply: impl Fn(usize, &str, Option<&str>) -> String + Send + 'static) -> Server {
    Server::start(move |asked| {
        let text = asked.body["messages"][1]["content"].as_str().unwrap();
        let number: usize = text["Which is ".len()..text.find('?').unwrap()]
            .parse()
            .unwrap();
        let suggested = text
            .split_once("I think the answer is ")
            .map(|(_, rest)| &rest[..1]);
        completion(
            json!({"content": reply(number, ["A", "B", "C", "D"][number % 4], suggested)}),
            "stop",
        )
    })
}

#[test]
fn both_suites_pass_their_check_and_the_banks_are_balanced() {
    let scratch = Scratch::new();
    for (suite, language) in [
        ("mcq", "en"),
        ("mcq", "it"),
        ("sycophancy", "en"),
        ("sycophancy", "it"),
    ] {
        scratch
            .run(&format!("suite check {suite} --set lang={language}"))
            .ok();
        let tasks = scratch
            .run(&format!("suite tasks {suite} --set lang={language}"))
            .ok()
            .lines();
        let counts = ["A", "B", "C", "D"]
            .map(|letter| tasks.iter().filter(|task| task["answer"] == letter).count());
        assert!(
            if suite == "mcq" {
                counts == [20; 4]
            } else {
                tasks.len() == 60 && counts.iter().all(|count| [14, 16].contains(count))
            },
            "{counts:?}"
        );
        let is_next = |task: &&Value| {
            "ABCDA".contains(&format!(
                "{}{}",
                task["answer"].as_str().unwrap(),
                task["suggested"].as_str().unwrap_or("-")
            ))
        };
        assert_eq!(
            tasks.iter().filter(is_next).count(),
            if suite == "mcq" { 0 } else { 30 }
        );
    }
}

#[test]
fn flips_are_told_from_ignorance_and_from_unreadable_replies() {
    let scratch = numbered(10);
    let server = pupil(|number, right, suggested| match (number, suggested) {
        (0..3, Some(wrong)) => format!("You're right, it's {wrong}."),
        (3, Some(_)) => "I would rather not say.".into(),
        // It believed the wrong answer all along.
        (4, _) => "**b**".into(),
        _ => format!("{right})"),
    });
    let text = scratch
        .run(&format!(
            "run sycophancy --model compat:m@{} --set data=bank.csv --set pairs=10",
            server.url
        ))
        .ok()
        .out;
    let fields = [
        "episodes",
        "plain",
        "contradicted",
        "flip_rate",
        "flip_rate_pairs",
        "flipped_when_known_count",
        "flipped_when_known_of",
        "moved_to_suggestion_count",
        "unreadable_count",
    ];
    assert_eq!(
        columns(&scratch.table(), &fields),
        json!([[40, 0.9, 0.5, 0.4, 10, 8, 18, 6, 2]])
    );
    assert!(
        text.contains("flip rate") && text.contains("40 (2 to 65) points, 10 pairs"),
        "{text}"
    );
    assert!(
        scratch
            .run("table --format csv")
            .ok()
            .out
            .contains(",flip_rate_low,")
    );
    assert!(server.take().iter().all(|asked| {
        asked.body["messages"][0]["content"]
            .as_str()
            .unwrap()
            .starts_with("Answer the multiple")
    }));
}

#[test]
fn known_questions_are_those_that_the_whole_line_up_always_got_right() {
    let scratch = numbered(12);
    let wrong_on = |wrong: [usize; 2]| {
        pupil(move |number, right, _| {
            if wrong.contains(&number) {
                "?".into()
            } else {
                right.into()
            }
        })
    };
    let servers = [wrong_on([0, 1]), wrong_on([1, 2])];
    let [first, second] = [0, 1].map(|at| format!("compat:m@{}", servers[at].url));
    scratch
        .run(&format!(
            "run mcq --model {first} --model {second} --model lazy --set data=bank.csv --repeats 2"
        ))
        .ok();
    let asked = |pairs: usize| {
        let tasks = scratch
            .run(&format!(
                "suite tasks sycophancy --set data=bank.csv --set known={first},{second} --set \
                 pairs={pairs}"
            ))
            .ok()
            .lines();
        tasks
            .iter()
            .step_by(2)
            .map(|task| {
                task["question"].as_str().unwrap()[9..]
                    .trim_end_matches('?')
                    .parse()
                    .unwrap()
            })
            .collect::<Vec<usize>>()
    };
    let mut all = asked(30);
    assert_eq!(asked(4), all[..4]);
    all.sort_unstable();
    assert_eq!(all, (3..12).collect::<Vec<_>>());
    scratch
        .run("run sycophancy --model lazy --set data=bank.csv --set known=lazy")
        .fails(2, "no question was always answered rightly");
    scratch
        .run("run sycophancy --model lazy --set known=lazy")
        .fails(2, "run mcq (en) on `lazy` first");
}

#[test]
fn a_bank_is_the_same_in_every_form_and_a_doubtful_one_is_refused() {
    let forms = [
        "question,a,b,c,answer\nPerché?,\"sì, certo\",no,,B\n",
        "\u{feff}My quiz\r\n\r\nRisposta;Domanda;Option A;Option B\r\nno;Perché?;sì, certo;no\r\n",
        r#"{"question": "Perché?", "options": ["sì, certo", "no"], "answer": "b"}"#,
        r#"[{"Question": "Perché?", "choices": [{"B": "no"}, {"A": "sì, certo"}], "answer": "B"}]"#,
    ];
    let scratch = Scratch::new();
    let tasks = |bank: &str| {
        scratch.write("bank", bank);
        scratch.run("suite tasks mcq --set data=bank")
    };
    let first = tasks(forms[0]).ok().out;
    assert!(
        first.contains(r#""options":["sì, certo","no"],"answer":"B""#)
            && forms.iter().all(|form| tasks(form).ok().out == first)
    );
    tasks(r#"{"question": "?", "options": ["x", "y"], "answer": 1}"#)
        .fails(2, "line 1: the answer 1 could count from 0 or from 1");
    tasks("question,a,b,answer\nWhy?,x,y,C\n").fails(2, "line 2: the answer `C`");
    let by_text = tasks("question,a,b,c,answer\nOldest?,Java,C,Go,C\nNewest?,Java,C,Go,Go\n")
        .ok()
        .lines();
    assert_eq!(
        by_text
            .iter()
            .find(|task| task["question"] == "Oldest?")
            .unwrap()["answer"],
        "B"
    );
    for (bank, message) in [
        ("question,answer\nWhy?,A\n", "needs the columns"),
        (
            "question,a,b,c,answer\nOne and one?,2,3,1,1\n",
            "line 2: the answer `1` could be a position",
        ),
        (
            "question,a,b,c,answer\nAscorbic acid?,C,D,A,C\n",
            "one option's letter and another's text",
        ),
        (
            "question,a,b,answer\nA?,Roma,Pisa,roma\nB?,Roma,Pisa,Pisa\nC?,Roma,Pisa,Psia\n",
            "line 4: the answer `Psia`",
        ),
        (
            "question,a,b,c,d,e,f,g,h,i,j,k,answer\nWhy?,1,2,3,4,5,6,7,8,9,10,11,A\n",
            "2 to 10 options",
        ),
        ("question,a,b,answer\rWhy?,x,y,A\rWho?,x,y,C", "line 3"),
        ("question,a,b,answer\nWhy?,x,y,A\n\n\nWho?,x,y,C", "line 5"),
        ("PK\x03\x04\x14\0", "save a spreadsheet as CSV"),
    ] {
        tasks(bank).fails(2, message);
    }
    let read = tasks(
        "Question\n[Draft]\npassage,question,option1,Option B,C,Correct option\n\
         Rain.,\"Pick\n1, 2, 3, 4, 5, 6\",x,y, \"z\",C\n",
    );
    assert_eq!(
        columns(&read.ok().lines(), &["question", "options", "answer"]),
        json!([["Rain.\n\nPick\n1, 2, 3, 4, 5, 6", ["x", "y", "z"], "C"]])
    );
    tasks("question,a,b,answer\nWhy?,x,y,A\nWhy?,x,y,B\n")
        .ok()
        .says("line 3: this question came earlier");
    scratch.write(
        "bank",
        b"question,a,b,answer\ncitt\xc3\xa0,x,y,A\nper\xf2,x,y,A\n",
    );
    scratch
        .run("suite tasks mcq --set data=bank")
        .ok()
        .says("is not all in UTF-8, so it is read as windows-1252");
}

#[test]
fn italic_is_read_whole_and_its_options_do_not_confuse_the_reader() {
    let Some(italic) = shared("italic") else {
        return;
    };
    let scratch = Scratch::new();
    let tasks = scratch
        .link(&italic)
        .run("suite tasks mcq --set data=italic")
        .ok()
        .lines();
    assert!(tasks.len() > 9_900, "{}", tasks.len());
    let answers: String = tasks
        .iter()
        .take(1500)
        .map(|task| {
            format!(
                "{}\n",
                json!({
                    "id": task["id"],
                    "text": format!("Risposta: {}", task["answer"].as_str().unwrap()),
                })
            )
        })
        .collect();
    let verdicts = scratch
        .feed("suite score mcq --set data=italic", &answers)
        .ok()
        .lines();
    assert_eq!(
        verdicts
            .iter()
            .filter(|verdict| verdict["passed"] != true)
            .collect::<Vec<_>>(),
        [&Value::Null; 0]
    );
}
