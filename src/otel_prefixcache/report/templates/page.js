"use strict";

const curves = JSON.parse(document.getElementById("curves").textContent);
const buttons = [...document.querySelectorAll("#sessions button")];
const CACHE_ORDER = ["settings", "tools", "system", "context", "history", "tail"];
let current = 0;

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
// Plotly reads tags and %{templates} in labels, so users' text is escaped first.
const plain = (text) => text.replace(/[&<>%]/g, (c) => `&#${c.charCodeAt(0)};`);
const explain = (miss) => plain([miss.cause, miss.path].filter(Boolean).join(" at "));

function draw(id, curve, traces, yaxis, emptyText) {
  const axis = { gridcolor: colour("line"), zeroline: false, automargin: true };
  const span = curve.turn.at(-1) - curve.turn[0];
  const layout = {
    margin: { l: 56, r: 8, t: 24, b: 34 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { color: colour("muted"), family: "system-ui, sans-serif", size: 11 },
    barmode: "stack",
    bargap: span > 100 ? 0 : 0.15,
    hovermode: "closest",
    showlegend: true,
    legend: { orientation: "h", traceorder: "normal", x: 1, xanchor: "right", y: 1, yanchor: "bottom" },
    xaxis: {
      ...axis,
      showgrid: false,
      visible: !emptyText,
      title: { text: "turn", standoff: 2 },
      range: [curve.turn[0] - 0.6, curve.turn.at(-1) + 0.6],
      ...(span < 15 && { dtick: 1 }),
    },
    yaxis: { ...axis, visible: !emptyText, fixedrange: true, ...yaxis },
    annotations: emptyText ? [{ text: emptyText, xref: "paper", yref: "paper", showarrow: false }] : [],
  };
  Plotly.react(id, emptyText ? [] : traces, layout, { displayModeBar: false, responsive: true });
}

function line(curve, values, format) {
  const hovertemplate = `turn %{x}: ${format}<extra>%{text}</extra>`;
  const missed = curve.turn.flatMap((_, i) => (curve.miss?.[i] ? [i] : []));
  return [
    {
      x: curve.turn, y: values, text: "", hovertemplate: `turn %{x}: ${format}<extra></extra>`,
      mode: values.length > 100 ? "lines" : "lines+markers", showlegend: false,
      line: { color: colour("read") },
    },
    {
      x: missed.map((i) => curve.turn[i]), y: missed.map((i) => values[i]),
      text: missed.map((i) => explain(curve.miss[i])), hovertemplate,
      name: "miss", mode: "markers", marker: { color: colour("bad"), size: 8, symbol: "diamond" },
    },
  ];
}

function stackedTokens(curve) {
  const written = curve.written ?? [];
  const uncached = curve.input.map((total, i) =>
    total === null ? null : Math.max(0, total - curve.read[i] - (written[i] ?? 0)));
  return [["read", curve.read], ["written", written], ["uncached", uncached]]
    .filter(([, values]) => values.some(Boolean))
    .map(([name, y]) => ({
      type: "bar", name, x: curve.turn, y, marker: { color: colour(name), line: { width: 0 } },
      hovertemplate: `turn %{x}: %{y:,} ${name}<extra></extra>`,
    }));
}

// History and tail change on every healthy turn, so a break is marked by the miss's own layer.
function layerState(curve, layer, i) {
  const miss = curve.miss[i];
  if (miss?.layer === layer) return "broke here";
  if (!curve.layers[layer][i] || layer === "settings") return null;
  if (layer === "tail") return "new";
  if (miss) {
    const broke = CACHE_ORDER.indexOf(miss.layer);
    return CACHE_ORDER.indexOf(layer) < broke && curve.read[i] ? "intact" : "lost";
  }
  return curve.read[i] === 0 || (i === 0 && !curve.read[i]) ? "new" : "intact";
}

function layerMap(curve) {
  const layers = CACHE_ORDER.filter((layer) => curve.turn.some((_, i) => layerState(curve, layer, i)));
  const states = { intact: "read", new: "uncached", "broke here": "bad", lost: "lost" };
  const traces = Object.entries(states).map(([state, shade]) => {
    const cells = layers.flatMap((layer, row) =>
      curve.turn.flatMap((turn, i) => (layerState(curve, layer, i) === state ? [{ turn, row, i }] : [])));
    return {
      type: "bar", name: state, offset: -0.45, width: 0.9,
      marker: { color: colour(shade), line: { width: 0 } },
      x: cells.map((cell) => cell.turn), y: cells.map(() => 0.9), base: cells.map((cell) => cell.row - 0.45),
      hovertext: cells.map(({ turn, row, i }) =>
        `turn ${turn}, ${layers[row]}: ${state}${curve.miss[i] ? `<br>${explain(curve.miss[i])}` : ""}`),
      hoverinfo: "text",
    };
  });
  const rows = layers.map((_, row) => row);
  return [traces, { tickvals: rows, ticktext: layers, range: [layers.length - 0.5, -0.5], showgrid: false }];
}

function choose(index) {
  current = index;
  const curve = curves[index];
  const cut = curve.turns > curve.turn.length ? ` (its last ${curve.turn.length} turns)` : "";
  document.getElementById("chosen").textContent = curve.id + cut;
  buttons.forEach((button, i) => button.setAttribute("aria-current", i === index));

  const unless = (values, text) => (values.some((value) => value !== null) ? "" : text);
  const ratios = curve.read.map((read, i) =>
    read === null || !curve.input[i] ? null : Math.min(1, read / curve.input[i]));
  draw("ratio", curve, line(curve, ratios, "%{y:.1%}"), { tickformat: ".0%", range: [-0.06, 1.06] },
    unless(ratios, "The provider reported no cache reads."));
  draw("ttft", curve, line(curve, curve.ttft, "%{y:.3f} s"), { ticksuffix: " s", rangemode: "tozero" },
    unless(curve.ttft, "Only streamed calls have a TTFT."));
  draw("tokens", curve, stackedTokens(curve), { tickformat: "~s" },
    unless(curve.input, "The provider reported no usage."));
  if (curve.layers) draw("layers", curve, ...layerMap(curve));
  else draw("layers", curve, [], {}, "A plain log does not say where a prefix broke.");
}

document.addEventListener("click", (event) => {
  const target = event.target.closest("[data-session]");
  if (target) choose(Number(target.dataset.session));
});
document.getElementById("filter")?.addEventListener("input", (event) => {
  const wanted = event.target.value.trim().toLowerCase();
  for (const button of buttons) {
    button.parentElement.hidden = !(button.title + button.textContent).toLowerCase().includes(wanted);
  }
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => choose(current));
choose(0);
