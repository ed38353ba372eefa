// Measured scores against temperature, and against cost.

const MARGINS = { left: 58, right: 24, top: 10, bottom: 40 };
const CHART_HEIGHT = 250;
const SYMBOLS = ["●", "■", "▲", "◆"];
const COLOURS = 8;
// A click is for every point whose centre is within so many pixels of the nearest one's.
const OVERLAP_PIXELS = 10;
const REACH_PIXELS = 24;

// Round steps that divide 0 to `most` into about five.
function ticks(most) {
  const end = most || 1;
  const rough = end / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].map((multiple) => multiple * power).find((size) => size >= rough * 0.999);
  return Array.from({ length: Math.ceil(end / step - 1e-9) + 1 }, (_, at) => at * step);
}

// The scales of a chart, and a function that draws marks on its axes.
function frame(label, most) {
  const width = paper ? 480 : Math.min(600, document.body.clientWidth - 60);
  const marks = ticks(most);
  const x = (value) => MARGINS.left + (value / marks.at(-1)) * (width - MARGINS.left - MARGINS.right);
  const y = (score) => MARGINS.top + (1 - score) * (CHART_HEIGHT - MARGINS.top - MARGINS.bottom);
  const level = (score) => [
    svg("line", { class: "rule", x1: MARGINS.left - 14, x2: width - MARGINS.right + 14, y1: y(score), y2: y(score) }),
    svg("text", { x: MARGINS.left - 20, y: y(score) + 4, "text-anchor": "end" }, percent(score)),
  ];
  const axes = svg(
    "g",
    { "aria-hidden": true },
    [0, 0.25, 0.5, 0.75, 1].map(level),
    marks.map((mark) => svg("text", { x: x(mark), y: y(0) + 18, "text-anchor": "middle" }, figure(mark))),
    svg("text", { x: x(marks.at(-1) / 2), y: CHART_HEIGHT - 4, "text-anchor": "middle" }, label),
  );
  const draw = (attributes, ...children) => svg("svg", { viewBox: `0 0 ${width} ${CHART_HEIGHT}`, ...attributes }, axes, children);
  return { x, y, draw };
}

// A series is the rows of one task set that differ only in temperature. It looks the same in every chart.
function seriesOf(suite) {
  const bySet = (ids) => [...groupBy(ids.map((id) => rowsById.get(id)), (row) => row.task_set).values()];
  const all = suite.series.flatMap(bySet);
  all.sort(([a], [b]) => suite.rows.indexOf(a) - suite.rows.indexOf(b));
  return all.map((rows, at) => ({
    rows,
    name: rows[0].name.replace(/, temp [\d.e-]+/, ""),
    set: rows[0].set ? ` (task set ${rows[0].set})` : "",
    colour: `var(--c${at % COLOURS})`,
    symbol: SYMBOLS[(at + Math.floor(at / COLOURS)) % SYMBOLS.length],
  }));
}

function legend(entries) {
  const entry = ({ colour, symbol, name, set }) =>
    el("span", {}, el("span", { style: `color: ${colour}`, "aria-hidden": true }, symbol), ` ${name}${set}`);
  return el("div", { class: "legend" }, entries.map(entry));
}

// The points that a click may have meant, the nearest first.
function pointsAt(event) {
  const place = (point) => {
    const { x, y, width, height } = point.querySelector("circle").getBoundingClientRect();
    return { point, x: x + width / 2, y: y + height / 2 };
  };
  const apart = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);
  const click = { x: event.clientX, y: event.clientY };
  const all = [...event.currentTarget.querySelectorAll(".point")].map(place);
  all.sort((a, b) => apart(a, click) - apart(b, click));
  if (apart(all[0], click) > REACH_PIXELS) return [];
  return all.filter((other) => apart(other, all[0]) <= OVERLAP_PIXELS).map(({ point }) => point);
}

// Opens the point that was clicked. Where several overlap, it asks which in `choice`.
function pickPoint(event, choice) {
  // A key presses just the point that has the focus.
  if (event.detail === 0) return;
  event.preventDefault();
  const near = pointsAt(event);
  const item = (point) => el("li", {}, link(point.getAttribute("href"), point.getAttribute("aria-label")));
  show(choice, near.length > 1 && [el("p", {}, "Several rows are at this point. Which one?"), el("ul", {}, near.map(item))]);
  choice.querySelector("a")?.focus();
  if (near.length === 1) go(near[0].getAttribute("href"));
}

// `place` gives a row's position across the chart, or null. Series by temperature are joined by lines.
function scoreChart(suite, label, place, isJoined) {
  const isDrawn = (row) => row.score != null && place(row) != null;
  const all = seriesOf(suite)
    .map((series) => ({ ...series, rows: series.rows.filter(isDrawn) }))
    .filter((series) => series.rows.length > 0);
  const rows = all.flatMap((series) => series.rows);
  const others = suite.rows.length - rows.length;
  const note = others > 0 && hint(`Not drawn: ${counted(others, "row")} with no score, or no ${label}.`);
  if (rows.length === 0) return note;

  const { x, y, draw } = frame(label, Math.max(...rows.map(place)));
  const seriesView = ({ rows: own, colour, symbol }, at) => {
    // Series are nudged apart, so that intervals at one temperature do not hide each other.
    const nudge = isJoined ? (at - (all.length - 1) / 2) * Math.min(6, 24 / all.length) : 0;
    const across = (row) => x(place(row)) + nudge;
    const whisker = (row) => svg("line", { class: "whisker", x1: across(row), x2: across(row), y1: y(row.score_low), y2: y(row.score_high), stroke: colour });
    const point = (row) => {
      const name = `${row.name}: ${percent(row.score)}`;
      return svg(
        "a",
        { class: "point", href: changed({ "of-row": row.id }), "aria-label": name },
        svg("title", {}, name),
        svg("circle", { cx: across(row), cy: y(row.score), r: 8 }),
        svg("text", { x: across(row), y: y(row.score), style: `fill: ${colour}` }, symbol),
      );
    };
    const path = own.map((row) => `${across(row)},${y(row.score)}`).join(" ");
    return [isJoined && svg("polyline", { points: path, stroke: colour }), own.map(whisker), own.map(point)];
  };
  const choice = el("div", { class: "choice" });
  const attributes = { role: "group", "aria-label": `Score against ${label}`, click: (event) => pickPoint(event, choice) };
  return [draw(attributes, all.map(seriesView)), choice, legend(all), note];
}

function temperatureChart(suite) {
  const chart = scoreChart(suite, "temperature", (row) => row.temperature, true);
  return section("temperature", "Measured score against temperature", chart);
}

function costChart(suite, at) {
  const units = ["dollars", "joules", "seconds"].filter((unit) => suite.rows.some((row) => row[unit] != null));
  if (units.length === 0) return null;
  const unit = units.includes(at.unit) ? at.unit : units[0];
  const perEpisode = (row) => (row[unit] == null ? null : row[unit] / (row.episodes - row.errored));
  const control = units.length > 1 && bar(chooser("Unit of cost", "unit", units.map((name) => [name, name]), unit));
  return section("cost", "Score against cost", scoreChart(suite, `${unit} for a scored episode`, perEpisode, false), control);
}
