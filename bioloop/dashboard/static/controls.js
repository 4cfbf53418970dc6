// Stop, pause, strength and notes. Each shows what the record says, not what was clicked.

import { ask, connection, state } from "./connection.js";
import { byId, percent, setText } from "./tools.js";

const SETTLE_MS = 1500;
const [stop, pause, strength, note] = ["stop", "pause", "strength", "note"].map(byId);
let touchedAtMs = -Infinity;
let unsaved = null;

export function showControls({ setup, status, view }, level) {
  const reachable = connection.open && !status?.closed;
  const obeys =
    reachable && level !== "stale" && setup?.mode !== "replay" && !status?.ended && setup;
  stop.disabled = !reachable;
  setText(stop, setup?.mode === "replay" ? "Close" : "Stop");
  pause.disabled = byId("save").disabled = !obeys;
  pause.ariaPressed = Boolean(view?.paused);
  setText(pause, view?.paused ? "Resume" : "Pause");
  strength.disabled = !(obeys && setup.game);
  if (performance.now() - touchedAtMs > SETTLE_MS && !strength.matches(":active")) {
    strength.value = view?.strength ?? 1;
  }
  setText(byId("strength-shown"), percent(strength.valueAsNumber));
  // A note stays in its box until it is in the record, so a lost connection loses no words.
  if (unsaved && view && newestNote(view) !== unsaved.after) {
    if (note.value === unsaved.typed) note.value = "";
    unsaved = null;
  }
}

const newestNote = (view) => view?.log.findLast(([, kind]) => kind === "note")?.join();

stop.onclick = () => ask("stop");
pause.onclick = () => ask(state.view?.paused ? "resume" : "pause");
strength.oninput = () => {
  touchedAtMs = performance.now();
};
strength.onchange = () => ask("strength", strength.valueAsNumber);
byId("note-form").onsubmit = (event) => {
  event.preventDefault();
  const text = note.value.replace(/[\p{Cc}\p{Cs}]/gu, " ").trim();
  const repeated = unsaved?.typed === note.value && performance.now() - unsaved.atMs < SETTLE_MS;
  if (!text || repeated) return;
  unsaved = { typed: note.value, after: newestNote(state.view), atMs: performance.now() };
  ask("note", text);
};
