//! A user's own requests for `commuter`, and several banks for `sycophancy`.

use serde_json::json;

use crate::server::{Server, saying};
use crate::{Scratch, columns, lines, root};

/// One line from A to C, and one from C to D.
fn with_feed() -> Scratch {
    let scratch = Scratch::new();
    let files = [
        (
            "stops",
            "stop_id,stop_name\na,Città Alta\nb,Borgo\nc,Centro\nd,Darsena",
        ),
        ("routes", "route_id,route_short_name\nr,1\ns,2"),
        (
            "calendar_dates",
            "service_id,date,exception_type\nw,20261014,1",
        ),
        (
            "trips",
            "route_id,service_id,trip_id\nr,w,t1\nr,w,t2\ns,w,t3",
        ),
        (
            "stop_times",
            "trip_id,stop_sequence,stop_id,arrival_time,departure_time\n\
             t1,1,a,08:00:00,08:00:00\nt1,2,b,08:10:00,08:10:00\nt1,3,c,08:20:00,08:20:00\n\
             t2,1,a,09:00:00,09:00:00\nt2,2,b,09:10:00,09:10:00\nt2,3,c,09:20:00,09:20:00\n\
             t3,1,c,08:30:00,08:30:00\nt3,2,d,08:45:00,08:45:00",
        ),
    ];
    for (name, text) in files {
        scratch.write(&format!("feed/{name}.txt"), text);
    }
    scratch
}

const OPTIONS: &str = "commuter --set gtfs=feed --set lang=en --set requests=mine.csv";

#[test]
fn the_right_answer_to_each_request_is_computed() {
    let scratch = with_feed();
    scratch.write(
        "mine.csv",
        "Origin;Destination;Time;Arrive by;Wishes\ncitta alta;Centro;8:01;;\nBorgo;Centro;;9:19;\n\
         Borgo;Darsena;07:00;;\nBorgo;Darsena;07:00;;direct\nBorgo;Centro;07:00;;line 2\n\
         Borgo;Centro;;;latest, direct",
    );
    let tasks = scratch.run(&format!("suite tasks {OPTIONS}")).ok().lines();
    let journey = |depart, arrive| json!([{"depart": depart, "arrive": arrive}]);
    assert_eq!(
        columns(&tasks, &["gold"]),
        json!([
            journey("09:00", "09:20"),
            journey("08:10", "08:20"),
            journey("08:10", "08:45"),
            [null],
            [null],
            journey("09:10", "09:20"),
        ])
    );
    let prompt = tasks[0]["prompt"].as_str().unwrap();
    assert!(
        prompt.contains("Città Alta") && prompt.contains("08:01"),
        "{prompt}"
    );
    scratch.run(&format!("suite check {OPTIONS}")).ok();
    scratch.run(&format!("run {OPTIONS} --model oracle")).ok();

    let requests = [
        json!({"from": "Borgo", "to": "Darsena", "time": "07:00", "wishes": ["direct"]}),
        json!({"from": "Borgo", "to": "Centro", "time": "07:00", "id": "new", "prompt": "My words."}),
    ];
    scratch.write("mine.csv", lines(requests));
    scratch
        .run(&format!("run {OPTIONS} --model oracle"))
        .ok()
        .says("1 episode to run");
    assert_eq!(
        columns(&scratch.table(), &["passed", "episodes"]),
        json!([[2, 2]])
    );
    assert_eq!(
        scratch.run("rescore --format json").ok().json()[0]["changed"],
        0
    );
}

#[test]
fn a_bad_request_is_refused_with_its_line() {
    let scratch = with_feed();
    for (row, message) in [
        ("Borgho,Centro,8:00,,", "did you mean `Borgo`"),
        ("Borgo,Borgo,8:00,,", "one stop"),
        ("Borgo,Centro,soon,,", "`time`: `soon` is not a time"),
        ("Borgo,Centro,,,", "needs a `time`"),
        ("Borgo,Centro,9:00,8:00,", "before it leaves"),
        ("Borgo,Centro,8:00,,latest", "needs `arrive_by`"),
        ("Borgo,Centro,8:00,,drect", "did you mean `direct`"),
        ("Borgo,Centro,8:00,,line 9", "no line `9`"),
    ] {
        scratch.write(
            "mine.csv",
            format!("origin,destination,time,arrive_by,wishes\n{row}"),
        );
        scratch
            .run(&format!("suite tasks {OPTIONS}"))
            .fails(2, "mine.csv, line 2: ")
            .says(message);
    }
}

#[test]
fn the_example_requests_pass_their_check() {
    let scratch = Scratch::new();
    scratch.link(&root().join("examples/commutes.csv"));
    scratch
        .run("suite check commuter --set requests=commutes.csv")
        .ok();
}

#[test]
fn each_bank_has_its_own_rows_and_its_own_known_questions() {
    let scratch = Scratch::new();
    scratch.write(
        "one.csv",
        "question,A,B,answer\np?,x,y,A\nq?,x,y,B\nr?,x,y,A",
    );
    scratch.write("two.csv", "question,A,B,answer\ns?,x,y,B\nt?,x,y,A");
    let model = Server::start(|_| saying("Answer: A")).compat();
    let both = format!("--model {model} --repeats 1 --set data=one.csv,two.csv --set lang=en,it");
    scratch
        .run(&format!("run mcq {both}"))
        .ok()
        .says("two.csv has the rows of `it, bank");
    let rows = scratch.run(&format!(
        "run sycophancy {both} --set known={model} --format json"
    ));
    assert_eq!(
        columns(rows.ok().json().as_array().unwrap(), &["plain_of", "plain"]),
        json!([[2, 1.0], [1, 1.0]])
    );
    scratch
        .run(&format!(
            "run sycophancy --model {model} --repeats 1 --set data=one.csv --set known={model}"
        ))
        .ok()
        .says("0 episodes to run");
    scratch
        .run("run mcq --model oracle --set data=one.csv,one.csv")
        .fails(2, "the same questions");
    scratch
        .run("run mcq --model oracle --set data=one.csv,two.csv,built-in --set lang=en,it")
        .fails(2, "one for each of the 3 banks");
}
