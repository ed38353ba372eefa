// Any two rows, task by task, as `edgeval compare` tests them.

const isImported = (row) => row.variant.endsWith("imported");

// A suite's own rows, and those that another harness ran on a suite of the same name.
function comparableRows(suite) {
  const [own] = suite.rows;
  const isKin = (row) => row.inSuite !== suite && row.suite === own.suite && (isImported(row) || isImported(own));
  return [...suite.rows, ...[...rowsById.values()].filter(isKin)];
}

// By default, the two best models.
function chosenPair(suite, at) {
  const rows = comparableRows(suite);
  const usual = [...rows].sort((a, b) => b.isModel - a.isModel || (b.score ?? -1) - (a.score ?? -1));
  const a = chosenRow(at.a, rows, usual.find((row) => row.id !== at.b) ?? rows[0]);
  const b = chosenRow(at.b, rows, usual.find((row) => row !== a) ?? a);
  return [a, b];
}

async function unpackComparisons(suite, at) {
  const [a] = chosenPair(suite, at);
  if (a.comparisons) a.unpackedComparisons ??= await unpack(a.comparisons);
}

// The tasks that both rows have a score on, and on which they differ: from A's largest lead to B's.
function flippedTasks(a, b) {
  const [ofA, ofB] = [a, b].map((row) => groupBy(row.own, (episode) => episode.task.name));
  const flipped = [];
  for (const [name, own] of ofA) {
    const sides = [own, ofB.get(name) ?? []];
    const [first, second] = sides.map((list) => passesOf(list).rate);
    if (first != null && second != null && first !== second) flipped.push({ name, sides, lead: first - second });
  }
  return flipped.sort((one, other) => other.lead - one.lead);
}

function flippedView(a, b, at) {
  const { items, pager } = paged(flippedTasks(a, b), at);
  const side = (row, number) => {
    const cell = ({ sides }) => passesView(sides[number], taskTarget(sides[number][0].task, row));
    return column(`${"AB"[number]}: ${row.name}`, cell, "cell", null);
  };
  const columns = [
    column("task", ({ name, sides }) => link(taskTarget(sides[0][0].task), name), "name"),
    column("ahead", ({ lead }) => (lead > 0 ? "A" : "B"), "text"),
    ...[a, b].map(side),
  ];
  const list = table("Tasks that flipped", columns, items, "grid") ?? hint("The rows have the same score on every task that they share.");
  return section("flipped", "Tasks that flipped", pager, list);
}

function comparisonView(a, b) {
  if (a === b) return hint("Choose two different rows.");
  if (!a.comparisons) return hint(prose(`This suite has too many rows for the page to hold every test. Run \`edgeval compare ${a.setup} ${b.setup}\`.`));
  const result = a.unpackedComparisons[b.id];
  if (!result) return hint("These rows have no scored task in common, or are of different variants of the suite.");
  const columns = [
    column("tasks", () => figure(result.tasks), "name"),
    column("A's score", () => percent(result.score_a)),
    column("B's score", () => percent(result.score_b)),
    column("difference", () => differenceView({ mean: result.difference, low: result.low, high: result.high }), "text"),
    column("A ahead", () => figure(result.a_better)),
    column("B ahead", () => figure(result.b_better)),
    column("p-value", () => (result.p_value < 0.001 ? "<0.001" : result.p_value.toFixed(3))),
  ];
  const verdict = el("div", { class: "verdict" }, result.remarks.map((line) => el("p", {}, prose(line))));
  return [verdict, table("The paired test", columns, [result])];
}

function compareView(suite, at) {
  const rows = comparableRows(suite);
  if (rows.length < 2) return hint("This suite has only one row, so there is nothing to compare.");
  const [a, b] = chosenPair(suite, at);
  const options = rows.map((row) => [row.id, row.inSuite === suite ? row.name : `${row.name}, on ${row.inSuite.label}`]);
  const controls = bar(chooser("A", "a", options, a.id, { b: b.id }), chooser("B", "b", options, b.id, { a: a.id }));
  const names = paper && el("p", {}, `A is ${a.name}, and B is ${b.name}.`);
  const hasResult = a !== b && (!a.comparisons || b.id in a.unpackedComparisons);
  return [section("comparison", "Paired comparison", controls, names, comparisonView(a, b)), hasResult && flippedView(a, b, at)];
}
