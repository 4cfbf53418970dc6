// The notes and the operator's actions, newest first.

import { PHYSICS } from "./guest.js";
import { byId, clock, element, percent } from "./tools.js";

const WORDS = {
  note: (detail) => detail,
  pause: () => "Paused",
  resume: () => "Resumed",
  stop: () => "Stopped from the page",
  strength: (detail) => `Strength set to ${percent(Number(detail))} of the plan`,
  paddle: (detail) =>
    detail === "released" ? "The paddle was given back" : "A person took the paddle",
  physics: (detail) =>
    Object.entries(JSON.parse(detail))
      .map(([name, value]) => `${PHYSICS[name][0]} set to ${value}`)
      .join(", "),
};
let shown = "";

function plainly(kind, detail) {
  const name = kind[0].toUpperCase() + kind.slice(1).replaceAll("_", " ");
  return detail ? `${name}: ${detail}` : name;
}

/** The record's, and then those of a rest, which have no time in it. */
export const entriesOf = ({ view, rest_notes }) => [
  ...(view?.log ?? []),
  ...(rest_notes ?? []).map((text) => [null, "note", text]),
];

export function showLog(state) {
  const log = entriesOf(state);
  if (shown === String(log)) return;
  shown = String(log);
  const items = log.map(([playedS, kind, detail]) => {
    const text = WORDS[kind]?.(detail) ?? plainly(kind, detail);
    const time = playedS === null ? "rest" : clock(playedS);
    const parts = [element("time", {}, time), element("span", {}, text)];
    return element("li", { className: kind === "note" ? "note" : "" }, ...parts);
  });
  byId("log").replaceChildren(...items.reverse());
}
