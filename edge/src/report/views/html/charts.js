// Score against temperature, and against cost.

const PLOT = { width: 600, height: 250, left: 44, right: 24, top: 10, bottom: 40 };
const SYMBOLS = ["●", "■", "▲", "◆"];

// A round step that divides 0 to `most` into about five.
function ticks(most) {
  const rough = (most || 1) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].map((multiple) => multiple * power).find((size) => size >= rough * 0.999);
  return Array.from({ length: Math.ceil((most || 1) / step - 1e-9) + 1 }, (_, at) => at * step);
}

function axes(marks, label, x, y) {
  const level = (score) => [
    svg("line", { class: "rule", x1: PLOT.left, x2: PLOT.width - PLOT.right, y1: y(score), y2: y(score) }),
    svg("text", { x: PLOT.left - 8, y: y(score) + 4, "text-anchor": "end" }, percent(score)),
  ];
  return [
    [0, 0.25, 0.5, 0.75, 1].map(level),
    marks.map((mark) => svg("text", { x: x(mark), y: y(0) + 18, "text-anchor": "middle" }, figure(mark))),
    svg("text", { x: x(marks.at(-1) / 2), y: PLOT.height - 4, "text-anchor": "middle" }, label),
  ];
}

// A series is one model's rows on one task set, which differ in temperature.
function chart(suite, rows, label, place, isJoined) {
  const seriesOf = (row) => row.series + row.task_set;
  const [known, all] = [[...new Set(suite.rows.map(seriesOf))], [...groupBy(rows, seriesOf)]];
  const marks = ticks(Math.max(...rows.map(place)));
  const x = (value) => PLOT.left + 14 + (value / marks.at(-1)) * (PLOT.width - PLOT.left - PLOT.right - 14);
  const y = (score) => PLOT.top + (1 - score) * (PLOT.height - PLOT.top - PLOT.bottom);
  const look = (key) => ({ colour: `var(--c${known.indexOf(key) % 8})`, symbol: SYMBOLS[(known.indexOf(key) + (known.indexOf(key) >> 3)) % 4] });
  const draw = ([key, own], at) => {
    const { colour, symbol } = look(key);
    // Series are nudged apart, so that intervals at one temperature do not hide each other.
    const across = (row) => x(place(row)) + (isJoined ? (at - (all.length - 1) / 2) * Math.min(6, 24 / all.length) : 0);
    const point = (row) =>
      svg(
        "g",
        { class: "point", click: () => openRow(suite, row) },
        svg("title", {}, `${row.name}: ${percent(row.score)} at ${figure(place(row))}`),
        svg("line", { x1: across(row), x2: across(row), y1: y(row.score_low), y2: y(row.score_high), stroke: colour, opacity: 0.45, "stroke-width": 2 }),
        svg("text", { x: across(row), y: y(row.score), "text-anchor": "middle", "dominant-baseline": "central", style: `fill: ${colour}; font-size: 15px` }, symbol),
      );
    const path = [...own].sort((a, b) => place(a) - place(b)).map((row) => `${across(row)},${y(row.score)}`);
    return [isJoined && svg("polyline", { points: path.join(" "), fill: "none", stroke: colour, "stroke-width": 2 }), own.map(point)];
  };
  const entry = ([key, [row]]) =>
    el("span", {}, el("span", { style: `color: ${look(key).colour}` }, look(key).symbol), " ", row.name.replace(/, temp [\d.e-]+/, ""), row.set && ` (task set ${row.set})`);
  const attributes = { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": `Score against ${label}` };
  return [svg("svg", attributes, axes(marks, label, x, y), all.map(draw)), el("div", { class: "legend" }, all.map(entry))];
}

function plotOf(suite, field, label, place, isJoined) {
  const scored = suite.rows.filter((row) => row.score != null);
  const rows = scored.filter((row) => row[field] != null);
  const others = scored.length - rows.length;
  return [
    rows.length > 0 && chart(suite, rows, label, place, isJoined),
    others > 0 && hint(`Not drawn: ${counted(others, "row")} with no ${field}.`),
  ];
}

function temperatureChart(suite) {
  const plot = plotOf(suite, "temperature", "temperature", (row) => row.temperature, true);
  return el("section", { id: "temperature" }, el("h2", {}, "Score against temperature"), plot);
}

function costChart(suite) {
  const units = ["dollars", "joules", "seconds"].filter((unit) => suite.rows.some((row) => row[unit] != null));
  const plot = el("div", {}, hint("No row has a cost."));
  const draw = (at) => show(plot, plotOf(suite, units[at], `${units[at]} for a scored episode`, (row) => row[units[at]] / (row.episodes - row.errored), false));
  if (units.length > 0) draw(0);
  return el("section", { id: "cost" }, el("h2", {}, "Score against cost ", units.length > 1 && chooser("Unit of cost", units, 0, draw)), plot);
}
