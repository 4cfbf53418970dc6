// The running score, beside what random actions achieve in the same game.

import {
  byId,
  clock,
  disc,
  number,
  percent,
  placeholder,
  rule,
  setText,
  sheet,
  theme,
  write,
} from "./tools.js";

const MARGIN = { left: 36, right: 6, top: 7, bottom: 17 };

export function drawScore({ setup, view, status }) {
  const surface = sheet(byId("curve"));
  const score = view?.score;
  if (!score) {
    setText(byId("score"), "–");
    setText(byId("score-detail"), "");
    return placeholder(surface, "No score yet");
  }
  const balls = score.measure === "balls";
  const chance = status?.chance[score.measure] ?? null;
  const shown = (value) => (balls ? percent(value) : number(value));
  setText(byId("score"), balls && score.count > 100 ? percent(score.mean, 1) : shown(score.mean));
  const count = number(score.count);
  const detail = balls ? `of ${count} balls hit` : `an episode, over ${count}`;
  setText(byId("score-detail"), setup.kind === "controls" ? `${detail}, all arms mixed` : detail);

  const values = [...score.curve.map(([, value]) => value), chance ?? 0, 0];
  const [low, high] = balls ? [0, 1] : [Math.min(...values), Math.max(...values)];
  const { pen } = surface;
  const wide = surface.width - MARGIN.left - MARGIN.right;
  const tall = surface.height - MARGIN.top - MARGIN.bottom;
  const x = (playedS) => (wide * playedS) / Math.max(view.played_s, 1);
  const y = (value) => tall * (1 - (value - low) / (high - low || 1));
  pen.translate(MARGIN.left, MARGIN.top);
  for (const value of new Set([low, (low + high) / 2, high])) {
    rule(pen, 0, y(value), wide, y(value), theme.line);
    write(pen, shown(value), -6, y(value), { align: "right" });
  }
  write(pen, `mean of the last ${score.smoothed_over}`, 0, tall + 11);
  write(pen, clock(view.played_s), wide, tall + 11, { align: "right" });
  const [lastS, last] = score.curve.at(-1);
  if (chance !== null) {
    rule(pen, 0, y(chance), wide, y(chance), theme.sensory, [5, 4]);
    const beside = y(chance) + (y(chance) > 16 ? -8 : 9);
    write(pen, `chance ${shown(chance)}`, wide, beside, { colour: theme.sensory, align: "right" });
  } else {
    const why = setup.game === "own" ? "chance is unknown" : "working out chance";
    write(pen, why, wide, last > (low + high) / 2 ? tall - 9 : 10, { align: "right" });
  }
  pen.beginPath();
  for (const [playedS, value] of score.curve) pen.lineTo(x(playedS), y(value));
  Object.assign(pen, { strokeStyle: theme.spikes, lineWidth: 2, lineJoin: "round" });
  pen.stroke();
  disc(pen, x(lastS), y(last), 3.5, theme.spikes);
}
