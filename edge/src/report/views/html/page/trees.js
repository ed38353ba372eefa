// Each tool's schema as a tree, coloured by the share of its calls with an error in each field.

function tallyShapes(list) {
  const tallies = new Map();
  for (const episode of list) {
    for (const [number, ...faulty] of episode.calls) {
      const shape = data.shapes[number];
      if (!tallies.has(shape)) tallies.set(shape, { shape, calls: 0, wrong: 0, groups: new Set(), errors: shape.fields.map(() => 0) });
      const tally = tallies.get(shape);
      tally.calls += 1;
      tally.wrong += faulty.length > 0;
      tally.groups.add(episode.group);
      for (const field of faulty) tally.errors[field] += 1;
    }
  }
  return [...tallies.values()].sort((a, b) => b.wrong - a.wrong || b.calls - a.calls);
}

const nestingOf = (shape) => (shape.fields.some((field) => field.depth > 1) ? "nested" : "flat");

function fieldView(row, { shape, calls, errors }, number) {
  const { name, path, depth, kind, optional } = shape.fields[number];
  const rate = errors[number] / calls;
  const parts = [
    el(depth === 0 ? "b" : "span", { class: "code" }, name),
    el("span", { class: "kind" }, kind, optional && ", optional"),
    el("span", { class: "count" }, `${errors[number]}/${calls}`, rate > 0 && ` · ${percent(rate)}`),
  ];
  if (rate === 0) return el("span", { class: "field", title: path }, parts);
  // Even a rare error must show.
  const style = blend("--card", "--fail", 0.2 + 0.8 * rate);
  const target = changed({ "of-row": row.id, "of-schema": shape.id, "of-field": number });
  return el("a", { class: "field", title: path, style, href: target }, parts);
}

function treeView(row, tally) {
  const shapeName = row.inSuite.baseline ? [...tally.groups].join(", ") : nestingOf(tally.shape);
  const root = el("div", { class: "tree" }, el("h4", {}, `${tally.shape.tool}, ${shapeName}`));
  // The element that holds each depth's latest field.
  const holders = [];
  tally.shape.fields.forEach(({ depth }, number) => {
    holders[depth] = depth === 0 ? root : el("li");
    holders[depth].append(fieldView(row, tally, number));
    const parent = holders[depth - 1];
    if (!parent) return;
    if (parent.lastChild.tagName !== "UL") parent.append(el("ul"));
    parent.lastChild.append(holders[depth]);
  });
  return root;
}

// `list` has those of the row's episodes that the filters leave.
function schemaTrees(row, list, at) {
  const faulty = tallyShapes(list).filter((tally) => tally.wrong > 0);
  if (faulty.length === 0) return null;
  const { items, pager } = paged(faulty, at, "trees");
  return section(
    "schemas",
    "The errors on each schema",
    hint("Calls with an argument error in each field, out of all calls under that schema. Schemas with no error are left out."),
    pager,
    el("div", { class: "trees" }, items.map((tally) => treeView(row, tally))),
  );
}
