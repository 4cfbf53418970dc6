// Bars against a limit: the dose, and the time that each stage of a tick takes.

import { byId, clamp, element, number, percent, setText } from "./tools.js";

/** Each row is a name, its text, and the shares that its pale and its full bar reach. */
function showMeters(box, rows) {
  while (box.children.length > rows.length) box.lastChild.remove();
  while (box.children.length < rows.length) {
    const bar = element("div", { className: "bar" }, element("i"), element("i"));
    box.append(element("div", {}, element("span"), bar, element("output")));
  }
  rows.forEach(([name, text, ...shares], index) => {
    const [label, bar, output] = box.children[index].children;
    setText(label, name);
    setText(output, text);
    shares.forEach((share, layer) => {
      bar.children[layer].style.width = percent(clamp(share), 1);
    });
  });
}

export function showDose({ view }) {
  const rows = (view?.dose ?? []).map(({ name, used, limit, unit }) => {
    return [name, `${number(Number(used.toFixed(2)))} / ${number(limit)} ${unit}`, 0, used / limit];
  });
  showMeters(byId("dose"), rows);
}

export function showTiming({ setup, view }) {
  if (!view?.ticks) return showMeters(byId("stages"), []);
  const ms = (us) => (us / 1000).toFixed(2);
  const rows = Object.entries(view.stages_us).map(([stage, [median, p99]]) => {
    return [stage, `${ms(median)} / ${ms(p99)}`, p99 / setup.lead_us, median / setup.lead_us];
  });
  showMeters(byId("stages"), rows);
  const { skipped, late, lost, refused } = view.ticks;
  const missed = Object.entries({ late: skipped + late, lost, refused })
    .filter(([, count]) => count)
    .map(([kind, count]) => `${number(count)} ${kind}`);
  setText(byId("missed"), missed.join(" · ") || "no tick missed");
  const scale = `Median / p99 in ms, of a ${number(setup.lead_us / 1000)} ms lead`;
  setText(byId("timing-note"), rows.length ? scale : "Stages are timed in real time only.");
}
