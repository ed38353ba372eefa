// A suite's scores: the leaderboard, its groups of tasks, its own measures, the charts and latency.

function unfinishedView(row) {
  if (row.unfinished === 0) return null;
  const target = changed({ "of-row": row.id, "of-ending": "unfinished" });
  return [link(target, figure(row.unfinished)), " ", el("small", {}, row.unfinishedReasons)];
}

// The ways to show a row's field, by the names that the list of columns gives them.
const FIELD_VIEWS = {
  count: (row, { field }) => String(row[field]),
  countUnlessZero: (row, { field }) => row[field] > 0 && String(row[field]),
  figure: (row, { field }) => figure(row[field]),
  share: (row, { field, total }) => shareView(row[field], row[total]),
  unfinished: unfinishedView,
};

const rowLink = (row) => link(changed({ "of-row": row.id }), row.name);

const scoreView = (row) => row.score != null && el("b", {}, shareView(row.passed, row.episodes - row.errored));

function board(label, rows) {
  const ranked = rows.filter((row) => row.isModel && row.score != null && !row.lopsided);
  const rank = (row) => ranked.includes(row) && String(1 + ranked.filter((other) => other.score > row.score).length);
  const passK = (row) => row.k > 1 && row.pass_k != null && [percent(row.pass_k), " ", el("small", {}, `k=${row.k}`)];
  const columns = [
    column("rank", rank),
    column("row", rowLink, "name"),
    column("where", (row) => row.where, "text"),
    column("score", scoreView),
    column("95% interval", scoreRangeView, "text"),
    column("pass^k", passK),
    ...data.columns.map((own) => column(own.heading, (row) => FIELD_VIEWS[own.view](row, own))),
  ];
  const byScore = [...rows].sort((a, b) => b.isModel - a.isModel || (b.score ?? -1) - (a.score ?? -1));
  return table(label, columns, byScore);
}

// Only rows with the same tasks are ranked together.
function leaderboard(suite) {
  const sets = [...groupBy(suite.rows, (row) => row.task_set).values()];
  sets.sort(([a], [b]) => (a.score == null) - (b.score == null) || String(a.set).localeCompare(b.set));
  const setView = (rows) => {
    const title = rows[0].score == null ? "No score" : rows[0].set && `Task set ${rows[0].set}`;
    return [title && el("h4", {}, title), board(title ?? "Leaderboard", rows)];
  };
  const advice = ["Where two intervals overlap, the order may be chance; a ", link(viewOf(suite, "compare"), "paired comparison"), " tests it."];
  return section("leaderboard", "Leaderboard", hint(advice), sets.map(setView));
}

// In `nesting` the groups are the shapes of one tool, and each has a paired drop from the flat one.
function groupsView(suite) {
  const rows = suite.models.length > 0 ? suite.models : suite.rows;
  const names = distinct(rows.flatMap((row) => row.groups.map((group) => group.group)));
  if (names.length < 2) return null;
  const cell = (row, name) => {
    const group = row.groups.find((own) => own.group === name);
    if (!group?.scored) return null;
    const score = link(changed({ "of-row": row.id, "of-group": name }), `${group.passed}/${group.scored}`);
    return group.drop ? [differenceView(group.drop), el("small", {}, score, ` passed, ${counted(group.drop.pairs, "pair")}`)] : [score, " passed"];
  };
  const ofGroup = (name) => {
    const hasDrop = suite.baseline != null && name !== suite.baseline;
    return column(hasDrop ? `drop to ${name}` : name, (row) => cell(row, name), "text", hasDrop ? meaningOf("drop") : null);
  };
  const heading = suite.baseline === "flat" ? "The cost of nesting" : "Scores by group of tasks";
  const unit = `Each drop is from ${suite.baseline}, in points, with its 95% interval. It is bold where the interval leaves out zero.`;
  return section("groups", heading, suite.baseline && hint(unit), table(heading, [column("row", (row) => row.name, "name"), ...names.map(ofGroup)], rows));
}

function measuresView(suite) {
  if (!suite.measures) return null;
  const heading = "The suite's own measures";
  const note = "These are the marks that the suite's scorer gave. Numbers are averaged, true and false become a share, and labels are counted.";
  return section("measures", heading, !suite.meanings && hint(note), textTable(heading, suite.measures, suite.meanings ?? {}));
}

function latencyView(suite) {
  if (!suite.latency) return null;
  const unit = hint("Times are in seconds: the median, and then the 95th percentile.");
  return section("latency", "Latency", unit, textTable("Latency", suite.latency, data.meanings));
}

function scoresView(suite, at) {
  const charts = el("div", { class: "pair" }, temperatureChart(suite), estimatedCurves(suite), costChart(suite, at));
  return [leaderboard(suite), groupsView(suite), measuresView(suite), charts, latencyView(suite)];
}
