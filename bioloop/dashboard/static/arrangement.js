// Where each neuron of a diagram goes on a canvas of a given size.

import { clamp, fit, sum } from "./tools.js";

const TOP_PX = 42;
const BOTTOM_PX = 6;
export const FEW_OUTPUTS = 6;

/** For each column: its box, its neurons' radius, and their centres in `xs` and `ys`. */
export function arrange(columns, width, height) {
  const tall = height - TOP_PX - BOTTOM_PX;
  const alone = columns.length <= 4;
  const wishes = columns.map((column) => wish(column, tall, width, alone));
  const gaps = columns.slice(0, -1).map(({ by }) => (by === "culture" ? 1.25 : 1));
  // The outputs keep their room, which their labels need.
  const [outputs] = wishes.splice(-1);
  const squeeze = clamp((0.75 * width - outputs) / sum(wishes), 0.2, 1);
  const widths = [...wishes.map((wished) => squeeze * wished), outputs];
  const gap = (width - sum(widths)) / sum(gaps);
  let left = 0;
  return columns.map((column, index) => {
    const box = { left, top: TOP_PX, width: widths[index], height: tall };
    left += box.width + gap * gaps[index];
    return column.kind === "image" ? pixels(column, box) : circles(column, box);
  });
}

function wish({ kind, size, shape, labels }, tall, width, alone) {
  if (kind === "image") return Math.min((tall * shape[1]) / shape[0], width * (alone ? 0.4 : 0.2));
  if (kind === "outputs") return size > FEW_OUTPUTS ? 210 : 146;
  if (labels) return kind === "electrodes" ? 84 : 104;
  const pitch = alone ? 21 : 15;
  return Math.max(30, pitch * Math.ceil((size * pitch) / tall));
}

function pixels({ shape: [rows, columns], size }, room) {
  const { scale, left, top } = fit(columns, rows, room.width, room.height);
  const box = {
    left: room.left + left,
    top: room.top + top,
    width: scale * columns,
    height: scale * rows,
  };
  const xs = Float32Array.from(
    { length: size },
    (_, at) => box.left + scale * ((at % columns) + 0.5),
  );
  const ys = Float32Array.from(xs, (_, at) => box.top + scale * (Math.floor(at / columns) + 0.5));
  return { box, xs, ys, radius: scale / 2 };
}

function circles({ kind, size, labels }, box) {
  const files = labels ? 1 : clamp(Math.round(Math.sqrt((size * box.width) / box.height)), 1, size);
  const rows = Math.ceil(size / files) + (files > 1 ? 0.5 : 0);
  const pitch = Math.min(box.height / rows, kind === "outputs" ? 150 : 76);
  const largest = { outputs: 24, electrodes: 17 }[kind] ?? 11;
  const radius = Math.min(largest, 0.4 * pitch, (0.42 * box.width) / files);
  const top = box.top + (box.height - pitch * rows) / 2;
  const labelledX = kind === "units" ? box.left + box.width - radius : box.left + radius;
  const x = (at) => (labels ? labelledX : box.left + (box.width * ((at % files) + 0.5)) / files);
  // Every other file is half a step lower, so that lines reach neurons between their neighbours.
  const y = (at) => top + pitch * (Math.floor(at / files) + 0.5 + 0.5 * ((at % files) % 2));
  const places = (place) => Float32Array.from({ length: size }, (_, at) => place(at));
  return { box, xs: places(x), ys: places(y), radius, pitch };
}
