// Starts the page, and redraws each panel when a topic that it shows has changed.

import { connect, listen, state } from "./connection.js";
import { showControls } from "./controls.js";
import { drawElectrodes } from "./electrodes.js";
import { drawGame, isGliding } from "./game.js";
import { showGuest } from "./guest.js";
import { countFrame, showHeader } from "./header.js";
import { showLog } from "./log.js";
import { showDose, showTiming } from "./meters.js";
import { drawNetwork } from "./network.js";
import { drawRaster } from "./raster.js";
import { drawScore } from "./score.js";
import { runTimeline } from "./timeline.js";
import { byId } from "./tools.js";
import { chooseView } from "./views.js";

const WATCHDOG_MS = 200;
// Figures that change ten times a second cannot be read.
const FIGURES_EVERY_MS = 500;
const FIGURES = [drawScore, showDose, showTiming];
const panels = [
  ["game-panel", drawGame, "game"],
  ["game-panel", showGuest, "game", "status"],
  ["map-panel", drawElectrodes, "view"],
  ["score-panel", drawScore, "view", "status"],
  ["dose-panel", showDose, "view"],
  ["timing-panel", showTiming, "view"],
  ["raster-panel", drawRaster, "view"],
  ["log-panel", showLog, "view", "rest_notes"],
  ["network-panel", drawNetwork, "diagram", "activations"],
].map(([id, draw, ...topics]) => ({ box: byId(id), draw, topics: ["setup", ...topics] }));

const changed = new Set();
listen((topics) => topics.forEach((topic) => changed.add(topic)));

const resizing = new ResizeObserver((entries) => {
  for (const { target, contentRect } of entries) {
    for (const panel of panels) if (panel.box === target) panel.visible = contentRect.width > 0;
  }
  changed.add("setup");
});
for (const { box } of panels) resizing.observe(box);

function frame(nowMs) {
  requestAnimationFrame(frame);
  runTimeline(nowMs);
  if (changed.has("game")) countFrame();
  if (isGliding()) changed.add("game");
  for (const panel of panels) {
    panel.old ||= panel.topics.some((topic) => changed.has(topic));
    const resting = FIGURES.includes(panel.draw) && nowMs - panel.drawnAtMs < FIGURES_EVERY_MS;
    if (!panel.old || !panel.visible || resting) continue;
    Object.assign(panel, { old: false, drawnAtMs: nowMs });
    panel.draw(state);
  }
  changed.clear();
}

// On a timer, because silence from the server is itself news.
function showStanding() {
  chooseView(state);
  showControls(state, showHeader(state));
}

setInterval(showStanding, WATCHDOG_MS);
requestAnimationFrame(frame);
connect();
