// The last seconds of spikes and pulses, one row an electrode, with the game's events above.

import { byId, placeholder, rule, sheet, sum, theme, unpack, write } from "./tools.js";

const MARGIN = { left: 66, right: 4, top: 18, bottom: 16 };
const BAND_GAP_PX = 5;
const BAND_NAMES = { encoding: "stimulus", electrodes: "all" };
const MARKS = { hit: ["▲ hit", "good"], miss: ["✕ miss", "sensory"], note: ["✎ note", "text"] };

// Marks on whole pixels are sharper, and several times quicker to draw.
const snap = (length) => Math.round(length * devicePixelRatio) / devicePixelRatio;

export function drawRaster({ setup, view }) {
  const surface = sheet(byId("raster"));
  if (!view?.raster) return placeholder(surface, "No recording yet");
  const { pen } = surface;
  const { bands, columns, seconds } = setup.raster;
  const wide = surface.width - MARGIN.left - MARGIN.right;
  const high = surface.height - MARGIN.top - MARGIN.bottom;
  const step = wide / columns;
  pen.translate(MARGIN.left, MARGIN.top);
  const rows = drawBands(pen, bands, wide, high);

  pen.globalAlpha = 0.45;
  const span = Math.ceil((setup.period_s * columns) / seconds);
  for (const [status, starts] of Object.entries(view.shaded)) {
    pen.fillStyle = status === "paused" ? theme.faint : theme.alarm;
    for (const column of starts) {
      const [start, end] = [Math.max(0, column), column + span].map((at) => snap(at * step));
      pen.fillRect(start, 0, end - start, high);
    }
  }
  pen.globalAlpha = 1;
  const thickness = Math.max(1, snap(0.8 * step));
  for (const [layer, cells] of Object.entries(view.raster)) {
    pen.fillStyle = theme[layer];
    for (const cell of unpack(cells, Uint16Array)) {
      const [y, height] = rows[Math.floor(cell / columns)];
      pen.fillRect(snap((cell % columns) * step), y, thickness, height);
    }
  }
  drawMarks(pen, view, seconds, wide, high);
  for (let ago = 0; ago <= seconds; ago += 2) {
    const align = ago === 0 ? "right" : ago === seconds ? "left" : "center";
    write(pen, ago ? `−${ago} s` : "now", wide * (1 - ago / seconds), high + 10, { align });
  }
}

/** Returns each row's top and height. A small band gets more than its share, to fit its name. */
function drawBands(pen, bands, wide, high) {
  const weights = bands.map(({ rows }) => rows + 3);
  const unit = (high - BAND_GAP_PX * (bands.length - 1)) / sum(weights);
  const rows = [];
  let top = 0;
  bands.forEach((band, index) => {
    const height = weights[index] * unit;
    pen.fillStyle = theme.well;
    pen.fillRect(0, top, wide, height);
    write(pen, BAND_NAMES[band.role] ?? band.role, -8, top + height / 2, { align: "right" });
    for (let row = 0; row < band.rows; row++) {
      const pitch = height / band.rows;
      rows.push([snap(top + row * pitch), Math.max(1, snap(0.85 * pitch))]);
    }
    top += height + BAND_GAP_PX;
  });
  return rows;
}

function drawMarks(pen, view, seconds, wide, high) {
  let freeFrom = -Infinity;
  for (const [timeS, kind] of view.marks) {
    const x = wide * (1 - (view.time_s - timeS) / seconds);
    const [text, hue] = MARKS[kind] ?? [kind.replaceAll("_", " "), "dim"];
    rule(pen, x, -2, x, high, theme.faint, [2, 3]);
    const length = pen.measureText(text).width;
    const start = Math.min(x - 4, wide - length);
    if (start < freeFrom) continue;
    write(pen, text, start, -10, { colour: theme[hue] });
    freeFrom = start + length + 6;
  }
}
