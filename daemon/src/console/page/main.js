// Ties the page together: which view shows, the state in the bar, and the stop.

import { connect, isConnected, stop } from "./api.js";
import { byId, notify } from "./dom.js";
import { showEpisodes } from "./episode.js";
import { showLive, showPicture } from "./live.js";
import { showSessions } from "./sessions.js";

const VIEWS = { live: () => {}, sessions: showSessions, episodes: showEpisodes };

let news = {};

function showState() {
  const status = isConnected() ? news.status : null;
  const state = status ? (status.loading ? "loading" : status.state) : "unknown";
  document.body.classList.toggle("lost", !status);
  document.title = `${state} · Tactus`;
  Object.assign(byId("state"), { textContent: state, className: state });
  if (status) byId("robot").textContent = status.robot;

  const cause = isConnected()
    ? `No word from the daemon${news.trouble ? ` (${news.trouble})` : ""}.`
    : "No connection to the console. If it was restarted, open its new address.";
  const warning = `NOT LIVE. ${cause} The robot's state is unknown.`;
  if (!status && byId("lost").textContent !== warning) byId("lost").textContent = warning;
  byId("control").inert = !status;
}

function route() {
  const [name, query] = location.hash.slice(1).split("?");
  const view = Object.hasOwn(VIEWS, name) ? name : "live";
  for (const other of Object.keys(VIEWS)) byId(other).hidden = other !== view;
  const [live, recordings] = document.querySelectorAll("nav a");
  [live.ariaCurrent, recordings.ariaCurrent] = view === "live" ? ["page", null] : [null, "page"];

  byId("episodes").replaceChildren();
  scrollTo(0, 0);
  Promise.resolve(VIEWS[view](byId(view), new URLSearchParams(query))).catch((error) =>
    notify(error.message, true),
  );
}

function onKey(event) {
  const isTyping = event.target.matches?.("input:not([type]), textarea");
  if (event.key === "Escape" || (event.key === " " && !isTyping)) {
    // Space would otherwise also press whichever button has the focus.
    event.preventDefault();
    if (event.type === "keydown" && !event.repeat) stop();
  }
}

// A press counts at once: a click would wait for the release, and be lost if the finger slid off.
byId("stop").onpointerdown = stop;
byId("stop").onclick = (event) => event.detail === 0 && stop();
addEventListener("keydown", onKey, true);
addEventListener("keyup", onKey, true);
addEventListener("hashchange", route);
setInterval(showState, 100);

route();
connect({
  news(fresh, ticks) {
    news = fresh;
    showState();
    showLive(fresh, ticks);
  },
  picture: showPicture,
  showsPictures: () => !byId("live").hidden && !document.hidden,
});
