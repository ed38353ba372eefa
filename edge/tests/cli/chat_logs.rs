//! Chat logs and fine-tuning files as suites.

use serde_json::{Value, json};

use crate::server::{Server, calling, completion, saying_no};
use crate::{Scratch, columns, lines, task_with};

fn tools() -> Value {
    let note = json!({"anyOf": [{"type": "string"}, {"type": "null"}]});
    let properties = json!({"n": {"type": "integer"}, "note": note, "$any": {"type": "boolean"}});
    task_with("", properties, json!([]))["tools"].take()
}

fn said(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}

fn exchange(question: &str, name: &str, arguments: &str) -> Value {
    json!({"messages": [said("user", question), calling(name, arguments)], "tools": tools()})
}

fn tasks_of(text: &str) -> Vec<Value> {
    let scratch = Scratch::new();
    scratch.write("log.jsonl", text);
    scratch.run("run log.jsonl --model oracle").ok();
    assert_eq!(scratch.table()[0]["score"], 1.0);
    scratch.run("suite tasks log.jsonl").ok().lines()
}

fn first_request(text: &str) -> Value {
    let scratch = Scratch::new();
    scratch.write("log.jsonl", text);
    let server = Server::start(|_| saying_no(json!({})));
    scratch
        .run(&format!(
            "run log.jsonl --limit 1 --model {}",
            server.compat()
        ))
        .ok();
    server.take().remove(0).body
}

fn call(arguments: Value) -> Value {
    json!({"name": "f", "arguments": arguments})
}

