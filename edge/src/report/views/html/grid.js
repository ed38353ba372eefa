// Tasks by rows, with the hardest tasks first.

function cellView(suite, own) {
  if (!own) return el("td");
  const [scored, passed] = [own.filter((one) => one.passed != null).length, own.filter((one) => one.passed).length];
  const style = scored > 0 ? blend("--fail", "--pass", passed / scored) : "background: var(--page)";
  return el("td", {}, el("button", { style, click: () => openEpisodes(suite, own) }, scored > 0 ? `${passed}/${scored}` : "outage"));
}

function taskGrid(suite) {
  const [byTask, holder] = [groupBy(suite.own, (episode) => episode.task), el("div", { class: "scroll" })];
  const tasks = suite.tasks.map(([name, isFailedByAll], at) => ({ name, isFailedByAll, at }));
  const line = ({ name, isFailedByAll, at }) => {
    const byRow = groupBy(byTask.get(at) ?? [], (episode) => episode.row);
    const heading = el("th", { scope: "row", class: isFailedByAll ? "failed" : null }, name);
    return el("tr", {}, heading, suite.rows.map((_, row) => cellView(suite, byRow.get(row))));
  };
  const draw = (wanted) => {
    const body = el("tbody");
    const more = paged(body, tasks.filter((task) => task.name.toLowerCase().includes(wanted.toLowerCase())), 25, line);
    const headings = el("tr", {}, el("th"), suite.rows.map((row) => el("th", { scope: "col" }, row.name)));
    show(holder, el("table", { class: "grid" }, el("thead", {}, headings), body), more);
  };
  draw("");
  const filter = el("input", { type: "search", placeholder: "Find a task", "aria-label": "Find a task", input: (event) => draw(event.target.value) });
  return el(
    "section",
    { id: "tasks" },
    el("h2", {}, "Tasks"),
    hint(`Hardest first; ${suite.headline}. A cell opens its transcripts.`),
    tasks.length > 25 && el("div", { class: "bar" }, filter),
    holder,
  );
}
