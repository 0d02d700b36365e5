const COLOURS = ["#2563eb", "#ea580c", "#059669", "#9333ea", "#dc2626", "#0891b2", "#a16207", "#db2777"];
const MOST_ROWS = 500;
const runs = JSON.parse(byId("runs").textContent);
runs.forEach((run, at) => {
  run.colour = COLOURS[at % COLOURS.length];
  for (const point of run.points) point.run = run;
});
const [first] = runs;
const axes = [...new Set(runs.flatMap((run) => run.axes))];
const lowerIsBetter = (name) => !["val", "test"].includes(name) || ["rmse", "mae"].includes(first.metric);
let chosen = first.points.find((point) => point.id === first.picked);
let sorting = { name: "val", rising: lowerIsBetter("val") };

function draw(id, traces, layout) {
  const axis = (own) => ({ gridcolor: "#edf0f4", zeroline: false, automargin: true, ...own });
  const common = { margin: { l: 60, r: 16, t: 12, b: 48 }, font: { family: "system-ui, sans-serif" }, hovermode: "closest", showlegend: false };
  const options = { responsive: true, displaylogo: false, modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]] };
  return Plotly.react(id, traces, { ...common, ...layout, xaxis: axis(layout.xaxis), yaxis: axis(layout.yaxis) }, options);
}

// The points that none beats on these two axes, in order across.
function staircase(points, x, y) {
  const loss = (point, name) => point.values[name] * (lowerIsBetter(name) ? 1 : -1);
  const kept = [];
  for (const point of points.toSorted((a, b) => loss(a, x) - loss(b, x) || loss(a, y) - loss(b, y)))
    if (!kept.length || loss(point, y) < loss(kept.at(-1), y)) kept.push(point);
  return kept;
}

function span(values, log) {
  const scaled = log ? values.filter((value) => value > 0).map(Math.log10) : values;
  const [low, high] = [Math.min(...scaled), Math.max(...scaled)];
  const margin = 0.12 * (high - low || Math.abs(high) || 1);
  return [low - margin, high + margin];
}

function drawFront() {
  const [x, y, log] = [byId("x").value, byId("y").value, byId("log").checked];
  const placed = (points) => points.filter((point) => point.values[x] != null && point.values[y] != null);
  const trace = (points, style) => ({
    points,
    x: points.map((point) => point.values[x]),
    y: points.map((point) => point.values[y]),
    hovertext: points.map((point) => `${point.id}<br>${literal(point.summary)}`),
    hoverinfo: "text+x+y",
    mode: "markers",
    showlegend: false,
    ...style,
  });
  const traces = runs.flatMap(({ points: every, colour, name }) => {
    const points = placed(every);
    const [front, baselines] = [points.filter((point) => point.front), points.filter((point) => point.baseline)];
    baselines.sort((a, b) => a.values[x] - b.values[x]);
    const others = points.filter((point) => !point.front);
    return [
      trace(others, { marker: { color: colour, opacity: 0.25, size: 6, symbol: others.map((point) => (point.status === "ok" ? "circle" : "x")) } }),
      trace(staircase(front, x, y), { mode: "lines", hoverinfo: "skip", line: { color: colour, shape: "hv", width: 1.5 } }),
      trace(baselines, { mode: "markers+text", text: baselines.map((point) => point.baseline), textposition: baselines.map((_, at) => (at % 2 ? "top center" : "bottom center")), marker: { color: "white", size: 11, symbol: "diamond", line: { color: colour, width: 1.5 } } }),
      trace(front, { name: literal(name), showlegend: true, marker: { color: colour, size: 10, line: { color: "white", width: 1 } } }),
    ];
  });
  traces.push(trace(placed([chosen]), { hoverinfo: "skip", marker: { symbol: "circle-open", size: 20, color: "#1c2430" } }));
  const limits = runs.flatMap((run) => run.limits).filter(([name]) => name === x || name === y);
  const shapes = limits.map(([name, relation, value]) => ({
    type: "line",
    ...(name === x ? { x0: value, x1: value, yref: "paper", y0: 0, y1: 1 } : { y0: value, y1: value, xref: "paper", x0: 0, x1: 1 }),
    line: { color: "#dc2626", dash: "dash", width: 1.5 },
    label: { text: literal(`limit ${relation} ${value}`), textposition: "start", font: { color: "#dc2626" } },
  }));
  const marked = placed(runs.flatMap((run) => run.points.filter((point) => point.front || point.baseline || point === chosen)));
  const range = (name, inLogs) => byId("zoom").checked && marked.length > 1
    ? span([...marked.map((point) => point.values[name]), ...limits.filter(([limited]) => limited === name).map((limit) => limit[2])], inLogs)
    : undefined;
  return draw("front", traces, {
    xaxis: { title: { text: literal(label(x, first)) }, type: log ? "log" : "linear", minorloglabels: "complete", range: range(x, log) },
    yaxis: { title: { text: literal(label(y, first)) }, range: range(y, false) },
    shapes,
    showlegend: runs.length > 1,
    legend: { orientation: "h", y: 1.08 },
  });
}

