// The forms of one model's tools side by side, under the verdict of `tune`.

function formsView(suite, { forms, verdict }, number) {
  const lines = forms.map((form) => ({ ...form, row: rowsById.get(form.row) }));
  const baseline = lines[0].row;
  const gain = ({ row, gain: difference }) => {
    if (!difference) return null;
    const evidence = link(viewOf(suite, "compare", { a: row.id, b: baseline.id }), counted(difference.pairs, "task"));
    return [differenceView(difference), el("small", {}, evidence)];
  };
  const commonest = ({ row }) => {
    const [mistake] = row.mistakes.toSorted((a, b) => b.count - a.count);
    if (!mistake || !row.isModel) return null;
    const target = viewOf(suite, "errors", { row: row.id });
    return [link(target, `${mistake.class} in `, fieldName(mistake)), " ", el("small", {}, `${mistake.count} of ${mistake.out_of} ${mistake.unit}`)];
  };
  const tokens = ({ row }) => row.input_tokens > 0 && row.score != null && figure(row.input_tokens / (row.episodes - row.errored));
  const columns = [
    column("form", ({ row, name }) => link(changed({ "of-row": row.id }), name), "name"),
    column("score", ({ row }) => scoreView(row)),
    column("gain", gain, "text"),
    column("flat errors", ({ row }) => shareView(row.flat_errors, row.flat_calls)),
    column("nested errors", ({ row }) => shareView(row.nested_errors, row.nested_calls)),
    column("tokens in", tokens),
    column("commonest mistake", commonest, "words"),
  ];
  const [advice, ...reasons] = verdict;
  const verdictView = advice
    ? el("div", { class: "verdict" }, el("p", {}, el("b", {}, advice)), reasons.map((line) => el("p", {}, prose(line))))
    : hint(prose("`edgeval tune` has given no verdict on these forms."));
  const heading = `Rewrites of ${baseline.name}`;
  return section(`rewrites-${number}`, heading, verdictView, table(heading, columns, lines), hint(prose(data.cautions.rewrites)));
}

function rewritesView(suite) {
  if (suite.rewrites.length > 0) return suite.rewrites.map((forms, at) => formsView(suite, forms, at + 1));
  return hint(prose("No model has been run on this suite both with its tools as they are and in another form. `edgeval tune` does that, and so does `run --schema as-is,flat`."));
}
