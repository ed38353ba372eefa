// The grid of tasks by rows, with the hardest tasks first.

const GRID_STEPS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

const includesText = (text, wanted) => text.toLowerCase().includes(wanted.toLowerCase());

const taskTarget = (task, row) => changed({ "of-suite": task.suite.label, "of-task": task.name, "of-row": row?.id });

// Tab goes from task to task, since a page may have a thousand cells. The arrow keys reach those.
function moveInGrid(event) {
  const cell = event.target.closest("tbody :is(th, td)");
  if (!cell || !Object.hasOwn(GRID_STEPS, event.key) || event.altKey || event.metaKey) return;
  const [down, across] = GRID_STEPS[event.key];
  const lines = cell.closest("tbody").rows;
  let line = cell.parentElement.sectionRowIndex + down;
  let place = cell.cellIndex + across;
  // A row that did not run the task has an empty cell.
  while (lines[line]?.cells[place]?.childElementCount === 0) {
    line += down;
    place += across;
  }
  lines[line]?.cells[place]?.firstElementChild.focus();
  event.preventDefault();
}

function taskGrid(suite, tasks) {
  const lines = tasks.map((task) => ({ task, byRow: groupBy(task.episodes, (episode) => episode.row) }));
  const name = ({ task }) => el("a", { href: taskTarget(task), class: task.isFailedByAll ? "failed" : null }, task.name);
  const ofRow = (row) => {
    const cell = ({ task, byRow }) => byRow.has(row) && passesView(byRow.get(row), taskTarget(task, row), { tabindex: -1 });
    return column(row.name, cell, "cell", null);
  };
  return el("div", { keydown: moveInGrid }, table("Tasks by rows", [column("task", name, "name"), ...suite.rows.map(ofRow)], lines, "grid"));
}

const TASK_FILTERS = new Map([
  ["", ["all tasks", () => true]],
  ["some-fail", ["those that some model fails", (task) => task.episodes.some((episode) => episode.row.isModel && episode.passed === false)]],
  ["all-fail", ["those that every model fails", (task) => task.isFailedByAll]],
]);

function tasksView(suite, at) {
  const [, isWanted] = TASK_FILTERS.get(at.only) ?? TASK_FILTERS.get("");
  const tasks = suite.tasks.filter((task) => isWanted(task) && includesText(task.name, at.find ?? ""));
  const { items, pager } = paged(tasks, at);
  const input = (event) => event.isComposing || goInPlace(changed({ find: event.target.value, page: null }));
  const find = el("input", { id: "find-task", type: "search", value: at.find, input, compositionend: input });
  const filters = [...TASK_FILTERS].map(([value, [text]]) => [value, text]);
  return section(
    "tasks",
    "Tasks by rows",
    hint(`Hardest first; ${suite.headline}. A task opens its episodes in all rows, and a cell those of one.`),
    bar(el("span", { class: "chooser" }, el("label", { for: find.id }, "Find a task"), find), chooser("Show", "only", filters, at.only)),
    pager,
    items.length > 0 ? taskGrid(suite, items) : hint("No task fits these filters."),
  );
}
