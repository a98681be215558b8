"use strict";
// The four charts of one session, which zoom together.

const touch = matchMedia("(pointer: coarse)");
let drawn = null; // the session on show, where its turns stand, and the whole and zoomed ranges

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
// Plotly reads tags and %{templates} in labels, so users' text is escaped first.
const plain = (text) => text.replace(/[&<>%]/g, (c) => `&#${c.charCodeAt(0)};`);

// Plotly does not wrap a label, and puts it on one side of its point: half a phone's chart.
function tooltip(i, figure) {
  const miss = drawn.curve.miss?.[i];
  const why = miss ? [miss.cause, ...(miss.path?.slice(0, 88).match(/.{1,22}/gu) ?? [])] : [];
  return [`turn ${drawn.curve.turn[i]}`, figure, ...why].map(plain).join("<br>");
}

function xAxis() {
  const range = drawn.zoom ?? drawn.whole;
  return {
    showgrid: false, zeroline: false, automargin: true, fixedrange: touch.matches,
    title: { text: drawn.curve.workers ? "call, in order of time" : "turn", standoff: 2 },
    range: [...range], tickformat: ",d", ...(range[1] - range[0] < 16 && { dtick: 1 }),
  };
}

function draw(id, traces, yaxis, emptyText) {
  const layout = {
    margin: { l: 56, r: 8, t: 24, b: 34 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { color: colour("muted"), family: "system-ui, sans-serif", size: 11 },
    barmode: "stack",
    dragmode: touch.matches ? false : "zoom", // a swipe must scroll the page
    hovermode: "closest",
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("muted"), font: { color: colour("ink"), size: 11 } },
    showlegend: true,
    legend: {
      orientation: "h", traceorder: "normal", x: 1, xanchor: "right", y: 1, yanchor: "bottom",
      itemclick: false, itemdoubleclick: false,
    },
    xaxis: { ...xAxis(), visible: !emptyText },
    yaxis: {
      gridcolor: colour("line"), zeroline: false, automargin: true, visible: !emptyText, fixedrange: true, ...yaxis,
    },
    annotations: emptyText ? [{ text: emptyText, xref: "paper", yref: "paper", showarrow: false }] : [],
  };
  // Plotly's own reset goes back to the first range that it drew, which was another session's.
  const config = { displayModeBar: false, responsive: true, showTips: false, doubleClick: false };
  const chart = document.getElementById(id);
  const isNew = !chart.data;
  Plotly.react(chart, emptyText ? [] : traces, layout, config);
  if (isNew) {
    chart.on("plotly_relayout", (change) => {
      if (Object.keys(change).some((key) => key.startsWith("xaxis.range"))) zoomTo(chart.layout.xaxis.range);
    });
    chart.on("plotly_doubleclick", () => zoomTo(null));
  }
}

function line(values, format) {
  const { curve, x } = drawn;
  const trace = (positions, style) => ({
    x: positions.map((i) => x[i]), y: positions.map((i) => values[i]), hoverinfo: "text",
    hovertext: positions.map((i) => (values[i] === null ? "" : tooltip(i, format(values[i])))), ...style,
  });
  const all = [...x.keys()];
  // A line alone would not show a value that has a gap on both sides.
  const dotted = values.length <= 100 || values.includes(null);
  return [
    trace(all, { mode: dotted ? "lines+markers" : "lines", showlegend: false, line: { color: colour("read") } }),
    trace(all.filter((i) => curve.miss?.[i]), {
      name: "miss", mode: "markers", marker: { color: colour("bad"), size: 8, symbol: "diamond" },
    }),
  ];
}

function bars(name, shade, positions) {
  const fill = drawn.x.length > 100 ? 1 : 0.88;
  const hatched = { color: colour("card"), pattern: { shape: "/", size: 6, fgcolor: colour("uncached") } };
  return {
    type: "bar", name, hoverinfo: "text",
    x: positions.map((i) => drawn.x[i]), width: positions.map((i) => drawn.width[i] * fill),
    marker: { line: { width: 0 }, ...(name === "not reported" ? hatched : { color: colour(shade) }) },
  };
}

function stackedTokens() {
  const all = [...drawn.x.keys()];
  const shares = all.map((i) => tokenShares(drawn.curve, i));
  return Object.keys(shares[0])
    .filter((name) => shares.some((share) => share[name]))
    .map((name) => ({
      ...bars(name, name, all), y: shares.map((share) => share[name]),
      hovertext: shares.map((share, i) => tooltip(i, `${share[name]?.toLocaleString("en")} ${name}`)),
    }));
}

function layerMap() {
  const { curve, x } = drawn;
  const layers = CACHE_ORDER.filter((layer) => x.some((_, i) => layerState(curve, layer, i)));
  const shades = { intact: "read", new: "uncached", "broke here": "bad", lost: "lost", "not reported": null };
  const traces = Object.entries(shades).map(([state, shade]) => {
    const cells = layers.flatMap((layer, row) =>
      x.flatMap((_, i) => (layerState(curve, layer, i) === state ? [{ row, i }] : [])));
    return {
      ...bars(state, shade, cells.map((cell) => cell.i)),
      y: cells.map(() => 0.9), base: cells.map((cell) => cell.row - 0.45),
      hovertext: cells.map(({ row, i }) => tooltip(i, `${layers[row]}: ${state}`)),
    };
  });
  const rows = layers.map((_, row) => row);
  const yaxis = { tickvals: rows, ticktext: layers, range: [layers.length - 0.5, -0.5], showgrid: false };
  return [traces, yaxis, layers.length ? "" : "The prompts were not recorded."];
}

function drawCharts() {
  if (!drawn) return;
  const { curve, x } = drawn;
  const unless = (values, text) => (values.some((value) => value !== null) ? "" : text);
  const ratios = x.map((_, i) => hitRatio(curve, i));
  draw("ratio", line(ratios, (ratio) => `${(ratio * 100).toFixed(1)}% read`),
    { tickformat: ".0%", range: [-0.06, 1.06] }, unless(ratios, "The provider reported no cache reads."));
  draw("ttft", line(curve.ttft, (wait) => `${wait.toFixed(3)} s`), { ticksuffix: " s", rangemode: "tozero" },
    unless(curve.ttft, "Only streamed calls have a TTFT."));
  draw("tokens", stackedTokens(), { tickformat: "~s" }, unless(curve.input, "The provider reported no usage."));
  if (curve.layers) draw("layers", ...layerMap());
  else draw("layers", [], {}, "A plain log does not say where it broke.");
  document.getElementById("whole").hidden = !drawn.zoom;
}

function zoomTo(range) {
  drawn.zoom = range && [...range];
  drawCharts();
}

function chartSession(curve) {
  const { x, width } = places(curve);
  drawn = { curve, x, width, whole: [Math.round(x[0]) - 0.6, Math.round(x.at(-1)) + 0.6], zoom: null };
  drawCharts();
}

document.getElementById("whole").addEventListener("click", () => zoomTo(null));
for (const query of [touch, matchMedia("(prefers-color-scheme: dark)")]) query.addEventListener("change", drawCharts);
