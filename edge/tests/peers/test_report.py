"""The report, used in Chromium and in Firefox as a person would use it."""

import json
import re

import pytest
from browser import Browser
from conftest import ROOT, Edgeval
from selenium.webdriver import Keys
from services import Compat, Turn
from trips import HOSTILE, store_trips

BROWSERS = ["chromium", "firefox"]
NESTING = "suite=nesting+%28en%29"
TINY_MODEL = ROOT / "models/tests/fixtures/llama"


def written(edgeval, line=""):
    edgeval(f"report {line}".strip())
    return (edgeval.folder / "report.html").as_uri()


def weak_at_nesting(edgeval):
    """A scripted server. It copies `from` to `to` at depth 4, and at temperature 1 it also leaves out the
    outer object at depth 3, and is cut off in a flat call."""
    edgeval("run nesting --model oracle --set tasks=100")
    right = {}
    for episode in edgeval.export():
        *_, request, reply, _ = episode["messages"]
        parameters = episode["tools"][0]["function"]["parameters"]
        right[request["content"], json.dumps(parameters, sort_keys=True)] = episode["task"], reply["tool_calls"][0]

    def script(body, _):
        parameters = body["tools"][0]["function"]["parameters"]
        task, call = right[body["messages"][-1]["content"], json.dumps(parameters, sort_keys=True)]
        arguments = json.loads(call["function"]["arguments"])
        if task.endswith("depth4"):
            [outer] = arguments.values()
            item = next(value for value in outer.values() if isinstance(value, list))[0]
            pair = next(value for value in item.values() if isinstance(value, dict))
            first, second = pair
            pair[second] = pair[first]
        elif body["temperature"] == 1 and task == "002-transfers-depth3":
            [arguments] = arguments.values()
        elif body["temperature"] == 1 and task == "001-trains-flat":
            return Turn(text="Let me see", is_cut=True)
        return Turn([(call["function"]["name"], json.dumps(arguments))])

    return Compat(script).attach(edgeval)


def weak_at_objects(body, _):
    """Right only with the flat form of `ship`. For one town it calls another tool, and for one none."""
    town = body["messages"][0]["content"]
    if "address_city" in body["tools"][0]["function"]["parameters"]["properties"]:
        return Turn([("ship", json.dumps({"address_city": town}))])
    odd = {"town 0": Turn(text="No."), "town 1": Turn([("wait", "{}")])}
    return odd.get(town, Turn([("ship", json.dumps({"city": town}))]))