#[test]
fn each_turn_of_the_assistant_is_a_task() {
    let mut unwanted = said("assistant", "Go away.");
    unwanted["weight"] = json!(0);
    let messages = json!([
        said("system", "Count."),
        said("user", "Hello"),
        said("assistant", "Hello!"),
        said("user", "One and two"),
        said("assistant", "At once."),
        calling("f", r#"{"n": 1, "note": null}"#),
        calling("f", r#"{"$any": true}"#),
        said("tool", "ok"),
        said("tool", "ok"),
        said("assistant", "Done."),
        said("user", "Thanks"),
        unwanted,
    ]);
    let log = lines([json!({"messages": messages, "tools": tools()})]);
    let both = [
        call(json!({"n": 1})),
        call(json!({"$fields": {"$any": true}})),
    ];
    assert_eq!(
        columns(&tasks_of(&log), &["group", "expect"]),
        json!([["reply", []], ["call", both], ["reply after a result", []]])
    );
    assert_eq!(
        first_request(&log)["messages"],
        json!([messages[0], messages[1]])
    );
}

#[test]
fn ids_stay_as_lines_are_added() {
    let [one, two, three] = [1, 2, 3].map(|n| exchange("Count", "f", &json!({"n": n}).to_string()));
    let before = tasks_of(&lines([one.clone(), two.clone()]));
    let after = tasks_of(&lines([three, one.clone(), two, one]));
    assert_eq!(after[1..], before);
}

#[test]
fn a_call_that_breaks_its_schema_is_reported_and_left_out() {
    let wrong = [
        exchange("a", "f", r#"{"n": "one"}"#),
        exchange("b", "g", "{}"),
        exchange("c", "f", r#"{"n": "#),
        json!({"messages": [said("assistant", "Hello?")]}),
    ];
    let scratch = Scratch::new();
    scratch.write("log.jsonl", lines(wrong.clone()));
    scratch
        .run("suite tasks log.jsonl")
        .fails(2, "it gives no task");
    scratch.write(
        "log.jsonl",
        lines(wrong.into_iter().chain([exchange("d", "f", "{}")])),
    );
    let ran = scratch.run("suite tasks log.jsonl").ok();
    let ran = ran.says("line 1, reply 1: the expected call breaks the schema of `f`: $.n");
    let ran = ran.says("line 2, reply 1: there is no tool `g`");
    let ran = ran.says("line 3, reply 1: the arguments of `f` cannot be read");
    assert_eq!(ran.says("1 task, with 4 left out").lines().len(), 1);
}

#[test]
fn every_digit_of_a_logged_number_counts() {
    let scratch = Scratch::new();
    scratch.write(
        "log.jsonl",
        lines([exchange("a", "f", r#"{"n": 89390100001234567891}"#)]),
    );
    for (last, score) in [(1, 1.0), (2, 0.0)] {
        let arguments = format!(r#"{{"n": 8939010000123456789{last}}}"#);
        let server = Server::start(move |_| completion(calling("f", &arguments), "stop"));
        let line = format!("run log.jsonl --model {} --format json", server.compat());
        assert_eq!(scratch.run(&line).ok().json()[0]["score"], score);
    }
}

#[test]
fn hermes_conversations_are_read_without_their_rules_on_syntax() {
    let turn = |from: &str, value: &str| json!({"from": from, "value": value});
    let tagged = |n: u8| format!("<tool_call>\n{}\n</tool_call>\n", call(json!({"n": n})));
    let system = format!(
        "Today is Monday. Tools are within <tools></tools> tags.\n<tools>\n{}\n</tools>\n\
         Answer like <tool_call>{{...}}</tool_call>.",
        tools()
    );
    let response = r#"<tool_response>{"name": "f", "content": {"ok": true}}</tool_response>"#;
    let turns = [
        turn("system", &system),
        turn("human", "One and two"),
        turn("gpt", &(tagged(1) + &tagged(2))),
        turn("tool", &response.repeat(2)),
        turn("gpt", &tagged(3)),
    ];
    let log = lines([json!({"id": "a", "conversations": turns})]);
    let [one, two, three] = [1, 2, 3].map(|n| call(json!({"n": n})));
    assert_eq!(
        columns(&tasks_of(&log), &["expect"]),
        json!([[[one, two]], [[three]]])
    );
    let request = first_request(&log);
    assert_eq!(request["messages"][0], said("system", "Today is Monday."));
    assert_eq!(request["tools"][0]["function"]["name"], "f");
}

#[test]
fn xlams_parameters_become_a_schema() {
    let parameters = json!({
        "type": {"type": "str", "description": "Which."},
        "sizes": {"type": "List[int]"},
        "days": {"type": "int, optional", "default": 1},
        "hook": {"type": "Callable[[int], int], optional"},
    });
    let answers = json!([call(json!({"type": "a", "sizes": [1]}))]);
    let tools = json!([{"name": "f", "parameters": parameters}]);
    let log = json!([{"id": 0, "query": "?", "answers": answers.to_string(), "tools": tools.to_string()}]);
    assert_eq!(tasks_of(&log.to_string())[0]["expect"], answers);
    let properties = json!({
        "type": {"type": "string", "description": "Which."},
        "sizes": {"type": "array", "items": {"type": "integer"}},
        "days": {"type": "integer", "default": 1},
        "hook": {},
    });
    assert_eq!(
        first_request(&log.to_string())["tools"][0]["function"]["parameters"],
        json!({"type": "object", "properties": properties, "required": ["type", "sizes"]})
    );
}

#[test]
fn mobile_actions_and_the_older_function_call_are_read() {
    let parameters = json!({"type": "OBJECT", "properties": {"n": {"type": "INTEGER"}}});
    let function = json!({"name": "f", "parameters": parameters});
    let wanted = call(json!({"n": 1}));
    let opening = [said("developer", "Act."), said("user", "One")];
    let mobile = json!({"role": "assistant", "tool_calls": [{"function": wanted}]});
    let older =
        json!({"role": "assistant", "function_call": {"name": "f", "arguments": "{\"n\": 1}"}});
    let log = lines([
        json!({"metadata": "eval", "tools": [{"function": function}], "messages": [opening[0], opening[1], mobile]}),
        json!({"functions": [function], "messages": [opening[1], older]}),
    ]);
    assert_eq!(
        columns(&tasks_of(&log), &["expect"]),
        json!([[[wanted]], [[wanted]]])
    );
}

#[test]
fn a_call_is_never_taken_for_a_plain_reply() {
    let wanted = call(json!({"n": 1}));
    let older = json!({"role": "assistant", "function_call": wanted});
    let mut tools = tools();
    tools
        .as_array_mut()
        .unwrap()
        .push(json!({"type": "web_search_preview"}));
    let replies = [
        vec![said("assistant", "Let me look."), older],
        vec![said(
            "assistant",
            &format!("<tool_call>{wanted}</tool_call>"),
        )],
        vec![said("assistant", &format!("<functioncall> {wanted}"))],
    ];
    let line = |replies: Vec<Value>| {
        let messages = [vec![said("user", "One")], replies].concat();
        json!({"messages": messages, "tools": tools})
    };
    let tasks = tasks_of(&lines(replies.map(line)));
    assert_eq!(
        columns(&tasks, &["expect"]),
        json!([[[wanted]], [[wanted]]])
    );
}
