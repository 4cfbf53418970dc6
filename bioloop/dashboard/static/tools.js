// Small helpers for elements, numbers and canvases.

export const byId = (id) => document.getElementById(id);

/** Text is only ever set as text, so notes and ids cannot become markup. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

const SETTLE_MS = 1500;

/** Returns a setter, which declines while a hand is on the slider or its change is on the way. */
export function follower(slider) {
  let touchedAtMs = -Infinity;
  slider.addEventListener("input", () => {
    touchedAtMs = performance.now();
  });
  return (value) => {
    const settled = performance.now() - touchedAtMs > SETTLE_MS && !slider.matches(":active");
    if (settled && slider.valueAsNumber !== value) slider.value = value;
    return settled;
  };
}

export const sum = (values) => values.reduce((a, b) => a + b, 0);
export const clamp = (value, low = 0, high = 1) => Math.min(high, Math.max(low, value));
export const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
export const number = (value) => (Math.abs(value) >= 100 ? WHOLE : SHORT).format(value);

export function clock(seconds) {
  const whole = Math.max(0, Math.floor(seconds + 1e-6));
  const two = (part) => String(Math.floor(part) % 60).padStart(2, "0");
  const lead =
    whole < 3600 ? Math.floor(whole / 60) : `${Math.floor(whole / 3600)}:${two(whole / 60)}`;
  return `${lead}:${two(whole)}`;
}

export function unpack(base64, Type) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new Type(bytes.buffer);
}

const style = getComputedStyle(document.documentElement);
const names = "well field line faint dim text spikes sensory feedback good alarm sans mono";
export const theme = Object.fromEntries(
  names.split(" ").map((name) => [name, style.getPropertyValue(`--${name}`).trim()]),
);

/** A cleared canvas that is as sharp as the screen, and is drawn on in CSS pixels. */
export function sheet(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  const [across, down] = [width, height].map((side) => Math.round(side * devicePixelRatio));
  if (canvas.width !== across || canvas.height !== down)
    [canvas.width, canvas.height] = [across, down];
  const pen = canvas.getContext("2d");
  pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  pen.clearRect(0, 0, width, height);
  pen.globalAlpha = 1;
  pen.textBaseline = "middle";
  return { pen, width, height };
}

export function write(pen, text, x, y, options = {}) {
  const { colour = theme.dim, align = "left", font = `11px ${theme.sans}` } = options;
  Object.assign(pen, { fillStyle: colour, textAlign: align, font });
  pen.fillText(text, x, y);
}

export function placeholder({ pen, width, height }, text) {
  write(pen, text, width / 2, height / 2, { align: "center", font: `12px ${theme.sans}` });
}

export function rule(pen, x0, y0, x1, y1, colour, dashes = []) {
  Object.assign(pen, { strokeStyle: colour, lineWidth: 1 });
  pen.setLineDash(dashes);
  pen.beginPath();
  pen.moveTo(x0, y0);
  pen.lineTo(x1, y1);
  pen.stroke();
  pen.setLineDash([]);
}

export function disc(pen, x, y, radius, colour) {
  pen.fillStyle = colour;
  pen.beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  pen.fill();
}

/** The largest box of this shape, centred in the room. */
export function fit(across, down, width, height) {
  const scale = Math.min(width / across, height / down);
  return { scale, left: (width - scale * across) / 2, top: (height - scale * down) / 2 };
}
