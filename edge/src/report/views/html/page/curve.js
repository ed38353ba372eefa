// A local model's estimated score at temperatures that were never run. It has a chart of its own, so
// that no estimate can pass for a measurement.

// The stretches of a curve between the temperatures that have no estimate.
function stretches(curve) {
  const all = [[]];
  for (const point of curve.points) {
    if (point.score == null) all.push([]);
    else all.at(-1).push(point);
  }
  return all.filter((stretch) => stretch.length > 0);
}

function estimateChart(curves) {
  const { x, y, draw } = frame("temperature", Math.max(...curves.map((curve) => curve.points.at(-1).temperature)));
  // An estimate with no neighbour is given some width, or it could not be seen.
  const places = (stretch) => (stretch.length > 1 ? stretch.map((point) => [point, 0]) : [-4, 4].map((shift) => [stretch[0], shift]));
  const path = (stretch, field) => places(stretch).map(([point, shift]) => `${x(point.temperature) + shift},${y(point[field])}`);
  const stretchView = (stretch, colour) => {
    const outline = [...path(stretch, "score_high"), ...path(stretch, "score_low").reverse()];
    return [
      svg("polygon", { class: "band", points: outline.join(" "), fill: colour, stroke: colour }),
      svg("polyline", { class: "estimate", points: path(stretch, "score").join(" "), stroke: colour }),
    ];
  };
  const marks = curves.map((curve) => stretches(curve).map((stretch) => stretchView(stretch, curve.colour)));
  return [draw({ role: "img", "aria-label": "Estimated score against temperature; the table below has its figures" }, marks), legend(curves)];
}

function estimateTable(curve) {
  const reason = (point) => point.reason && [point.reason, point.suggested_run && ["; run with ", el("code", {}, point.suggested_run)]];
  const columns = [
    column("temperature", (point) => String(point.temperature), "name"),
    column("estimated score", (point) => point.score != null && `~${percent(point.score)}`),
    column("95% interval", (point) => range(point.score_low, point.score_high)),
    column("effective size", (point) => point.score != null && figure(Math.round(point.effective_sample_size))),
    column("why there is no estimate", reason, "words"),
  ];
  const basis = `${counted(curve.episodes, "episode")} of ${counted(curve.tasks, "task")}, run at ${curve.temperatures.join(", ")}`;
  return details(`${curve.name}: from ${basis}`, table(`Estimates for ${curve.name}`, columns, curve.points));
}

function estimatedCurves(suite) {
  if (suite.curves.length === 0) return null;
  const all = seriesOf(suite);
  const styled = (curve) => {
    const { name, colour } = all.find((series) => series.rows.some((row) => row.id === curve.row));
    return { ...curve, name, colour, set: "", symbol: "- -" };
  };
  const curves = suite.curves.map(styled);
  const drawn = curves.filter((curve) => stretches(curve).length > 0);
  return section(
    "curve",
    "Estimated score against temperature",
    drawn.length > 0 ? estimateChart(drawn) : hint("These runs are too few for any estimate."),
    hint("Nothing here was measured. The stored episodes are reweighted to each temperature, and a band is a 95% interval."),
    curves.some((curve) => curve.lacksLikelihoods) && hint(prose("Some likelihoods are not stored. Run `edgeval curve` once, and write the report again.")),
    curves.map(estimateTable),
  );
}