function drawTable() {
  const numbers = [...new Set(["val", "test", ...runs.flatMap((run) => run.objectives), "size_bytes", byId("x").value, byId("y").value])];
  const value = (point, name) => ({ id: point.id, design: point.summary })[name] ?? point.values[name];
  const points = runs.flatMap((run) => run.points).filter((point) => point.front || byId("all").checked);
  points.sort((a, b) => {
    const [one, other] = [value(a, sorting.name), value(b, sorting.name)];
    if (one == null || other == null) return (one == null) - (other == null);
    return ((one > other) - (one < other)) * (sorting.rising ? 1 : -1);
  });
  const heading = (name) => {
    const onclick = () => {
      sorting = { name, rising: sorting.name === name ? !sorting.rising : lowerIsBetter(name) };
      drawTable();
    };
    const order = sorting.name !== name ? "none" : sorting.rising ? "ascending" : "descending";
    return html("th", { class: numbers.includes(name) ? "number" : "", "aria-sort": order }, html("button", { onclick }, label(name, first)));
  };
  const row = (point) =>
    html("tr", { class: point === chosen ? "chosen" : "", tabindex: 0, onclick: () => choose(point), onkeydown: (event) => { if (event.key === "Enter") choose(point); } },
      html("td", { title: point.run.name }, dot(point.run), point.id),
      numbers.map((name) => html("td", { class: "number" }, number(point.values[name]))),
      html("td", {}, point.summary));
  byId("points").replaceChildren(
    html("thead", {}, html("tr", {}, ["id", ...numbers, "design"].map(heading))),
    html("tbody", {}, points.slice(0, MOST_ROWS).map(row)));
  byId("shown").textContent = points.length > MOST_ROWS ? `the first ${MOST_ROWS} of ${number(points.length)}` : "";
}

function drawProgress() {
  const traces = runs.flatMap((run) => [
    { x: run.points.map((point) => point.values.elapsed_s), y: run.points.map((point) => point.values.val), mode: "markers", hoverinfo: "skip", marker: { color: run.colour, opacity: 0.2, size: 4 } },
    { x: run.progress.map(([seconds]) => seconds), y: run.progress.map(([, score]) => score), mode: "lines", hoverinfo: "x+y", line: { color: run.colour, shape: "hv" } },
  ]);
  const typical = runs.map((run) => run.points.map((point) => point.values.val).sort((a, b) => a - b)[run.points.length >> 1]);
  const range = span([...typical, ...runs.flatMap((run) => run.progress.map(([, score]) => score))], false);
  return draw("progress", traces, { xaxis: { title: { text: "seconds" } }, yaxis: { title: { text: `best ${label("val", first)}` }, range } });
}

function drawGenes() {
  const traces = runs.filter((run) => run.importance.length).map(({ importance, colour }) => {
    const top = importance.slice(0, 8);
    return { type: "bar", orientation: "h", x: top.map(([, share]) => share), y: top.map(([gene]) => literal(gene.replace("_", " "))), hoverinfo: "x", marker: { color: colour } };
  });
  if (!traces.length) return byId("genes").append(html("p", { class: "quiet" }, "Too few models were trained to say."));
  return draw("genes", traces, { xaxis: { title: { text: "share of what explains the score" }, tickformat: ".0%" }, yaxis: { autorange: "reversed" } });
}

function choose(point) {
  chosen = point;
  byId("detail").replaceChildren(detail(point));
  drawTable();
  return drawFront();
}

const dot = (run) => html("span", { class: "dot", style: `background: ${run.colour}` });
for (const run of runs) {
  const outcomes = Object.entries(run.outcomes).filter(([status]) => status !== "ok").map(([status, count]) => `${count} ${status}`);
  const parts = [run.strategy, `${number(run.models)} models in ${Math.round(run.progress.at(-1)[0])} s`,
    `${run.points.filter((point) => point.front).length} on the front`, ...outcomes, ...run.limits.map((limit) => limit.join(""))];
  byId("overview").append(html("p", { class: "quiet" }, dot(run), runs.length > 1 && `${run.name}: `, parts.join(" · ")));
}
for (const [id, usual] of [["x", first.objectives[0]], ["y", "val"]]) {
  byId(id).append(...axes.map((name) => html("option", { value: name }, label(name, first))));
  byId(id).value = usual;
}
for (const id of ["x", "y", "log", "zoom", "all"]) byId(id).onchange = () => choose(chosen);
Promise.all([choose(chosen), drawProgress(), drawGenes()]).then(() => {
  byId("front").on("plotly_click", ({ points: [hit] }) => choose(hit.data.points[hit.pointIndex]));
  document.body.dataset.ready = "yes";
});
