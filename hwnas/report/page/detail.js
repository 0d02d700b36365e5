const bitsColour = (bits) => (bits == null ? "#e5e7eb" : bits > 4 ? "#bfdbfe" : bits > 2 ? "#a7f3d0" : "#fde68a");

function layerBox(layer) {
  const options = Object.entries(layer.options ?? {}).map(([name, value]) => `${name} ${value}`);
  const parts = [...options, layer.skip && "skip", layer.norm && `${layer.norm} norm`, layer.activation, layer.merge];
  const bits = [["weight_bits", "W"], ["activation_bits", "A"], ["message_bits", "M"]]
    .filter(([name]) => layer[name])
    .map(([name, letter]) => letter + layer[name]);
  return {
    title: `${layer.kind} ${layer.width ?? ""}`,
    note: parts.filter(Boolean).join(", "),
    badge: bits.join(" ") || "float",
    colour: bitsColour(layer.weight_bits ?? layer.activation_bits),
    reads: layer.reads,
  };
}

function diagram(design) {
  const steps = design.feature_steps?.join(", ");
  const boxes = [{ title: "features", note: steps && `with ${steps}`, colour: "white" }, ...design.layers.map(layerBox)];
  if (design.readout) boxes.push({ title: `${design.readout} readout`, note: "and two linear maps", colour: "white" });
  const [left, width, height, pitch] = [56, 340, 38, 52];
  const drawn = boxes.flatMap((box, at) => {
    const top = at * pitch + 1;
    const lines = (box.reads ?? (at ? [at - 1] : [])).map((source) => {
      const [from, bulge] = [source * pitch + height / 2, Math.max(left - 16 * (at - source), 0)];
      const path = source === at - 1
        ? `M${left + width / 2} ${top - pitch + height} V${top} m-4 -6 l4 6 l4 -6`
        : `M${left} ${from} C${bulge} ${from} ${bulge} ${top + height / 2} ${left} ${top + height / 2} m-6 -4 l6 4 l-6 4`;
      return svg("path", { d: path });
    });
    return [
      ...lines,
      svg("rect", { x: left, y: top, width, height, rx: 7, fill: box.colour, stroke: "#9aa3b2" }, svg("title", {}, box.note)),
      svg("text", { x: left + 10, y: top + (box.note ? 16 : 23), "font-weight": 600 }, box.title),
      svg("text", { x: left + 10, y: top + 31, "font-size": 11 }, box.note?.slice(0, 58)),
      svg("text", { x: left + width - 10, y: top + 16, "text-anchor": "end" }, box.badge),
    ];
  });
  const size = `0 0 ${left + width + 8} ${(boxes.length - 1) * pitch + height + 2}`;
  return svg("svg", { class: "diagram", viewBox: size, role: "img", "aria-label": "architecture" }, drawn);
}

function bar(name, share, text) {
  const fill = html("div", { style: `width: ${100 * Math.min(Math.max(share, 0), 1)}%` });
  return html("div", { class: "bar", title: name },
    html("span", {}, name), html("div", { class: "track" }, fill), html("span", { class: "number" }, text));
}

function members(point) {
  const shares = Object.entries(point.design.ensemble.members);
  const largest = Math.max(...shares.map(([, share]) => share));
  return shares.map(([model, share]) => {
    const member = point.run.points.find((each) => each.model === model);
    return bar(member?.summary ?? model, share / largest, `${Math.round(100 * share)}%`);
  });
}

function breakdown(figures) {
  const parts = figures.operators?.map((each) => [each.stage.replace(/\..*/, ""), each.operator, each.ms])
    ?? figures.layers?.map((each) => [each.name.replace(/\..*/, ""), each.kind, each.cycles]);
  if (!parts) return html("p", { class: "quiet" }, "hwnas profile gives this point's breakdown.");
  const sums = Map.groupBy(parts, ([layer, kind]) => (layer === kind ? kind : `${layer}: ${kind}`));
  const rows = [...sums].map(([name, group]) => [name, group.reduce((sum, part) => sum + part[2], 0)]);
  const largest = Math.max(...rows.map(([, amount]) => amount));
  return rows.map(([name, amount]) => bar(name, amount / largest, `${number(amount)} ${figures.layers ? "cycles" : "ms"}`));
}

function origin(figures) {
  const parts = {
    measured: [`on ${figures.device}`, figures.runtime, `threads: ${figures.threads}`, `${number(figures.repeats)} repeats`,
      `spread ${(100 * figures.spread).toFixed(1)}%`],
    predicted: [`for ${figures.device}`, figures.runtime, figures.extrapolated && "beyond the calibrated sizes"],
    analytic: [figures.clock_mhz && `at ${figures.clock_mhz} MHz (${figures.clock_source})`],
  };
  return html("p", { class: "quiet" }, html("b", {}, figures.source), " ", (parts[figures.source] ?? []).filter(Boolean).join(", "));
}

function target(point, name, figures) {
  const board = Object.entries(point.run.boards[name] ?? {}).filter(([, total]) => total);
  const genes = Object.entries(point.accelerators[name] ?? {}).map(([gene, value]) => `${gene}=${value}`);
  return [
    html("h3", {}, name, figures.latency_ms != null && ` · ${number(figures.latency_ms)} ms`),
    origin(figures),
    figures.latency_ms != null && point.commands.length > 0 && breakdown(figures),
    board.length > 0 && html("h3", {}, "Use of the board"),
    board.map(([kind, total]) => bar(`${kind.toUpperCase()}, of ${number(total)}`, figures[kind] / total,
      `${number(figures[kind])} · ${Math.round((100 * figures[kind]) / total)}%`)),
    genes.length > 0 && html("p", { class: "quiet" }, genes.join(" ")),
  ];
}

function scoresOrigin(point) {
  if (!point.commands.length) return "The scores were looked up in a table.";
  const seeds = point.seeds > 1 ? `the median of ${point.seeds} seeds` : "one training";
  const model = point.design.ensemble ? "Its weights were fitted on the validation items." : `The model is ${seeds}.`;
  if (point.folds) return `${model} The test score is the mean of ${point.folds.scores.length} folds, ± ${point.folds.std.toPrecision(2)}.`;
  return point.values.test == null ? `${model} Only the front is tested.` : `${model} Both scores are of its own predictions.`;
}

function detail(point) {
  const tile = (name) => html("div", {}, html("b", {}, number(point.values[name])), html("span", { class: "quiet" }, label(name, point.run)));
  const training = Object.entries(point.design.training ?? {}).map(([name, value]) => `${name.replace("_", " ")} ${value}`);
  return html("div", {},
    html("h2", {}, point.id, point.baseline && ` · ${point.baseline}`, point.front ? " · on the front" : ""),
    point.reason && html("p", { class: "warning" }, `${point.status}: ${point.reason}`),
    html("div", { class: "tiles" }, ["val", "test", "size_bytes"].map(tile)),
    html("p", { class: "quiet" }, scoresOrigin(point)),
    html("h3", {}, point.design.ensemble ? point.summary : "Architecture"),
    point.design.ensemble ? members(point) : diagram(point.design),
    html("p", { class: "quiet" }, training.join(", ")),
    Object.entries(point.costs).map(([name, figures]) => target(point, name, figures)),
    point.commands.length > 0 && html("h3", {}, "Export"),
    point.commands.map((command) => html("pre", {}, command)));
}
