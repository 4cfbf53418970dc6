// Who is playing, the time, the alarms, and whether what the page shows is still true.

import { connection } from "./connection.js";
import { byId, clock, percent, setText } from "./tools.js";

const STALE_S = 2;
const STOP_ELSEWHERE = "Stimulation may be going on: Ctrl-C or “bioloop stop” ends it.";
const BETWEEN = "No pulses are sent. The panels show the last recording.";
const frames = { total: 0, counted: 0, sinceMs: 0, perS: 0 };

export function countFrame() {
  frames.total += 1;
}

/** Returns how things stand: fine, between, caution, alarm, stale or ended. */
export function showHeader(state) {
  const [level, name, detail] = standing(state);
  byId("strip").dataset.level = level;
  setText(byId("state"), name);
  setText(byId("alarms"), detail);
  showRate(level);
  if (state.setup) showIdentity(state);
  showTime(state);
  return level;
}

function standing({ setup, status, view, game }) {
  const silentS = (performance.now() - connection.heardAtMs) / 1000;
  const stimulates = (setup?.mode ?? "live") === "live";
  if (status?.ended) {
    const [reason, detail] = status.ended;
    const name = reason === "completed" ? "Completed" : `Ended: ${reason.replaceAll("_", " ")}`;
    const level = ["completed", "stopped"].includes(reason) ? "ended" : "alarm";
    if (status.closed || reason !== "completed") return [level, name, detail];
    if (silentS < STALE_S) return ["between", status.stage?.[0] ?? "Preparing", BETWEEN];
  }
  if (status?.closed && setup?.mode === "replay") return ["ended", "Closed", status.verdict ?? ""];
  if (silentS > STALE_S || status?.closed) {
    const age = `This picture is ${Math.round(silentS)} s old.`;
    return ["stale", "NO CONNECTION", stimulates ? `${age} ${STOP_ELSEWHERE}` : age];
  }
  if (!status) return ["fine", "Connecting", ""];
  if (setup?.mode === "live" && status.quiet_s > STALE_S + setup.period_s) {
    const silence = `Nothing has been recorded for ${Math.round(status.quiet_s)} s.`;
    return ["stale", "NO DATA", `${silence} ${STOP_ELSEWHERE}`];
  }
  if (view?.alarms?.length) {
    return ["alarm", "▲ Alarm", [...view.alarms, status.verdict].filter(Boolean).join(" · ")];
  }
  if (view?.paused) {
    return [
      "caution",
      "❚❚ Paused",
      setup.mode === "exhibit" ? "" : "No pulses are sent. Recording goes on.",
    ];
  }
  if (setup?.mode === "replay") {
    const checking = `Running it again: ${percent(status.stage?.[1] ?? 0)}`;
    return ["fine", "Replay", status.verdict ?? checking];
  }
  if (setup?.mode === "exhibit") {
    const awaited = setup.players.includes("person") && !game?.guest.playing;
    return ["fine", awaited ? "Waiting" : "● Playing", awaited ? "Take the paddle to begin." : ""];
  }
  const name = setup?.kind === "session" ? "● Playing" : `● ${status.stage?.[0] ?? "Preparing"}`;
  return ["fine", name, ["No alarms.", ...status.notices].join(" ")];
}

function showRate(level) {
  const nowMs = performance.now();
  if (nowMs - frames.sinceMs >= 2000) {
    frames.perS = (1000 * (frames.total - frames.counted)) / (nowMs - frames.sinceMs);
    Object.assign(frames, { counted: frames.total, sinceMs: nowMs });
  }
  const rate = frames.perS ? ` · ${Math.round(frames.perS)} frames/s` : "";
  setText(byId("link"), connection.open && level !== "stale" ? `Connected${rate}` : "");
  Object.assign(byId("link").dataset, { frames: frames.total, atMs: nowMs });
}

function showIdentity({ setup, view }) {
  const mark = byId("mark");
  mark.hidden = false;
  mark.classList.toggle("live", setup.simulated === false);
  if (setup.mode === "exhibit") {
    const wins = view ? ` · won ${view.wins.join(" : ")}` : "";
    setText(mark, "NO CULTURE");
    setText(byId("culture"), setup.players.join(" against "));
    setText(byId("array"), `Pong · ${setup.games} game${setup.games > 1 ? "s" : ""}${wins}`);
    return;
  }
  const replay = setup.mode === "replay" ? "REPLAY · " : "";
  const role = setup.control && `control for ${setup.control}`;
  const facts = [setup.array, setup.game ?? setup.kind, role, setup.virtual_time && "virtual time"];
  setText(mark, replay + (setup.simulated ? "SIMULATED" : "LIVE"));
  setText(byId("culture"), setup.culture ?? "Unnamed dish");
  setText(byId("array"), facts.filter(Boolean).join(" · "));
  byId("array").title = setup.record;
}

function showTime({ setup, status, view }) {
  const playedS = view?.played_s ?? 0;
  const preparing = status?.stage && setup?.mode !== "replay" && (!setup?.total_s || status.ended);
  const done = preparing ? status.stage[1] : setup?.total_s ? playedS / setup.total_s : 0;
  let shown = [clock(playedS), "played"];
  if (setup?.mode === "replay") shown = [clock(playedS), `of ${clock(setup.total_s)}`];
  else if (preparing && (status.ended || !setup || done < 0.01)) shown = [percent(done), "done"];
  else if (preparing) shown = [clock((playedS * (1 - done)) / done), "left, about"];
  else if (setup?.total_s) shown = [clock(Math.ceil(setup.total_s - playedS - 1e-3)), "left"];
  setText(byId("time"), shown[0]);
  setText(byId("time-name"), shown[1]);
  byId("progress").value = done;
}
