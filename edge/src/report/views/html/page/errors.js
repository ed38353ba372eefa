// One row's mistakes, from its worst field on, as `edgeval errors` counts them.

const MISTAKES_IN_A_SUMMARY = 10;
const BLAMES = { template: "the chat template's fault", limit: "due to a limit" };

// In a suite that varies the shape of its tools, that is the task's group.
function shapesOf(episode, tool) {
  if (episode.row.inSuite.baseline) return [episode.group].filter(isShown);
  const called = episode.calls.map(([number]) => data.shapes[number]);
  return distinct(called.filter((shape) => shape.tool === tool).map(nestingOf));
}

// Each with the shapes that it occurs in.
function rankedMistakes(row) {
  const ranked = row.mistakes.map((mistake) => ({ ...mistake, shapes: new Set() }));
  const byId = new Map(ranked.map((mistake) => [mistake.id, mistake]));
  for (const episode of row.own) {
    // A sweep that was still running may have added an episode since the mistakes were counted.
    for (const mistake of episode.mistakes.map((id) => byId.get(id)).filter(isShown)) {
      for (const shape of shapesOf(episode, mistake.tool)) mistake.shapes.add(shape);
    }
  }
  return ranked;
}

const fieldName = (mistake) => (mistake.path === "$" ? "the whole call" : el("code", {}, mistake.path));

function mistakesTable(row, mistakes) {
  const field = (mistake) => link(changed({ "of-row": row.id, "of-mistake": mistake.id }), fieldName(mistake));
  const count = (mistake) => [el("b", {}, figure(mistake.count)), ` of ${figure(mistake.out_of)} ${mistake.unit}`];
  const inField = (mistake) => mistake.inField > mistake.count && el("small", {}, `${figure(mistake.inField)} in all classes`);
  const what = (mistake) => [mistake.detail, BLAMES[mistake.blame] && el("b", {}, ` (${BLAMES[mistake.blame]})`)];
  const columns = [
    column("rank", (mistake) => String(mistake.rank), null, null),
    column("field", field, "name"),
    column("count", (mistake) => [count(mistake), inField(mistake)], "text"),
    column("tool", (mistake) => mistake.tool || "any tool", "text"),
    column("shape", (mistake) => [...mistake.shapes].join(", "), "text"),
    column("class", (mistake) => term(mistake.class, meaningOf(mistake.class)), "text"),
    column("what happens", what, "words"),
    column("recovered", (mistake) => mistake.recovered > 0 && figure(mistake.recovered)),
    column("misfiled", (mistake) => mistake.misfiled > 0 && figure(mistake.misfiled)),
  ];
  return table(`Mistakes of ${row.name}`, columns, mistakes);
}

function noMistakes(row) {
  if (row.score == null) return hint("No episode of this row was scored.");
  const failed = row.episodes - row.errored - row.passed;
  if (failed === 0) return hint("This row has no mistake in any call.");
  return hint("This row has no mistake in any call, but ", link(changed({ "of-row": row.id }), `${counted(failed, "episode")} failed`), ".");
}

function errorsView(suite, at) {
  if (suite.models.length === 0) return hint("Only scripts were run on this suite, and their mistakes are left out.");
  const worstCount = (row) => row.mistakes[0]?.inField ?? 0;
  const worst = suite.models.reduce((most, row) => (worstCount(row) > worstCount(most) ? row : most));
  const row = chosenRow(at.row, suite.models, worst);
  const all = rankedMistakes(row);
  const isWanted = (mistake) => (!at.class || mistake.class === at.class) && (!at.shape || mistake.shapes.has(at.shape));
  const { items, pager } = paged(all.filter(isWanted), at);
  const filter = (label, name, values) => {
    const options = distinct([...values, at[name]].filter(isShown)).sort();
    return chooser(label, name, [["", "all"], ...options.map((value) => [value, value])], at[name]);
  };
  const controls = bar(
    chooser("Row", "row", rowOptions(suite.models), row.id, { class: null, shape: null, trees: null }),
    filter("Class", "class", all.map((mistake) => mistake.class)),
    filter("Shape", "shape", all.flatMap((mistake) => [...mistake.shapes])),
  );
  const list = all.length === 0 ? noMistakes(row) : (mistakesTable(row, items) ?? hint("No mistake fits these filters."));
  const advice = hint("A field opens its transcripts, with the expected call beside the written one. Scripts are left out.");
  const inShape = row.own.filter((episode) => !at.shape || !suite.baseline || episode.group === at.shape);
  return [section("fields", `Worst fields of ${row.name}`, controls, advice, list, pager), schemaTrees(row, inShape, at)];
}

// For the printed summary.
function commonestMistakes(suite) {
  const ofRow = (row) => {
    const first = rankedMistakes(row).slice(0, MISTAKES_IN_A_SUMMARY);
    const part = first.length < row.mistakes.length && `: the first ${first.length} of ${row.mistakes.length}`;
    return [el("h4", {}, row.name, part), mistakesTable(row, first)];
  };
  const faulty = suite.models.filter((row) => row.mistakes.length > 0);
  return faulty.length > 0 && section(null, "Worst fields", faulty.map(ofRow));
}
