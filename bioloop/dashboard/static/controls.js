// Stop, pause, strength and notes. Each shows what the record says, not what was clicked.

import { ask, connection, state } from "./connection.js";
import { entriesOf } from "./log.js";
import { byId, follower, percent, setText } from "./tools.js";

const DOUBLE_CLICK_MS = 1500;
const [stop, pause, strength, note] = ["stop", "pause", "strength", "note"].map(byId);
const setStrength = follower(strength);
let unsaved = null;

export function showControls({ setup, status, view, rest_notes }, level) {
  const reachable = connection.open && !status?.closed;
  const current = reachable && level !== "stale";
  const obeys = current && setup && setup.mode !== "replay" && !status?.ended;
  stop.disabled = !reachable;
  setText(stop, setup?.mode === "replay" ? "Close" : "Stop");
  byId("save").disabled = !(obeys || (current && rest_notes));
  pause.disabled = !obeys;
  pause.ariaPressed = Boolean(view?.paused);
  setText(pause, view?.paused ? "Resume" : "Pause");
  strength.disabled = !(obeys && setup.game);
  setStrength(view?.strength ?? 1);
  setText(byId("strength-shown"), percent(strength.valueAsNumber));
  // A note stays in its box until it is stored, so a lost connection loses no words.
  if (unsaved && copiesOf(unsaved.text) > unsaved.copies) {
    if (note.value === unsaved.typed) note.value = "";
    unsaved = null;
  }
}

const copiesOf = (text) =>
  entriesOf(state).filter(([, kind, detail]) => kind === "note" && detail === text).length;

stop.onclick = () => ask("stop");
pause.onclick = () => ask(state.view?.paused ? "resume" : "pause");
strength.onchange = () => ask("strength", strength.valueAsNumber);
byId("note-form").onsubmit = (event) => {
  event.preventDefault();
  const text = note.value.replace(/[\p{Cc}\p{Cs}]/gu, " ").trim();
  const repeated = unsaved?.text === text && performance.now() - unsaved.atMs < DOUBLE_CLICK_MS;
  if (!text || repeated) return;
  unsaved = { typed: note.value, text, copies: copiesOf(text), atMs: performance.now() };
  ask("note", text);
};
