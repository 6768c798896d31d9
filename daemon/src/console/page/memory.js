// What a policy remembers: each bank's tokens over the ticks they cover, each carry's change, and
// the cache's fill.

import { COLOURS, paint, visible } from "./charts.js";
import { element, redraw, span } from "./dom.js";

const ROW_PX = 13;

/** A token shows the frame at which it begins, and is as wide as the log of what it covers. */
function token(ticks, kind, thumbnail) {
  const source = thumbnail(ticks[0]);
  const picture = source ? element("img", { src: source, alt: "" }) : element("div");
  const made = element(
    "figure",
    { className: kind },
    picture,
    element("figcaption", {}, span(ticks)),
  );
  made.style.flexGrow = 1 + Math.log10(1 + ticks[1] - ticks[0]);
  return made;
}

class Bank {
  title = element("p", { className: "hint" });
  strip = element("div", { className: "strip" });
  spans = element("canvas", { className: "spans" });
  root = element("div", {}, this.title, this.strip, this.spans);
  /** By the ticks that each covers, so that a picture is not loaded again. */
  tokens = new Map();

  draw({ memory, long, short }, now, thumbnail) {
    this.title.textContent = `${memory}: ${long.length} long tokens, then ${short.length} short, over ticks 0-${now}`;
    const all = [
      ...long.map((ticks) => [ticks, "long"]),
      ...short.map((ticks) => [ticks, "short"]),
    ];
    const before = this.tokens;
    this.tokens = new Map(
      all.map(([ticks, kind], place) => {
        // A window begins with copies of one token.
        const key = String([ticks, kind, ticks[0] === all[place - 1]?.[0][0] && place]);
        return [key, before.get(key) ?? token(ticks, kind, thumbnail)];
      }),
    );
    redraw(this.strip, all, () => [...this.tokens.values()]);

    paint(this.spans, { first: 0, last: now }, ({ fill, height }) =>
      all.forEach(([[first, last], kind], place) => {
        const colour = kind === "long" ? COLOURS.proposed : COLOURS.sent;
        fill(colour, first, last, (place % 2) * (height / 2), height / 2 - 1);
      }),
    );
  }
}

export class MemoryView {
  bankList = element("div");
  names = element("div", { className: "names" });
  heat = element("canvas");
  carries = element(
    "div",
    { hidden: true },
    element(
      "p",
      { className: "hint" },
      "How much each state changes on each tick: brighter is more",
    ),
    element("div", { className: "heat" }, this.names, this.heat),
  );
  fill = element("progress");
  filled = element("span");
  cache = element("label", { className: "cache", hidden: true }, this.filled, this.fill);
  root = element("div", {}, this.bankList, this.carries, this.cache);
  banks = [];

  /** As of the tick `now`. `thumbnail` gives a tick's picture, if there is one. */
  draw(shown, now, thumbnail) {
    const memory = shown.ticks.findLast((tick) => tick?.memory && tick.tick <= now)?.memory;
    const { banks = [], changes = [], cache = null } = memory ?? {};

    if (banks.length !== this.banks.length || this.ticks !== shown.ticks) {
      [this.banks, this.ticks] = [banks.map(() => new Bank()), shown.ticks];
      this.bankList.replaceChildren(...this.banks.map((bank) => bank.root));
    }
    banks.forEach((bank, place) => this.banks[place].draw(bank, now, thumbnail));

    this.cache.hidden = !cache;
    if (cache) {
      this.filled.textContent = `Cache: ${cache[0]} of ${cache[1]} rows`;
      [this.fill.max, this.fill.value] = [cache[1], cache[0]];
    }

    this.carries.hidden = !changes.length;
    const names = changes.map(([name]) => name);
    redraw(this.names, names, () => names.map((name) => element("div", {}, name)));
    this.heat.style.height = `${changes.length * ROW_PX}px`;
    if (changes.length)
      paint(this.heat, shown, (area) => this.#drawChanges(area, shown, changes.length));
  }

  #drawChanges({ fill, width }, shown, rows) {
    const steps = visible(shown).filter((tick) => tick.memory);
    const stride = Math.ceil(steps.length / Math.max(width, 1));

    for (let place = 0; place < steps.length; place += stride) {
      const group = steps.slice(place, place + stride);
      const last = (steps[place + stride]?.tick ?? group.at(-1).tick + 1) - 1;
      for (let row = 0; row < rows; row++) {
        const change = Math.max(...group.map(({ memory }) => memory.changes[row][1]));
        // From a thousandth of the state to all of it.
        const level = Math.min(1, Math.max(0, 1 + Math.log10(change) / 3));
        const colour = `oklch(${0.2 + 0.72 * level ** 2} ${0.05 + 0.12 * level} ${290 - 190 * level ** 2})`;
        fill(colour, group[0].tick, last + 0.3, row * ROW_PX, ROW_PX - 1);
      }
    }
  }
}
