"use strict";
// What a session's columns say about each turn. A position is an index into those columns.

const CACHE_ORDER = ["settings", "tools", "system", "context", "history", "tail"];

const explain = (miss) => [miss.cause, miss.path].filter(Boolean).join(" at ");

function hitRatio(curve, i) {
  return curve.read[i] === null || !curve.input[i] ? null : Math.min(1, curve.read[i] / curve.input[i]);
}

// With no count of reads, the rest of the input may or may not have been cached.
function tokenShares(curve, i) {
  const [input, read, written] = [curve.input[i], curve.read[i], curve.written?.[i] ?? null];
  const rest = input === null ? null : Math.max(0, input - (read ?? 0) - (written ?? 0));
  return { read, written, uncached: read === null ? null : rest, "not reported": read === null ? rest : null };
}

// History and tail change on every healthy turn, so a break is marked by the miss's own layer.
function layerState(curve, layer, i) {
  const miss = curve.miss[i];
  if (miss?.layers.includes(layer)) return "broke here";
  if (!curve.layers[layer][i] || layer === "settings") return null;
  if (curve.read[i] === null) return "not reported";
  if (layer === "tail") return "new";
  if (miss) {
    const broke = CACHE_ORDER.indexOf(miss.layer);
    return CACHE_ORDER.indexOf(layer) < broke && curve.read[i] ? "intact" : "lost";
  }
  return curve.read[i] ? "intact" : "new";
}

// Where each turn stands on the axis. Tries that share a number stand side by side within it.
function places(curve) {
  if (curve.workers) return { x: curve.turn.map((_, i) => i + 1), width: curve.turn.map(() => 1) };
  const tries = new Map();
  const nth = curve.turn.map((turn) => tries.set(turn, (tries.get(turn) ?? 0) + 1).get(turn));
  const width = curve.turn.map((turn) => 1 / tries.get(turn));
  return { x: curve.turn.map((turn, i) => turn - 0.5 + (nth[i] - 0.5) * width[i]), width };
}
