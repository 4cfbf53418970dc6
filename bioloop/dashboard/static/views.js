// Switches between the console, the network and the full-screen exhibit.

import { ask, connection, state } from "./connection.js";

const body = document.body;
const tabs = document.querySelectorAll("nav button");
let wanted = location.hash.slice(1);
let told = "";

export function chooseView({ setup }) {
  const gameless = Boolean(setup && !setup.game);
  const usual = setup?.mode === "exhibit" ? "network" : "console";
  const view = !gameless && ["network", "exhibit"].includes(wanted) ? wanted : usual;
  if (body.dataset.view !== view) body.dataset.view = view;
  if (setup && body.dataset.mode !== setup.mode) body.dataset.mode = setup.mode;
  body.classList.toggle("gameless", gameless);
  for (const tab of tabs) tab.ariaPressed = tab.dataset.view === view;
  if (connection.open && told !== `${connection.opened} ${view}`) {
    told = `${connection.opened} ${view}`;
    ask("network", view !== "console");
  }
}

function open(view) {
  wanted = view;
  history.replaceState(null, "", `#${view}`);
  if (view === "exhibit") document.documentElement.requestFullscreen?.();
  else if (document.fullscreenElement) document.exitFullscreen();
  chooseView(state);
}

for (const tab of tabs) tab.onclick = () => open(tab.dataset.view);
document.onfullscreenchange = () => {
  if (!document.fullscreenElement && wanted === "exhibit") open("network");
};
