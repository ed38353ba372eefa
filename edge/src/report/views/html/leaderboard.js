// The rows by score. Only rows with the same tasks are ranked together.

function intervalView({ score, score_low: low, score_high: high }) {
  const [band, dot] = [`left: ${100 * low}%; width: ${100 * (high - low)}%`, `left: ${100 * score}%`];
  return score != null && el("div", { class: "interval" }, el("span", { style: band }), el("b", { style: dot }));
}

const shareView = (count, all) => all > 0 && [percent(count / all), el("small", {}, `${figure(count)}/${figure(all)}`)];

// The ways to show a field, by the names that the list of columns gives them.
const VIEWS = {
  count: (count) => String(count),
  countUnlessZero: (count) => count > 0 && String(count),
  figure: (amount) => figure(amount),
  share: shareView,
};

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
    ...data.columns.map(({ heading, field, view, total }) => [heading, (row) => VIEWS[view](row[field], row[total])]),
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
