// The rows by score. Only rows with the same tasks are ranked together.

function intervalView({ score, score_low: low, score_high: high }) {
  const [band, dot] = [`left: ${100 * low}%; width: ${100 * (high - low)}%`, `left: ${100 * score}%`];
  return score != null && el("div", { class: "interval" }, el("span", { style: band }), el("b", { style: dot }));
}

const shareView = (count, all) => all > 0 && [percent(count / all), el("small", {}, `${figure(count)}/${figure(all)}`)];

function boardView(suite, rows) {
  const ranked = rows.filter((row) => row.where !== "scripted" && row.score != null && !row.lopsided);
  const rank = (row) => ranked.includes(row) && String(1 + ranked.filter((other) => other.score > row.score).length);
  const columns = [
    ["", rank],
    ["row", (row) => el("button", { class: "link", click: () => openRow(suite, row) }, row.name), "text name"],
    ["where", (row) => row.where, "text"],
    ["score", (row) => row.score != null && el("b", {}, shareView(row.passed, row.episodes - row.errored))],
    ["", intervalView],
    ["95% interval", (row) => row.score != null && `${Math.round(100 * row.score_low)}–${Math.round(100 * row.score_high)}%`],
    ["pass^k", (row) => row.k > 1 && row.pass_k != null && [percent(row.pass_k), el("small", {}, `k=${row.k}`)]],
    ["flat errors", (row) => shareView(row.flat_errors, row.flat_calls)],
    ["nested errors", (row) => shareView(row.nested_errors, row.nested_calls)],
    ["outages", (row) => String(row.errored)],
    ["unfit", (row) => row.unfit > 0 && String(row.unfit)],
    ["tokens out", (row) => figure(row.output_tokens)],
    ["seconds", (row) => figure(row.seconds)],
    ["dollars", (row) => figure(row.dollars)],
    ["joules", (row) => figure(row.joules)],
  ].filter(([, cell]) => rows.some(cell));
  const line = (row) => el("tr", {}, columns.map(([, cell, kind]) => el("td", { class: kind }, cell(row))));
  const headings = el("tr", {}, columns.map(([heading, , kind]) => el("th", { class: kind }, heading)));
  const lines = [...rows].sort((a, b) => (b.score ?? -1) - (a.score ?? -1)).map(line);
  return el("div", { class: "scroll" }, el("table", { class: "board" }, el("thead", {}, headings), el("tbody", {}, lines)));
}

function measuresView([headings, ...lines]) {
  const line = (tag) => (cells) => el("tr", {}, cells.map((cell, at) => el(tag, { class: at === 0 ? "text name" : null }, cell)));
  const table = el("table", { class: "board", id: "measures" }, el("thead", {}, line("th")(headings)), el("tbody", {}, lines.map(line("td"))));
  return [el("h3", {}, "The suite's own measures"), el("div", { class: "scroll" }, table)];
}

function leaderboard(suite) {
  const title = (row) => (row.score == null ? "No score" : row.set && `Task set ${row.set}`);
  return el(
    "section",
    { id: "leaderboard" },
    el("h2", {}, "Leaderboard"),
    hint("Intervals are clustered by task. Where two overlap, the order may be chance; edgeval compare tests it."),
    suite.sets.map((rows) => [title(rows[0]) && el("h3", {}, title(rows[0])), boardView(suite, rows)]),
    suite.measures && measuresView(suite.measures),
  );
}
