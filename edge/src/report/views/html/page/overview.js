// The first view: every model on every suite, and the main findings.

function overviewCell(id) {
  const row = rowsById.get(id);
  if (!row) return null;
  const scored = row.episodes - row.errored;
  const remarks = [
    row.errored > 0 && `${figure(row.errored)} errored`,
    row.unfinished > 0 && `${figure(row.unfinished)} unfinished`,
    row.set && `task set ${row.set}`,
  ];
  const style = scored > 0 ? blend("--fail", "--pass", row.score) : null;
  const target = viewOf(row.inSuite, "scores");
  const counts = [`${figure(row.passed)}/${figure(scored)}`, ...remarks.filter(isShown)].join(", ");
  return el("a", { class: "passes", href: target, style }, el("b", {}, percent(row.score) || "no score"), " ", el("small", {}, counts));
}

function findingsView(suite) {
  const item = ({ text, evidence }) => {
    const target = href({ suite: suite.label, ...evidence });
    return el("li", {}, text, " ", !paper && link(target, "See the evidence"));
  };
  return [el("h4", {}, suite.label), el("ul", { class: "findings" }, suite.findings.map(item))];
}

function overview() {
  if (data.suites.length === 0) return hint("The store has no episodes.");
  const ofSuite = (suite, at) => column(suite.label, (line) => overviewCell(line.cells[at]), "cell", suite.summary);
  const columns = [column("model", (line) => line.name, "name"), ...data.suites.map(ofSuite)];
  const hasSets = [...rowsById.values()].some((row) => row.set);
  return [
    notesView(data.notes),
    el(
      "div",
      { class: "pair" },
      section(
        "models",
        "Models by suites",
        hint("Each figure is the share of episodes that passed.", hasSets && " Rows of different task sets ran different tasks."),
        table("Models by suites", columns, data.overview, "grid"),
      ),
      section("findings", "Main findings", data.suites.map(findingsView), hint(data.cautions.findings)),
    ),
  ];
}
