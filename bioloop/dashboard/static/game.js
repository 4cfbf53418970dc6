// The game: Pong from its shapes, and any other from its picture, text or numbers.

import {
  byId,
  clamp,
  fit,
  number,
  placeholder,
  rule,
  setText,
  sheet,
  theme,
  write,
} from "./tools.js";

const SMOOTH_FROM_S = 0.04;
const LONGEST_GLIDE_S = 0.25;
const canvas = byId("game");
const picture = new Image();
const glide = { from: null, to: null, startMs: 0, durationMs: 0, share: 1 };
let field = { top: 0, height: 1 };
let latest = {};

picture.onload = () => drawGame(latest);

/** A point of the canvas, as a share of the field's height. */
export const heightAt = (y) => Number(clamp((y - field.top) / field.height).toFixed(3));
export const isGliding = () => glide.share < 1;

export function drawGame(state) {
  const { game, setup } = (latest = state);
  const scene = game?.scene;
  setText(byId("action"), game?.action ?? "");
  if (scene?.kind === "image" && !picture.src.endsWith(scene.png)) {
    picture.src = `data:image/png;base64,${scene.png}`;
    return;
  }
  const surface = sheet(canvas);
  if (!scene?.field) glide.share = 1;
  if (scene?.field) drawPong(surface, game, setup);
  else if (scene?.kind === "image") drawPicture(surface);
  else if (scene?.kind === "text") drawText(surface, scene.text);
  else if (scene?.kind === "numbers") drawNumbers(surface, scene.numbers);
  else placeholder(surface, setup?.mode === "replay" ? "No picture of this moment" : "No game yet");
}

// Ten steps a second would stutter, so shapes glide to each new place. A serve does not.
function glided(game) {
  if (game !== glide.to) {
    const stepS = game.time_s - glide.to?.time_s;
    const rally = String(game.scene.score) === String(glide.to?.scene.score);
    const smooth = rally && stepS > SMOOTH_FROM_S && stepS < LONGEST_GLIDE_S;
    Object.assign(glide, { from: glide.to, to: game, startMs: performance.now() });
    glide.durationMs = smooth ? 1000 * stepS : 0;
  }
  glide.share = glide.durationMs
    ? clamp((performance.now() - glide.startMs) / glide.durationMs)
    : 1;
  const between = (to, from) => to + (1 - glide.share) * ((from ?? to) - to);
  return (name) =>
    game.scene[name]?.map((to, axis) => between(to, glide.from?.scene[name]?.[axis]));
}

function drawPong({ pen, width, height }, game, setup) {
  const [across, down] = game.scene.field;
  const { scale, left, top } = fit(across, down, width, height);
  const [wide, high, shape] = [across * scale, down * scale, glided(game)];
  field = { top, height: high };
  pen.save();
  pen.translate(left, top);
  pen.beginPath();
  pen.roundRect(0, 0, wide, high, 5);
  pen.clip();
  pen.fillStyle = theme.field;
  pen.fill();
  rule(pen, wide / 2, 0, wide / 2, high, theme.faint, [5, 7]);
  const names = setup.players ?? ["computer", "via culture"];
  ["left", "right"].forEach((side, index) => {
    const person = game.guest.playing && game.guest.side === index;
    const colour = person ? theme.sensory : index ? theme.spikes : theme.dim;
    const [x, size] = [wide * (index ? 0.72 : 0.28), Math.max(18, wide / 11)];
    const font = `600 ${size}px ${theme.mono}`;
    write(pen, game.scene.score[index], x, size, { colour, align: "center", font });
    if (!game.scene[side]) return;
    const name = person ? "person" : names[index].split("/").findLast(Boolean).slice(-18);
    write(pen, name, x, 1.6 * size + 8, { colour, align: "center" });
    block(pen, shape(side), scale, colour);
  });
  block(pen, shape("ball"), scale, theme.text);
  pen.restore();
  canvas.dataset.paddles = `${game.scene.left?.[1]} ${game.scene.right[1]}`;
}

function block(pen, [x, y, wide, high], scale, colour) {
  pen.fillStyle = colour;
  pen.fillRect((x - wide / 2) * scale, (y - high / 2) * scale, wide * scale, high * scale);
}

function drawPicture({ pen, width, height }) {
  const { scale, left, top } = fit(picture.width, picture.height, width, height);
  pen.drawImage(picture, left, top, picture.width * scale, picture.height * scale);
}

function drawText({ pen, width, height }, text) {
  const lines = text.replace(/\x1b\[[0-9;]*m/g, "").split("\n");
  const longest = Math.max(...lines.map((line) => line.length), 12);
  const { scale, left, top } = fit(0.61 * longest, 1.2 * lines.length, width, height);
  const options = { colour: theme.text, font: `${scale}px ${theme.mono}` };
  lines.forEach((line, row) => write(pen, line, left, top + 1.2 * scale * (row + 0.5), options));
}

function drawNumbers({ pen, width, height }, numbers) {
  const pitch = Math.min(34, height / numbers.length);
  const [middle, reach] = [(width - 50) / 2, Math.max(1, ...numbers.map(Math.abs))];
  const top = (height - pitch * numbers.length) / 2;
  numbers.forEach((value, index) => {
    const y = top + pitch * (index + 0.5);
    pen.fillStyle = value < 0 ? theme.spikes : theme.sensory;
    pen.fillRect(middle, y - 0.25 * pitch, (middle * value) / reach, 0.5 * pitch);
    if (pitch > 11) write(pen, number(Number(value.toFixed(3))), width, y, { align: "right" });
  });
  rule(pen, middle, top, middle, height - top, theme.faint);
}
