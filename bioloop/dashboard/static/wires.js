// A diagram's weights as lines: those above the threshold, and of those the ones in use.

import { theme, unpack } from "./tools.js";

const WIDTHS = [0.7, 1.1, 1.7];
// More lines at rest than this are only a haze. The weaker ones appear when they are in use.
const MOST_RESTING = 1200;

export function readLayers(diagram) {
  return diagram.lines.map(({ into, of, sources, targets, weights }) => ({
    into,
    of,
    sources: unpack(sources, Uint32Array),
    targets: unpack(targets, Uint32Array),
    weights: unpack(weights, Float32Array),
  }));
}

/** Weights come strongest first, so a threshold is a count. At 1, none is left. */
export const shownOf = (layer, threshold) => Math.ceil(layer.weights.length * (1 - threshold) ** 2);

export function drawResting(pen, layer, count, places) {
  pen.globalAlpha = count > 200 ? 0.5 : 1;
  stroke(pen, layer, Math.min(count, MOST_RESTING), places, () => theme.line);
}

export function drawActive(pen, layer, count, places, values, activeFrom) {
  const isActive = (line) => Math.abs(values[layer.sources[line]]) >= activeFrom;
  let active = 0;
  for (let line = 0; line < count; line++) active += isActive(line);
  pen.globalAlpha = Math.min(0.7, 5 / Math.sqrt(active));
  const pushes = (line) => values[layer.sources[line]] * layer.weights[line] > 0;
  stroke(
    pen,
    layer,
    count,
    places,
    (line) => isActive(line) && theme[pushes(line) ? "sensory" : "spikes"],
  );
}

// One stroke for each line: a path of many crossing lines is far slower to fill.
function stroke(pen, { into, sources, targets, weights }, count, places, colourOf) {
  const [from, to] = [places[into - 1], places[into]];
  const strongest = Math.abs(weights[0]) || 1;
  for (let line = count - 1; line >= 0; line--) {
    const colour = colourOf(line);
    if (!colour) continue;
    const share = Math.abs(weights[line]) / strongest;
    pen.lineWidth = WIDTHS[Math.min(WIDTHS.length - 1, Math.floor(share * share * WIDTHS.length))];
    pen.strokeStyle = colour;
    pen.beginPath();
    pen.moveTo(from.xs[sources[line]], from.ys[sources[line]]);
    pen.lineTo(to.xs[targets[line]], to.ys[targets[line]]);
    pen.stroke();
  }
  pen.globalAlpha = 1;
}
