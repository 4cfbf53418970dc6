// A person's paddle, by keyboard, mouse or touch, and the sliders for the physics.

import { ask, connection, state } from "./connection.js";
import { heightAt } from "./game.js";
import { byId, element, follower, number, setText } from "./tools.js";

export const PHYSICS = {
  ball_px: ["Ball size", 1, 24, 1],
  paddle_px: ["Paddle size", 4, 80, 1],
  ball_speed: ["Ball speed", 0.2, 4, 0.1],
  speed_gain: ["Gain per hit", 0, 0.5, 0.05],
  paddle_speed: ["Paddle speed", 0.2, 5, 0.1],
};
const KEYS = { ArrowUp: 0, KeyW: 0, ArrowDown: 1, KeyS: 1 };
const SEND_EVERY_MS = 25;
const [canvas, take] = ["game", "take"].map(byId);
const held = new Set();
let takenOn = null;
let unsent = null;

// Taking the paddle changes an experiment, so beside a culture it needs the button.
const session = () => `${connection.opened} ${state.setup?.record}`;
const mine = () => takenOn === session();
const free = () => state.game?.guest && state.game.scene[state.game.guest.side ? "right" : "left"];
const steers = () => free() && (mine() || state.setup.mode === "exhibit");

const sliders = Object.entries(PHYSICS).map(([name, [label, min, max, step]]) => {
  const input = element("input", { type: "range", id: name, min, max, step });
  const output = element("output");
  input.oninput = () => setText(output, input.value);
  input.onchange = () => ask("physics", { [name]: input.valueAsNumber });
  const parts = [element("span", {}, label), input, output];
  byId("physics").append(element("label", { className: "slider" }, ...parts));
  return { name, input, output, set: follower(input) };
});

export function showGuest({ game, status }) {
  byId("guest").hidden = !game?.guest;
  if (!game?.guest) return;
  take.disabled = !free() || Boolean(status?.ended);
  take.ariaPressed = mine();
  setText(take, mine() ? "Give back" : "Take paddle");
  canvas.classList.toggle("steering", Boolean(steers()));
  setText(byId("refusal"), game.guest.refusal);
  for (const { name, input, output, set } of sliders) {
    input.disabled = Boolean(status?.ended);
    const value = game.guest.physics[name];
    if (set(value)) setText(output, number(value));
  }
}

function steer(move) {
  takenOn = move === "released" ? null : session();
  unsent = move;
}

setInterval(() => {
  if (unsent !== null) ask("paddle", unsent);
  unsent = null;
}, SEND_EVERY_MS);

take.onclick = () => steer(mine() ? "released" : "stay");
canvas.onpointerdown = canvas.onpointermove = (event) => {
  if (steers() && event.buttons) steer(heightAt(event.offsetY));
};
document.onkeydown = (event) => {
  if (!(event.code in KEYS && steers()) || event.target.matches("#note, select")) return;
  event.preventDefault();
  held.add(event.code);
  if (!event.repeat) steer(KEYS[event.code]);
};
document.onkeyup = ({ code }) => {
  if (held.delete(code) && mine()) steer(KEYS[[...held].at(-1)] ?? "stay");
};
window.onblur = () => {
  if (held.size && mine()) steer("stay");
  held.clear();
};
