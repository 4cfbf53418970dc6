// A network at work: neurons as circles, weights as lines, and the active ones lit.

import { arrange, FEW_OUTPUTS } from "./arrangement.js";
import { state } from "./connection.js";
import { byId, clamp, disc, element, number, percent, placeholder } from "./tools.js";
import { rule, setText, sheet, sum, theme, unpack, write } from "./tools.js";
import { drawActive, drawResting, readLayers, shownOf } from "./wires.js";

const ROW_PX = 11;
const BOLD = `600 11px ${theme.sans}`;
const [WHITE, BLUE] = [
  [255, 255, 255],
  [86, 180, 233],
];
const [back, front] = ["wires", "neurons"].map(byId);
const [weightSlider, activeSlider] = ["weight-threshold", "active-threshold"].map(byId);
const scratch = element("canvas");
let pointer = null;
let lit = "";

/** What is on the canvases now. The back one changes only with the weights or their threshold. */
export const drawn = { key: "", layers: [], counts: [], places: [], values: [] };

weightSlider.oninput = activeSlider.oninput = () => drawNetwork(state);
front.onpointermove = front.onpointerdown = ({ offsetX, offsetY }) => {
  pointer = [offsetX, offsetY];
  drawNetwork(state);
};

export function drawNetwork({ setup, diagram, activations }) {
  if (!diagram || activations?.key !== diagram.key) {
    const absent = !diagram && setup && setup.kind !== "session";
    drawn.key = lit = "";
    sheet(back);
    byId("outputs").replaceChildren();
    return placeholder(
      sheet(front),
      absent ? "There is no network to show here" : "Waiting for the network",
    );
  }
  const key = [diagram.key, front.clientWidth, front.clientHeight, weightSlider.value].join();
  if (key !== drawn.key) drawRest(diagram, key);
  const showing = [
    key,
    activeSlider.value,
    pointer,
    activations.action,
    activations.columns,
  ].join();
  if (showing === lit) return;
  lit = showing;

  const { pen } = sheet(front);
  const activeFrom = activeSlider.valueAsNumber;
  const values = (drawn.values = activations.columns.map((column) => unpack(column, Float32Array)));
  diagram.columns.forEach((column, index) => {
    if (column.kind === "image") drawImage(pen, column, drawn.places[index], values[index]);
  });
  drawn.layers.forEach((layer, index) => {
    drawActive(pen, layer, drawn.counts[index], drawn.places, values[layer.into - 1], activeFrom);
  });
  diagram.columns.forEach((column, index) => {
    const place = drawn.places[index];
    if (column.kind !== "image") drawNeurons(pen, column, place, values[index], activeFrom);
    if (column.kind === "electrodes") labelSites(pen, column, place, values[index], activations);
  });
  labelOutputs(diagram.columns.at(-1), drawn.places.at(-1), values.at(-1), activations.action);
  setText(byId("active-shown"), activeFrom.toFixed(2));
  setText(byId("inspected"), inspect(diagram.columns));
}

function drawRest(diagram, key) {
  const { pen, width, height } = sheet(back);
  const [layers, places] = [readLayers(diagram), arrange(diagram.columns, width, height)];
  const counts = layers.map((layer) => shownOf(layer, weightSlider.valueAsNumber));
  Object.assign(drawn, { key, layers, counts, places });
  diagram.columns.forEach((column, index) => {
    const { box, xs, ys, radius, pitch } = places[index];
    const x = column.labels ? xs[0] : box.left + box.width / 2;
    const size = column.shape ? `${column.shape[1]} × ${column.shape[0]}` : column.size;
    write(pen, column.title, Math.max(x, 26), 9, {
      align: "center",
      colour: theme.text,
      font: BOLD,
    });
    write(pen, size, Math.max(x, 26), 24, { align: "center" });
    if (column.kind === "units" && pitch > ROW_PX) {
      column.labels?.forEach((label, at) =>
        write(pen, label, xs[at] - radius - 7, ys[at], { align: "right" }),
      );
    }
    if (column.by) drawPassage(pen, column.by, box, places[index + 1].box);
  });
  layers.forEach((layer, index) => {
    drawResting(pen, layer, counts[index], places);
    const [from, to] = [places[layer.into - 1], places[layer.into]];
    const middle = (Math.max(...from.xs.slice(0, 1000)) + to.xs[0]) / 2;
    const least = counts[index] && `|w| ≥ ${number(Math.abs(layer.weights[counts[index] - 1]))}`;
    if (least)
      write(pen, least, middle, height - 6, { align: "center", font: `10px ${theme.sans}` });
  });
  // Over the lines at rest, which would otherwise hide the picture.
  Object.assign(pen, { fillStyle: theme.field, globalAlpha: 0.8 });
  for (const { box } of places.filter((_, index) => diagram.columns[index].kind === "image")) {
    pen.fillRect(box.left, box.top, box.width, box.height);
  }
  const [shown, all] = [sum(counts), sum(layers.map(({ of }) => of))];
  setText(byId("weights-shown"), `strongest ${number(shown)} of ${number(all)}`);
  setText(byId("network-title"), diagram.title);
}

