// The live view: keeps the running or last episode's ticks, and has each card draw them.

import { showCameras } from "./cameras.js";
import { JointCharts, TimeChart } from "./charts.js";
import { showControls } from "./controls.js";
import { byId } from "./dom.js";
import { MemoryView } from "./memory.js";

export { showPicture } from "./cameras.js";

/** The charts widen in steps, and then scroll. */
const WIDTHS_S = [5, 10, 15, 20];

const [memory, times, joints] = [new MemoryView(), new TimeChart(), new JointCharts()];
byId("remembered").append(memory.root);
byId("timed").append(times.root);
byId("moved").append(joints.root);

let episode = null;
/** By tick. Those from before the console began to listen are missing. */
let ticks = [];
let drawn = null;

function caption(status) {
  if (!ticks.length) return "once an episode runs";
  const behind = status.tick - ticks.length;
  if (status.state !== "running") return `of episode ${status.episode}, which has ended`;
  return behind > status.rate_hz ? `NOT LIVE: ${behind} ticks behind` : "";
}

export function showLive(news, fresh) {
  if (String(news.episode) !== episode) [episode, ticks] = [String(news.episode), []];
  for (const tick of fresh) ticks[tick.tick] = tick;

  const { status } = news;
  if (!status || byId("live").hidden || document.hidden) return;
  showControls(news, ticks.at(-1));
  showCameras(status);
  for (const label of document.querySelectorAll(".of")) label.textContent = caption(status);

  const key = String([episode, ticks.length, status.rate_hz, byId("live").clientWidth]);
  if (key === drawn) return;
  drawn = key;
  const rate = ticks.at(-1)?.rate_hz ?? status.rate_hz;
  const lengths = WIDTHS_S.map((seconds) => Math.round(seconds * rate));
  const length = lengths.find((length) => length >= ticks.length) ?? lengths.at(-1);
  const first = Math.max(0, ticks.length - length);
  const shown = { ticks, first, last: first + length - 1, rate };
  memory.draw(shown, ticks.length - 1, (tick) => ticks[tick]?.thumbnail);
  times.draw(shown);
  joints.draw(shown, ticks.at(-1)?.joints ?? []);
}
