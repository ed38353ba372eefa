// Draws whatever the address names, and the same for printing.

// `prepare` unpacks what a view needs, so that drawing never has to wait.
const SUITE_VIEWS = new Map([
  ["scores", { name: "Scores", draw: scoresView }],
  ["errors", { name: "Errors", draw: errorsView }],
  ["tasks", { name: "Tasks", draw: tasksView }],
  ["rewrites", { name: "Rewrites", draw: rewritesView }],
  ["compare", { name: "Compare", draw: compareView, prepare: unpackComparisons }],
]);
const SUMMARY = { name: "Summary", draw: overview };
const SEARCH = { name: "Search", draw: searchView, prepare: (_, at) => searchTranscripts(at.q ?? "") };

const main = el("main");
const suiteTabs = el("nav", { class: "bar", "aria-label": "Suites" });
const searchBox = el("input", { type: "search", "aria-label": "Search tasks and transcripts", placeholder: "Search tasks and transcripts" });
const progress = el("span", { class: "faint", role: "status" });
const printed = el("div", { id: "printed" });

function chosenView(at) {
  if (at.view === "search") return { view: SEARCH };
  if (at.suite == null) return { view: SUMMARY };
  const suite = found(data.suites.find((own) => own.label === at.suite), "suite");
  return { suite, view: found(SUITE_VIEWS.get(at.view ?? "scores"), "view") };
}

const tab = (id, name, target, isCurrent) => el("a", { id, class: "control", href: target, "aria-current": isCurrent ? "page" : null }, name);

function heading({ suite, view }, at) {
  if (view === SEARCH) return el("h2", { tabindex: -1 }, `Search for “${at.q ?? ""}”`);
  if (!suite) return el("h2", { tabindex: -1 }, view.name);
  const viewTab = ([key, own]) => tab(`view-${key}`, own.name, viewOf(suite, key), own === view);
  return [
    el("h2", { tabindex: -1 }, suite.label),
    suite.summary && hint(suite.summary),
    notesView(suite.notes),
    !paper && el("nav", { class: "bar", "aria-label": "Views of this suite" }, [...SUITE_VIEWS].map(viewTab)),
  ];
}

function drawTabs({ suite, view }, at) {
  const suiteTab = (own, number) => tab(`suite-${number}`, own.label, viewOf(own, suite ? (at.view ?? "scores") : "scores"), own === suite);
  show(suiteTabs, tab("summary", SUMMARY.name, "#", view === SUMMARY), data.suites.map(suiteTab));
}

// Drawing replaces the control that was used, so its successor takes the focus and the caret.
function keepingFocus(draw) {
  const before = document.activeElement;
  draw();
  if (before.isConnected) return;
  const after = document.getElementById(before.id);
  if (after instanceof HTMLInputElement) after.setSelectionRange(before.selectionStart, before.selectionEnd);
  (after ?? main.querySelector("h2")).focus({ preventScroll: true });
}

let drawn = { address: null, chosen: {} };

async function drawView(at, isLatest) {
  const chosen = chosenView(at);
  show(progress, chosen.view === SEARCH && "Searching…");
  await chosen.view.prepare?.(chosen.suite, at);
  if (!isLatest()) return;
  const content = [heading(chosen, at), chosen.view.draw(chosen.suite, at)];
  keepingFocus(() => {
    drawTabs(chosen, at);
    show(main, content);
  });
  show(progress);
  searchBox.value = at.q ?? "";
  document.title = [chosen.suite?.label, chosen.view !== SUMMARY && chosen.view.name, data.title].filter(isShown).join(" · ");
  const isElsewhere = chosen.suite !== drawn.chosen.suite || chosen.view !== drawn.chosen.view;
  if (isElsewhere) scrollTo(0, 0);
  if (isElsewhere && at.at) document.getElementById(at.at)?.scrollIntoView();
  drawn = { address: href(at), chosen };
}

let requests = 0;

async function drawPage() {
  const request = ++requests;
  const isLatest = () => request === requests;
  const at = address();
  try {
    if (href(viewAddress()) !== drawn.address) await drawView(viewAddress(), isLatest);
    else show(progress);
  } catch (error) {
    if (!(error instanceof NotInReport)) throw error;
    drawn = { address: null, chosen: {} };
    drawTabs({}, at);
    show(main, el("h2", { tabindex: -1 }, "Not in this report"), el("p", {}, error.message));
  }
  if (isLatest()) await drawViewer(at, isLatest);
}

// The summary, and then the present view whole. From the summary or the scores, every suite's tables and charts.
function printedViews() {
  const { suite, view = SUMMARY } = drawn.chosen;
  const at = viewAddress();
  const summary = [heading({ view: SUMMARY }), overview()];
  if (view !== SUMMARY && view.draw !== scoresView) return [summary, el("article", {}, heading({ suite, view }, at), view.draw(suite, at))];
  const ofSuite = (own) => el("article", {}, heading({ suite: own }), scoresView(own, at), commonestMistakes(own), own.rewrites.length > 0 && rewritesView(own));
  return [summary, data.suites.map(ofSuite)];
}

function drawForPrinting() {
  if (dialog.open) {
    const transcript = viewer.body.cloneNode(true);
    for (const part of transcript.querySelectorAll("details")) part.open = true;
    return show(printed, el("h2", {}, viewer.title.textContent), hint(viewer.place.textContent), transcript);
  }
  paper = { meanings: new Map() };
  const views = printedViews();
  const meanings = [...paper.meanings].map(([name, meaning]) => el("p", {}, el("b", {}, `${name}: `), meaning));
  show(printed, views, section(null, "What the measures mean", el("div", { class: "meanings" }, meanings)));
  paper = null;
}

function search(event) {
  event.preventDefault();
  go(href({ view: "search", q: searchBox.value }));
}

const searchForm = el("form", { class: "bar", role: "search", submit: search }, progress, searchBox, el("button", { class: "control" }, "Search"));
const titles = el("div", {}, el("h1", {}, data.title), hint(`${counted(episodes.length, "episode")} · edgeval ${data.release}`));
fill(document.body, {}, [el("header", {}, el("div", { class: "top" }, titles, searchForm), suiteTabs), main, printed, dialog]);
addEventListener("hashchange", drawPage);
addEventListener("beforeprint", drawForPrinting);
addEventListener("afterprint", () => show(printed));
drawPage();