/** A step with no weights to draw: the culture, the convolutions, or a fixed rule. */
function drawPassage(pen, name, from, to) {
  const [start, end] = [from.left + from.width + 4, to.left - 6];
  const [x, y, culture] = [(start + end) / 2, to.top + to.height / 2, name === "culture"];
  const colour = culture ? theme.good : theme.dim;
  rule(pen, start, y, end, y, colour, [2, 4]);
  write(pen, "▸", end, y, { colour, align: "center" });
  pen.save();
  pen.translate(x, y);
  pen.rotate(-Math.PI / 2);
  pen.beginPath();
  const [long, thick] = culture ? [0.8 * to.height, Math.min(40, 0.6 * (end - start))] : [110, 20];
  pen.roundRect(-long / 2, -thick / 2, long, thick, thick / 2);
  Object.assign(pen, { fillStyle: culture ? "#0f2a2a" : theme.well, strokeStyle: colour });
  pen.fill();
  pen.stroke();
  const text = culture ? `${state.setup.simulated ? "SIMULATED" : "LIVING"} CULTURE` : name;
  write(pen, text, 0, 1, { colour, align: "center", font: BOLD });
  pen.restore();
}

function drawImage(pen, { shape: [rows, columns] }, { box }, values) {
  const image = new ImageData(columns, rows);
  values.forEach((value, at) => {
    if (!value) return;
    image.data.set(value > 0 ? WHITE : BLUE, 4 * at);
    image.data[4 * at + 3] = 255 * Math.abs(value);
  });
  [scratch.width, scratch.height] = [columns, rows];
  scratch.getContext("2d").putImageData(image, 0, 0);
  pen.imageSmoothingEnabled = false;
  pen.drawImage(scratch, box.left, box.top, box.width, box.height);
}

function drawNeurons(pen, { kind }, { xs, ys, radius }, values, activeFrom) {
  const full =
    kind === "outputs" ? 1 : values.reduce((most, value) => Math.max(most, Math.abs(value)), 1e-9);
  values.forEach((value, at) => {
    disc(pen, xs[at], ys[at], radius, theme.line);
    if (kind !== "outputs" && Math.abs(value) < activeFrom) return;
    const share = clamp(Math.abs(value) / full);
    pen.globalAlpha = kind === "outputs" ? share : 0.35 + 0.65 * share;
    disc(pen, xs[at], ys[at], radius, value < 0 ? theme.spikes : theme.sensory);
    pen.globalAlpha = 1;
  });
}

function labelSites(pen, { labels }, { xs, ys, radius, pitch }, ratesHz, { amplitudes_ua }) {
  if (pitch < 2.4 * ROW_PX) return;
  labels.forEach((electrode, at) => {
    const x = xs[at] + radius + 6;
    const colour = ratesHz[at] > 0.4 * Math.max(...ratesHz) ? theme.well : theme.text;
    write(pen, electrode, xs[at], ys[at] + 0.5, { colour, align: "center", font: BOLD });
    write(pen, `${ratesHz[at].toFixed(0)} Hz`, x, ys[at] - 6, { colour: theme.text });
    write(pen, `${amplitudes_ua[at].toFixed(1)} µA`, x, ys[at] + 7);
  });
}

function labelOutputs({ labels, size }, { xs, ys, radius, pitch }, shares, action) {
  const list = byId("outputs");
  // Where rows are too close for every label, the likeliest actions get theirs.
  const labelled = [];
  for (const at of [action, ...[...shares.keys()].sort((a, b) => shares[b] - shares[a])]) {
    if (labelled.every((other) => Math.abs(other - at) * pitch >= ROW_PX)) labelled.push(at);
  }
  const items = labelled
    .sort((a, b) => a - b)
    .map((at) => {
      const parts = [
        element("span", {}, labels[at]),
        element("output", {}, percent(shares[at], 2)),
      ];
      const item = element("li", { className: at === action ? "chosen" : "" }, ...parts);
      Object.assign(item.style, { left: `${xs[at] + radius + 9}px`, top: `${ys[at]}px` });
      return item;
    });
  list.className = size > FEW_OUTPUTS ? "" : "few";
  list.replaceChildren(...items);
}

function inspect(columns) {
  for (const [index, { xs, ys, radius }] of pointer ? drawn.places.entries() : []) {
    const at = xs.findIndex(
      (x, n) => Math.hypot(x - pointer[0], ys[n] - pointer[1]) <= 1.15 * radius,
    );
    if (at < 0) continue;
    const { title, labels, names, unit = "" } = columns[index];
    return `${title}, ${(names ?? labels)?.[at] ?? at}: ${drawn.values[index][at].toFixed(4)} ${unit}`;
  }
  return "Point at a neuron for its value";
}
