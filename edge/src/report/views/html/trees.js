// Each tool's schema as a tree, coloured by the share of its calls with an error in that field.

function tallyShapes(own) {
  const tallies = new Map();
  for (const episode of own) {
    for (const [shape, ...faulty] of episode.calls) {
      if (!tallies.has(shape)) tallies.set(shape, { shape, calls: [], wrong: 0, errors: data.shapes[shape].fields.map(() => []) });
      const tally = tallies.get(shape);
      tally.calls.push(episode);
      tally.wrong += faulty.length > 0;
      for (const field of faulty) tally.errors[field].push(episode);
    }
  }
  return [...tallies.values()].sort((a, b) => b.wrong - a.wrong || b.calls.length - a.calls.length);
}

function treeView(suite, { shape, calls, errors }) {
  const root = el("div", { class: "tree" });
  // The element that holds each depth's latest field.
  const holders = [];
  data.shapes[shape].fields.forEach(({ name, path, depth, kind, optional }, field) => {
    const [wrong, rate] = [errors[field], errors[field].length / calls.length];
    const click = () => openEpisodes(suite, new Set(wrong.length > 0 ? wrong : calls), { shape, field });
    // Even a rare error must show.
    const style = rate > 0 ? blend("--card", "--fail", 0.2 + 0.8 * rate) : null;
    const button = el(
      "button",
      { class: "field", title: path, style, click },
      el(depth === 0 ? "b" : "span", { class: "code" }, name),
      el("span", { class: "kind" }, kind, optional && ", optional"),
      el("span", { class: rate > 0 ? "count" : "count faint" }, `${wrong.length}/${calls.length}`, rate > 0 && ` · ${percent(rate)}`),
    );
    holders[depth] = depth === 0 ? root : el("li");
    holders[depth].append(button);
    const parent = holders[depth - 1];
    if (parent) (parent.lastChild.tagName === "UL" ? parent.lastChild : parent.appendChild(el("ul"))).append(holders[depth]);
  });
  return root;
}

function schemaTrees(suite) {
  const holder = el("div");
  const draw = (choice) => {
    const tallies = tallyShapes(suite.own.filter((episode) => choice === 0 || episode.row === choice - 1));
    const trees = el("div", { class: "trees" });
    show(holder, trees, paged(trees, tallies, 9, (tally) => treeView(suite, tally)), tallies.length === 0 && hint("No tool was called."));
  };
  const errors = suite.rows.map((row) => row.flat_errors + row.nested_errors);
  const worst = Math.max(...errors) > 0 ? 1 + errors.indexOf(Math.max(...errors)) : 0;
  draw(worst);
  return el(
    "section",
    { id: "fields" },
    el("h2", {}, "Errors by field ", chooser("Row", ["all rows together", ...suite.rows.map((row) => row.name)], worst, draw)),
    hint("Calls with an error in each field, out of all calls of that tool. A field opens the transcripts, with the wrong value marked."),
    holder,
  );
}
