// A replay's slider and playback. Each moment is asked of the server, one at a time.

import { ask, connection, listen, state } from "./connection.js";
import { byId, setText } from "./tools.js";

const PLAYING_STEP_S = 0.1;
const REFRESH_MS = 1000;
const [slider, button, speed] = ["seek", "play", "speed"].map(byId);
let [playedS, playing, lastMs] = [0, false, 0];
let asked = { answered: true };

listen((topics) => {
  if (topics.includes("sought")) asked.answered = true;
});

function setPlaying(wanted) {
  playing = wanted;
  setText(button, playing ? "Hold" : "Play");
}

slider.oninput = () => {
  playedS = slider.valueAsNumber;
};
button.onclick = () => {
  if (playedS >= state.setup.total_s) playedS = 0;
  setPlaying(!playing);
};

export function runTimeline(nowMs) {
  const elapsedS = Math.min(0.5, (nowMs - lastMs) / 1000);
  lastMs = nowMs;
  if (state.setup?.mode !== "replay") return;
  const totalS = state.setup.total_s;
  if (Number(slider.max) !== totalS) slider.max = totalS;
  if (playing && !slider.matches(":active")) {
    slider.value = playedS = Math.min(totalS, playedS + elapsedS * Number(speed.value));
    if (playedS >= totalS) setPlaying(false);
  }
  const atS = playing ? PLAYING_STEP_S * Math.floor(playedS / PLAYING_STEP_S) : playedS;
  const key = `${atS} ${document.body.dataset.view}`;
  // The game's pictures arrive while the session is being run again.
  const incomplete = state.setup.game && !state.game && nowMs - asked.atMs > REFRESH_MS;
  const due = asked.answered && (key !== asked.key || incomplete);
  if (connection.open && (due || asked.opened !== connection.opened)) {
    asked = { key, atMs: nowMs, opened: connection.opened, answered: false };
    ask("seek", atS);
  }
}
