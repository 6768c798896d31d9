// The page's two ways to the console: requests, and a WebSocket for all that is live.

import { notify } from "./dom.js";

const TOKEN = new URLSearchParams(location.search).get("token");
const SILENT_AFTER_MS = 700;
const RETRY_AFTER_MS = 500;

export const address = (route, query = {}) =>
  `${route}?${new URLSearchParams({ ...query, token: TOKEN })}`;

export async function request(route, query, options) {
  const response = await fetch(address(route, query), options);
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export const get = async (route, query) => (await request(route, query)).json();

let socket;
let heardAt = -Infinity;

export const isConnected = () =>
  socket?.readyState === WebSocket.OPEN && performance.now() - heardAt < SILENT_AFTER_MS;

/** Nothing is kept for later. */
export function order(what) {
  notify(isConnected() ? "" : "That was not sent: the console is not connected.", true);
  if (isConnected()) socket.send(JSON.stringify({ order: what }));
}

export async function stop() {
  notify("Stopping…");
  if (socket?.readyState === WebSocket.OPEN) socket.send(JSON.stringify({ order: "stop" }));
  if (isConnected()) return;
  try {
    const options = { method: "POST", signal: AbortSignal.timeout(3000) };
    notify(await (await request("stop", {}, options)).text());
  } catch {
    notify("The stop is not confirmed. If an arm still moves, use the emergency stop.", true);
  }
}

export function connect(page) {
  socket = new WebSocket(address(`ws://${location.host}/live`));
  socket.binaryType = "arraybuffer";
  socket.onclose = () => setTimeout(connect, RETRY_AFTER_MS, page);
  socket.onmessage = ({ data, target }) => {
    if (data instanceof ArrayBuffer) {
      const bytes = new Uint8Array(data);
      const split = bytes.indexOf(10);
      const name = new TextDecoder().decode(bytes.subarray(0, split));
      return page.picture(name, new Blob([bytes.subarray(split + 1)]));
    }

    const message = JSON.parse(data);
    if (!message.news) return notify(message.refused ?? message.done, "refused" in message);
    heardAt = performance.now();
    page.news(message.news, message.ticks);
    // This is the heartbeat. A page that fails to show the news gives none, and its motion stops.
    target.send(JSON.stringify({ seen: { pictures: page.showsPictures() } }));
  };
}
