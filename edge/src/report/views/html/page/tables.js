// Tables. On screen a wide one scrolls, and on paper it is cut into several.

const COLUMNS_ON_PAPER = 12;

// `kind` is a class for its cells; the column of the kind `name` has the lines' headings.
const column = (heading, cell, kind, meaning = meaningOf(heading)) => ({ heading, cell, kind, meaning });

function tableElement(columns, className) {
  const heading = (own) => el("th", { scope: "col", class: own.kind }, term(own.heading, own.meaning));
  const cell = (own, at) => {
    const isName = own.kind === "name";
    return el(isName ? "th" : "td", { scope: isName ? "row" : null, class: own.kind }, own.cells[at]);
  };
  const lines = columns[0].cells.map((_, at) => el("tr", {}, columns.map((own) => cell(own, at))));
  return el("table", { class: className }, el("thead", {}, el("tr", {}, columns.map(heading))), el("tbody", {}, lines));
}

// A column that is empty in every line is left out.
function table(label, columns, items, className = "board") {
  if (items.length === 0) return null;
  const filled = (own) => ({ ...own, cells: items.map(own.cell) });
  const shown = columns.map(filled).filter((own) => own.cells.some(isShown) || own.kind === "cell");
  if (!paper) return el("div", { class: "scroll", role: "group", "aria-label": label, tabindex: 0 }, tableElement(shown, className));
  const parts = [shown.splice(0, COLUMNS_ON_PAPER)];
  const name = columns.find((own) => own.kind === "name");
  while (shown.length > 0) parts.push([filled(name), ...shown.splice(0, COLUMNS_ON_PAPER - 1)]);
  return parts.map((part) => tableElement(part, className));
}

// For cells that are already text, with their headings first.
function textTable(label, [headings, ...lines], meanings) {
  const name = column(headings[0], (line) => term(line[0], meaningOf(line[0], meanings)), "name");
  const other = (heading, at) => column(heading, (line) => line[at + 1], null, meaningOf(heading, meanings));
  return table(label, [name, ...headings.slice(1).map(other)], lines);
}

const shareView = (count, all) => all > 0 && [percent(count / all), " ", el("small", {}, `${figure(count)}/${figure(all)}`)];

// A dot and its interval, on a line from 0 to 1. The figures stand beside it for a screen reader.
function intervalView(value, low, high, className = "") {
  const band = el("span", { style: `left: ${100 * low}%; width: ${100 * (high - low)}%` });
  const dot = el("b", { style: `left: ${100 * value}%` });
  return el("span", { class: `interval ${className}`, "aria-hidden": true }, band, dot);
}

function scoreRangeView(row) {
  if (row.score == null) return null;
  return el("span", { class: "beside" }, intervalView(row.score, row.score_low, row.score_high), range(row.score_low, row.score_high));
}

// On a line from -1 to 1, with a tick at 0. It is bold where the interval leaves out 0.
function differenceView(difference) {
  if (!difference) return null;
  const [mean, low, high] = [difference.mean, difference.low, difference.high].map((share) => (share + 1) / 2);
  const isClear = difference.low > 0 || difference.high < 0;
  return el("span", { class: "beside" }, intervalView(mean, low, high, "signed"), el(isClear ? "b" : "span", {}, points(difference)));
}

// A link that is coloured by the share of these episodes that passed.
function passesView(list, target, attributes = {}) {
  const { passed, scored, rate } = passesOf(list);
  const style = scored > 0 ? blend("--fail", "--pass", rate) : null;
  return el("a", { class: "passes", href: target, style, ...attributes }, scored > 0 ? `${passed}/${scored}` : "no score");
}
