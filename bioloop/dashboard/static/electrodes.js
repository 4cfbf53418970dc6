// The array from above: each electrode's firing, and the pulses on those that stimulate.

import {
  byId,
  clamp,
  disc,
  fit,
  number,
  placeholder,
  setText,
  sheet,
  theme,
  write,
} from "./tools.js";

const FULL_HZ = 60;
const LABELS_FROM_PX = 26;
const canvas = byId("map");
let measured = { setup: null };
let places = [];
let pointer = null;

canvas.onpointermove = canvas.onpointerdown = ({ offsetX, offsetY }) => {
  pointer = [offsetX, offsetY];
};
canvas.onpointerleave = () => {
  pointer = null;
};

function measure(setup) {
  const points = setup.positions_um;
  const nearest = points.map(([x, y]) =>
    points.reduce((best, [u, v]) => Math.min(best, Math.hypot(x - u, y - v) || best), Infinity),
  );
  const usual = nearest.sort((a, b) => a - b)[points.length >> 2];
  const pitch = Number.isFinite(usual) ? usual : 1;
  const [xs, ys] = [0, 1].map((axis) => points.map((point) => point[axis]));
  const origin = [Math.min(...xs) - pitch / 2, Math.min(...ys) - pitch / 2];
  const size = [Math.max(...xs) + pitch / 2 - origin[0], Math.max(...ys) + pitch / 2 - origin[1]];
  return { setup, pitch, origin, size };
}

export function drawElectrodes({ setup, view }) {
  const surface = sheet(canvas);
  if (!view?.rates_hz) return placeholder(surface, "No recording yet");
  if (measured.setup !== setup) measured = measure(setup);
  const { pen, width, height } = surface;
  const { scale, left, top } = fit(...measured.size, width, height);
  const [pitch, [x0, y0]] = [Math.max(4, measured.pitch * scale), measured.origin];
  places = setup.positions_um.map(([x, y]) => [left + (x - x0) * scale, top + (y - y0) * scale]);
  const rates = view.rates_hz;
  places.forEach(([x, y], electrode) => {
    const role = setup.roles[electrode];
    if (role === "reserved") return disc(pen, x, y, 1.5, theme.line);
    if (role === "feedback" || rates.feedback[electrode]) {
      pad(pen, x, y, 0.33 * pitch, Math.PI / 4, theme.feedback, rates.feedback[electrode]);
    } else if (role === "encoding" || rates.sensory[electrode]) {
      pad(pen, x, y, 0.38 * pitch, 0, theme.sensory, rates.sensory[electrode]);
    } else {
      disc(pen, x, y, 0.4 * pitch, role === "unused" ? theme.well : "#1a2433");
    }
    const level = Math.sqrt(clamp(rates.spikes[electrode] / FULL_HZ));
    const stimulates = role === "encoding" || role === "feedback";
    if (level) {
      pen.globalAlpha = 0.45 + 0.55 * level;
      disc(pen, x, y, pitch * (0.1 + 0.3 * level), theme.spikes);
      pen.globalAlpha = 1;
    }
    if (stimulates && pitch > LABELS_FROM_PX) {
      write(pen, electrode, x, y + 0.5, { colour: theme.text, align: "center" });
    }
  });
  const pointed = places.findIndex(
    ([x, y]) => pointer && Math.hypot(x - pointer[0], y - pointer[1]) < pitch / 2,
  );
  const one = `${pointed}, ${setup.roles[pointed]}: ${rates.spikes[pointed]} spikes/s`;
  setText(byId("firing"), pointed < 0 ? `${number(view.spikes_per_s)} spikes/s` : one);
}

function pad(pen, x, y, half, angle, colour, rateHz) {
  pen.save();
  pen.translate(x, y);
  pen.rotate(angle);
  pen.beginPath();
  pen.roundRect(-half, -half, 2 * half, 2 * half, half / 4);
  Object.assign(pen, {
    strokeStyle: colour,
    fillStyle: colour,
    lineWidth: Math.min(1.5, half / 4),
  });
  pen.stroke();
  pen.globalAlpha = 0.7 * Math.sqrt(clamp(rateHz / 40));
  pen.fill();
  pen.restore();
}
