// One suite is drawn at a time, and the address remembers which.

const main = el("main");
const tabs = data.suites.map((suite, at) => el("button", { class: "control", click: () => (location.hash = at + 1) }, suite.label));

function drawSuite() {
  const chosen = data.suites[location.hash.slice(1) - 1] ?? data.suites[0];
  if (!chosen) return show(main, hint("The store has no episodes."));
  tabs.forEach((tab, at) => tab.setAttribute("aria-pressed", data.suites[at] === chosen));
  const sets = [...groupBy(chosen.rows, (row) => row.task_set).values()];
  sets.sort(([a], [b]) => (a.score == null) - (b.score == null) || String(a.set).localeCompare(b.set));
  const suite = { ...chosen, sets, own: episodes.slice(...chosen.episodes) };
  show(main, leaderboard(suite), el("div", { class: "pair" }, temperatureChart(suite), costChart(suite)), schemaTrees(suite), taskGrid(suite));
}

document.title = data.title;
fill(document.body, {}, [
  el("h1", {}, data.title),
  hint(`${counted(episodes.length, "episode")} · edgeval ${data.release}`),
  data.notes.length > 0 && el("ul", { class: "notes" }, data.notes.map((note) => el("li", {}, note))),
  el("nav", { class: "bar", "aria-label": "Suites" }, tabs),
  main,
  dialog,
]);
addEventListener("hashchange", drawSuite);
drawSuite();