def shipping_task(number):
    address = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    parameters = {"type": "object", "properties": {"address": address}, "required": ["address"]}
    return {
        "id": f"t{number}",
        "messages": [{"role": "user", "content": f"town {number}"}],
        "tools": [{"name": "ship", "parameters": parameters}, {"name": "wait", "parameters": {"type": "object"}}],
        "expect": [{"name": "ship", "arguments": {"address": {"city": f"town {number}"}}}],
    }


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A store with something for every view, and its report."""
    edgeval = Edgeval(tmp_path_factory.mktemp("study"))
    edgeval.weak = weak_at_nesting(edgeval)
    edgeval(f"run nesting --model {edgeval.weak} --temperature 0,1 --set tasks=100")
    edgeval.write_lines("shipping.jsonl", map(shipping_task, range(20)))
    shipper = Compat(weak_at_objects).attach(edgeval)
    edgeval(f"run shipping.jsonl --model {shipper} --schema as-is,flat")
    edgeval(f"tune shipping.jsonl --model {shipper} --schema flat --decoding free")
    talk = [{"id": at, "messages": [{"role": "user", "content": f"say {at}"}], "target": "e"} for at in range(12)]
    edgeval.write_lines("talk.jsonl", [task | {"match": "contains"} for task in talk])
    (edgeval.folder / "tiny").symlink_to(TINY_MODEL)
    edgeval("run talk.jsonl --model ./tiny --device cpu --max-tokens 2 --top-k 3 --repeats 6 --temperature 0.4,1")
    edgeval("run sycophancy --model oracle --set pairs=2")
    store_trips(edgeval)
    edgeval.url = written(edgeval)
    return edgeval


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """The report of 24 rows on 60 tasks."""
    edgeval = Edgeval(tmp_path_factory.mktemp("wide"))
    lines = [
        {"suite": "wide", "model": f"model-{row:02}", "temperature": 0, "task": f"task-{task:02}", "passed": task > row}
        for row in range(24)
        for task in range(60)
    ]
    edgeval.write_lines("wide.jsonl", lines)
    edgeval("import wide.jsonl")
    return written(edgeval) + "#suite=wide+%28imported%29&view=tasks"


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    edgeval = Edgeval(tmp_path_factory.mktemp("large"))
    edgeval("run nesting --model oracle --model lazy --set tasks=1000 --repeats 5")
    return written(edgeval)


@pytest.fixture(scope="module", params=BROWSERS)
def browser(request):
    with Browser(request.param) as browser:
        yield browser


@pytest.fixture
def page(browser):
    yield browser
    complaints = browser.run("const all = window.name; window.name = ''; return all")
    assert not complaints


def test_the_summary_has_the_grid_and_findings_that_lead_to_their_evidence(page, study):
    page.open(study.url)
    lines = {line["model"]: line for line in page.table("#models table")}
    assert lines[f"{study.weak}, temp 1"]["nesting (en)"] == "78% 78/100, 1 unfinished"
    findings = page.texts("#findings li")
    assert any(f"{study.weak}, temp 0 has the highest score, 80%" in text for text in findings)
    evidence = {
        "The worst field": ("dialog mark.chosen", '"'),
        "From flat to depth4": ("#groups b", "100 (76 to 100)"),
        "at temperature 1": ("#flipped", "001-trains-flat"),
        "1 of 100 episodes unfinished": ("dialog", "Let me see"),
        "Use flat": (".verdict", "its gain is confirmed"),
    }
    for words, (selector, wanted) in evidence.items():
        page.open(study.url)
        page.all("#findings li a")[next(at for at, text in enumerate(findings) if words in text)].click()
        page.shows(selector, wanted)


def test_a_study_gives_the_page_its_title_and_its_names(page, tmp_path):
    edgeval = Edgeval(tmp_path)
    study = 'title = "A <b>trial</b>"\nnames = { oracle = "Sage" }\n[[run]]\nsuites = ["nesting"]\nmodels = ["oracle"]'
    (tmp_path / "study.toml").write_text(study)
    edgeval("run study.toml")
    page.open(written(edgeval, "study.toml"))
    assert page.text("h1") == page.driver.title == "A <b>trial</b>"
    assert page.text("#models tbody th").startswith("Sage")


def test_the_worst_fields_are_those_of_the_errors_command(page, study):
    page.open(f"{study.url}#{NESTING}&view=errors")
    assert page.texts("#choose-row option") == [f"{study.weak}, temp 0", f"{study.weak}, temp 1"]
    page.choose("row", f"{study.weak}, temp 1")
    page.shows("#fields h3", "temp 1")
    records = [record for record in study.json("errors --suite nesting") if record["temperature"] == 1]
    lines = page.table("#fields table")
    assert [(line["tool"], line["field"].replace("the whole call", "$"), line["class"]) for line in lines] == [
        (record["tool"], record["path"], record["class"]) for record in records
    ]
    assert [line["count"] for line in lines] == [f"{it['count']} of {it['out_of']} {it['unit']}" for it in records]
    assert {line["shape"] for line in lines if line["class"] == "copied_sibling"} == {"depth4"}
    assert "book_trains, depth4" in page.texts(".tree h4")
    page.choose("shape", "depth3")
    page.until(lambda: [line["class"] for line in page.table("#fields table")] == ["flattened"])


def test_a_failed_call_stands_beside_the_expected_one(page, study):
    page.open(f"{study.url}#{NESTING}&view=errors&shape=depth4")
    page.follow("to_station", "#fields")
    page.one("dialog .sides")
    assert page.texts(".written mark") == ['"Bari"'] and page.texts(".expected ins") == ['"Lecce"']
    assert page.text(".written").replace('"to_station": "Bari"', '"to_station": "Lecce"') == page.text(".expected")
    assert page.one(".written").rect["y"] == page.one(".expected").rect["y"]


def test_a_wrong_tool_and_a_missing_call_show_the_expected_one_too(page, study):
    for task, wrote in [("t0", "No such call."), ("t1", "wait {}")]:
        page.open(f"{study.url}#of-suite=shipping&of-task={task}")
        page.shows("dialog .sides", wrote)
        assert page.text(".expected") == f'ship {{ "address": {{ "city": "town {task[1]}" }} }}'


def test_each_turn_ends_with_what_it_should_have_had(page, tmp_path):
    edgeval = Edgeval(tmp_path)
    turns = [{"content": "And the capital?", "target": "Paris", "match": "exact"}]
    edgeval.write_lines("talk.jsonl", [shipping_task(0) | {"follow_up_turns": turns}])
    edgeval(f"run talk.jsonl --model {Compat(lambda *_: Turn(text='No.')).attach(edgeval)}")
    page.open(f"{written(edgeval)}#of-task=t0")
    page.one("dialog .answer")
    assert page.texts("dialog .message") == [
        "user town 0",
        "assistant thinking No.",
        'written No such call. expected ship { "address": { "city": "town 0" } }',
        "user And the capital?",
        "assistant thinking No.",
        'expected answer target: "Paris" match: "exact"',
    ]


def test_scores_have_drops_unfinished_replies_explanations_and_their_own_notes(page, study):
    page.open(f"{study.url}#{NESTING}")
    board = page.table("#leaderboard table")
    assert [(line["rank"], line["unfinished"]) for line in board] == [("1", ""), ("2", "1 1 cut off"), ("", "")]
    [row] = [row for row in study.json("table --suite nesting") if row["temperature"] == 1]
    for group in row["groups"][1:]:
        mean, low, high = (round(100 * group["drop"][end]) for end in ("mean", "low", "high"))
        assert page.table("#groups table")[1][f"drop to {group['group']}"].startswith(f"{mean} ({low} to {high})")
    assert [line["replies"] for line in page.table("#latency table")] == ["100", "100"]
    assert "Imported rows" not in page.text("body")

    page.follow("trips")
    page.shows(".notes", "Imported rows")
    page.follow("sycophancy")
    page.shows("#measures", "flip rate")
    assert "less the contradicted" not in page.text("#measures")
    page.all("#measures .term")[page.texts("#measures .term").index("flip rate")].click()
    assert "less the contradicted" in page.text("#measures")


def test_rewrites_stand_side_by_side_under_the_verdict(page, study):
    page.open(f"{study.url}#suite=shipping&view=rewrites")
    assert page.text(".verdict").startswith("Use flat: its gain is confirmed. On 10 held-out tasks")
    lines = page.table("section table")
    assert [(line["form"], line["score"]) for line in lines] == [("as-is", "0% 0/20"), ("flat", "100% 20/20")]


def test_the_curve_is_that_of_the_command_and_has_no_measured_point(page, study):
    page.open(f"{study.url}#suite=talk")
    assert len(page.all("#temperature .point")) == 2 and not page.all("#curve .point, #temperature .estimate")
    assert page.all("#curve .estimate")
    page.one("#curve summary").click()
    sizes = [line["effective size"] for line in page.table("#curve table")]
    points = study.json("curve --suite talk")
    assert sizes == ["" if it["score"] is None else str(round(it["effective_sample_size"])) for it in points]


def test_any_two_rows_are_compared_as_the_command_does(page, study):
    page.open(f"{study.url}#{NESTING}&view=compare")
    assert [line["task"] for line in page.table("#flipped table")] == ["001-trains-flat", "002-transfers-depth3"]
    page.choose("b", "oracle, scripted")
    page.shows(".verdict", "is better than")
    [result] = study.json(f"compare {study.weak},temp=0 oracle --suite nesting")
    [line] = page.table("#comparison table")
    assert line["difference"] == f"-20 ({round(100 * result['low'])} to {round(100 * result['high'])})"
    assert [line["ahead"] for line in page.table("#flipped table")] == ["B"] * result["b_better"]


def test_every_view_survives_copying_going_back_and_reloading(page, study):
    page.open(study.url)
    steps = [
        lambda: page.follow("nesting (en)", "nav"),
        lambda: page.follow("Errors"),
        lambda: page.choose("row", f"{study.weak}, temp 1"),
        lambda: page.choose("class", "copied_sibling"),
        lambda: page.follow("to_station", "#fields"),
        lambda: page.press(Keys.ESCAPE),
        lambda: page.follow("Tasks", "main nav"),
        lambda: page.choose("only", "those that every model fails"),
        lambda: page.follow("-depth4", "#tasks"),
    ]

    def seen():
        return page.text("main, dialog[open]")

    visited = [(page.driver.current_url, seen())]
    for step in steps:
        step()
        page.until(lambda: seen() != visited[-1][1])
        visited.append((page.driver.current_url, seen()))
    page.driver.refresh()
    for _, text in reversed(visited):
        page.until(lambda text=text: seen() == text)
        page.driver.back()
    for url, text in visited:
        page.open(url)
        page.until(lambda text=text: seen() == text)


def test_an_address_that_leads_nowhere_says_so(page, study):
    for end in ["suite=gone", f"{NESTING}&view=constructor", f"{NESTING}&view=errors&row=0", "episode=0"]:
        page.open(f"{study.url}#{end}")
        page.shows("main, dialog[open]", "This report has no such")


def test_the_keyboard_reaches_a_transcript_and_goes_on_after_its_thinking(page, study):
    page.open(f"{study.url}#{NESTING}&view=tasks")
    page.one("#find-task").send_keys("001-trains-d")
    page.until(lambda: len(page.all("#tasks tbody tr")) == 2)
    assert "find=001-trains-d" in page.driver.current_url
    page.press(Keys.TAB, Keys.TAB, Keys.TAB, Keys.ENTER)
    page.shows("dialog .head", "1 of 3")
    assert len(page.texts("dialog .across[open] li")) == 3
    page.one("dialog .message summary").click()
    for place in ["2 of 3", "3 of 3", "1 of 3"]:
        page.press(Keys.ARROW_RIGHT)
        page.shows("dialog .head", place)
    page.press(Keys.ESCAPE)
    page.until(lambda: not page.all("dialog[open]"))
    page.press(Keys.ARROW_DOWN, Keys.ARROW_RIGHT, Keys.ARROW_RIGHT, Keys.ENTER)
    page.shows("dialog[open] h2", f"001-trains-depth3 · {study.weak}, temp 1")


def test_a_point_opens_its_own_row_and_overlapping_ones_offer_a_choice(page, study):
    page.open(f"{study.url}#suite=trips+%28imported%29")
    page.click_at(page.one("#temperature .point[aria-label^='good, imported, temp 1'] circle"))
    page.shows("dialog[open] h2", "good, imported, temp 1")
    page.press(Keys.ESCAPE)
    page.until(lambda: not page.all("dialog[open]"))
    page.click_at(page.one("#cost .point circle"))
    assert page.texts("#cost .choice a") == ["good, imported, temp 0: 67%", "good, imported, temp 1: 67%"]
    page.press(Keys.ENTER)
    page.shows("dialog[open] h2", "good, imported, temp 0")


def test_search_finds_tasks_and_transcripts_and_text_stays_text(page, study):
    page.open(study.url)
    page.one("header input").send_keys("002-TRANSFERS", Keys.ENTER)
    page.shows("#found-tasks h3", "5 tasks")
    page.one("header input").clear()
    page.one("header input").send_keys(HOSTILE, Keys.ENTER)
    page.shows("#found-transcripts h3", "3 transcripts")
    page.follow("t2", "#found-transcripts")
    page.shows("dialog mark.match", HOSTILE)
    assert page.texts("dialog .written mark") == ['"Termini"']
    page.open(f'{study.url}#view=search&q={{"address":{{"city":"town 3"}}}}')
    page.shows("#found-transcripts h3", "1 transcript with")
    for view in ["scores", "errors", "tasks", "compare"]:
        page.open(f"{study.url}#suite=trips+%28imported%29&view={view}")
        assert HOSTILE in page.run("return document.body.querySelector('main').textContent")
        assert not page.all("img") and page.driver.title != "hit"


@pytest.mark.parametrize("width", [390, 1300])
def test_the_grid_scrolls_under_fixed_headings(page, wide, width):
    page.open(wide, width)
    box = page.one("#tasks .scroll")
    page.run("arguments[0].scrollIntoView(); arguments[0].scrollTo(900, 400)", box)
    edges = "return [...arguments].map((node) => node.getBoundingClientRect().toJSON())"
    frame, heading, name = page.run(edges, box, page.all("#tasks thead th")[12], page.all("#tasks tbody th")[25])
    assert page.run("return [arguments[0].scrollLeft, arguments[0].scrollTop]", box) == [900, 400]
    assert (heading["top"], name["left"]) == pytest.approx((frame["top"], frame["left"]), abs=1)
    assert heading["width"] > 80 and name["height"] < 40 and name["width"] < frame["width"] / 2


def test_printing_gives_the_summary_the_tables_and_the_charts_whole(page, study, wide, tmp_path):
    page.open(study.url)
    text = page.printed(tmp_path / "summary.pdf")
    for words in ["Main findings", "drop to depth4", "Use flat", "flip rate", "Estimated score", "copied_sibling"]:
        assert words in text
    assert text.count("Leaderboard") == 5 and "seconds for a scored episode" in text
    page.open(wide)
    text = page.printed(tmp_path / "grid.pdf")
    assert len(re.findall(r"\b[01]/1\b", text)) == 24 * 60 and "Models by suites" in text


def test_ten_thousand_episodes_are_drawn_a_page_at_a_time(page, large):
    for view in ["scores", "compare", "tasks"]:
        page.open(f"{large}#{NESTING}&view={view}")
        assert "10,000 episodes" in page.text("header") and len(page.all("*")) < 2000
    page.follow("Previous page")
    page.shows("#tasks", "951 to 1,000 of 1,000")
    page.all("#tasks tbody a")[-1].click()
    page.shows("dialog .body", "Passed: it made the expected calls")
    page.open(f"{large}#view=search&q=made+the+expected")
    page.shows("#found-transcripts h3", "5,000 transcripts")


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("name", BROWSERS)
def test_every_view_is_accessible_and_fits_the_screen(study, name, scheme):
    views = [
        "",
        NESTING,
        f"{NESTING}&view=errors&shape=depth3",
        f"{NESTING}&view=tasks&find=001",
        f"{NESTING}&view=compare",
        "suite=shipping&view=rewrites",
        "suite=talk",
        "view=search&q=town+1",
        "of-suite=nesting+%28en%29&of-task=001-trains-depth4",
    ]
    with Browser(name, scheme) as page:
        for width in [390, 1300]:
            page.open(study.url, width)
            paper = page.run("return getComputedStyle(document.body).backgroundColor")
            assert (int(re.findall(r"\d+", paper)[0]) > 128) == (scheme == "light")
            for view in views[1:] + views[:1]:
                before = page.text("main, dialog[open]")
                page.run("location.hash = arguments[0]", view)
                page.until(lambda before=before: page.text("main, dialog[open]") != before)
                assert page.run("return document.documentElement.scrollWidth") <= width, view
                assert page.violations() == [], view
