"use strict";
// One session's turns as a table: the charts' numbers, for a keyboard or a screen reader.

const numbers = document.getElementById("numbers");
let tabulated = null;

const COLUMNS = {
  Turn: (curve, i) => String(curve.turn[i]),
  Input: (curve, i) => curve.input[i]?.toLocaleString("en"),
  Read: (curve, i) => curve.read[i]?.toLocaleString("en"),
  Written: (curve, i) => curve.written?.[i]?.toLocaleString("en"),
  "Hit ratio": (curve, i) => hitRatio(curve, i)?.toLocaleString("en", { style: "percent" }),
  TTFT: (curve, i) => curve.ttft[i]?.toFixed(2).concat(" s"),
  Cost: (curve, i) => curve.cost?.[i],
  Miss: (curve, i) => curve.miss?.[i] && explain(curve.miss[i]),
};

function fillTable() {
  const table = numbers.querySelector("table");
  table.replaceChildren();
  if (!numbers.open || !tabulated) return; // thousands of rows are made only when asked for
  const columns = Object.entries(COLUMNS)
    .map(([name, cell]) => [name, tabulated.turn.map((_, i) => cell(tabulated, i))])
    .filter(([, cells]) => cells.some(Boolean));
  const header = table.createTHead().insertRow();
  const body = table.createTBody();
  const rows = tabulated.turn.map(() => body.insertRow());
  for (const [name, cells] of columns) {
    const className = name === "Miss" ? "words" : "";
    header.append(Object.assign(document.createElement("th"), { textContent: name, scope: "col", className }));
    cells.forEach((cell, i) =>
      Object.assign(rows[i].insertCell(), { textContent: cell ?? (className ? "" : "-"), className }));
  }
}

function tabulateSession(curve) {
  tabulated = curve;
  fillTable();
}

numbers.addEventListener("toggle", fillTable);
