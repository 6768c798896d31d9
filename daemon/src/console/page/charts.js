// Charts over ticks. What they get as `shown` is {ticks, first, last, rate}, and perhaps a cursor.

import { element, redraw } from "./dom.js";

export const COLOURS = {
  proposed: "#e69f00",
  sent: "#009e73",
  measured: "#4da3ff",
  limited: "#e0609b",
  bad: "#ff5c4d",
  quiet: "#8b95a5",
};

/** By canvas: what lies under its cursor. */
export const painted = new WeakMap();

/**
 * Clears a canvas at its size on the screen, and gives `draw` the place of each tick on it. With a
 * cursor the ticks are a recording's, so that is done once: a busy page would hold up a stop.
 */
export function paint(canvas, { first, last, cursor }, draw) {
  const [width, height, scale] = [canvas.clientWidth, canvas.clientHeight, devicePixelRatio];
  Object.assign(canvas, { width: width * scale, height: height * scale });
  const pen = canvas.getContext("2d");
  pen.scale(scale, scale);

  const step = width / (last + 1 - first);
  const x = (tick) => (tick - first) * step;
  /** From one tick to another, both included. */
  const fill = (colour, from, to, top = 0, size = height) => {
    pen.fillStyle = colour;
    pen.fillRect(x(from), top, Math.max(1, (to + 1 - from) * step), size);
  };

  const kept = painted.get(canvas);
  const fits = kept?.width === canvas.width && kept.height === canvas.height;
  if (fits) pen.putImageData(kept, 0, 0);
  else draw({ pen, width, height, x, fill });
  if (cursor === undefined || !width) return;

  if (!fits) painted.set(canvas, pen.getImageData(0, 0, canvas.width, canvas.height));
  pen.fillStyle = "#fff";
  pen.fillRect(x(cursor + 0.5) - 0.5, 0, 1, height);
}

/** Missing ticks are left out. */
export const visible = ({ ticks, first, last }) => ticks.slice(first, last + 1).filter(Boolean);

export const legend = (names) =>
  element(
    "p",
    { className: "legend" },
    Object.entries(names).map(([name, colour]) => {
      const key = element("i");
      key.style.background = colour;
      return element("span", {}, key, name);
    }),
  );

export class JointCharts {
  grid = element("div", { className: "joints" });
  root = element("div", {}, this.#legend(), this.grid);

  #legend() {
    const { proposed, sent, measured, limited } = COLOURS;
    return legend({ proposed, sent, measured, "limiter acts": limited });
  }

  draw(shown, joints) {
    const figure = () => element("figure", {}, element("figcaption"), element("canvas"));
    redraw(this.grid, joints, () => joints.map(figure));
    const now = shown.ticks.at(shown.cursor ?? -1);

    joints.forEach(({ name, unit }, joint) => {
      const [caption, canvas] = this.grid.children[joint].children;
      caption.textContent = `${name}  ${now?.measured[joint]?.toFixed(3) ?? ""} ${unit}`;
      const leastRange = unit === "m" ? 0.005 : 0.05;
      paint(canvas, shown, (area) => this.#drawJoint(area, visible(shown), joint, leastRange));
    });
  }

  #drawJoint({ pen, height, x, fill }, ticks, joint, leastRange) {
    const lines = { proposed: 3.5, sent: 2, measured: 1 };
    let [low, high] = [Infinity, -Infinity];
    for (const tick of ticks) {
      if (tick.flags.includes("limited")) fill(COLOURS.limited, tick.tick, tick.tick, height - 5);
      for (const value of Object.keys(lines).map((line) => tick[line][joint])) {
        if (value !== null) [low, high] = [Math.min(low, value), Math.max(high, value)];
      }
    }
    const range = Math.max(high - low, leastRange);
    const y = (value) => (height - 5) * (0.5 - (0.9 * (value - (low + high) / 2)) / range);

    for (const [line, lineWidth] of Object.entries(lines)) {
      // An action is due at the end of its tick.
      const due = line === "proposed" ? 1.5 : 0.5;
      Object.assign(pen, { strokeStyle: COLOURS[line], lineWidth }).beginPath();
      for (const tick of ticks) {
        if (tick[line][joint] !== null) pen.lineTo(x(tick.tick + due), y(tick[line][joint]));
      }
      pen.stroke();
    }
  }
}

export class TimeChart {
  canvas = element("canvas", { className: "times" });
  caption = element("p", { className: "hint" });
  root = element(
    "div",
    {},
    legend({ waiting: COLOURS.quiet, working: COLOURS.measured, "over budget": COLOURS.bad }),
    this.canvas,
    this.caption,
  );

  draw(shown) {
    paint(this.canvas, shown, (area) => this.#drawBars(area, visible(shown), 1e3 / shown.rate));
    const plan = shown.ticks.findLast((tick) => tick?.plan_ms && !(tick.tick > shown.cursor));
    const planned = plan ? `; the latest plan took ${plan.plan_ms.toFixed(1)} ms` : "";
    const worst = `Worst ${this.worst.toFixed(1)} ms`;
    this.caption.textContent = shown.ticks.length ? worst + planned : "";
  }

  #drawBars({ pen, width, height, fill }, ticks, budget) {
    // A root shows both a millisecond and the whole budget.
    const size = (ms) => Math.sqrt(ms / (1.3 * budget)) * height;

    this.worst = 0;
    for (const { tick, lateness_ms, tick_ms } of ticks) {
      const total = lateness_ms + tick_ms;
      fill(total > budget ? COLOURS.bad : COLOURS.measured, tick, tick, height - size(total));
      if (total <= budget) fill(COLOURS.quiet, tick, tick, height - size(lateness_ms));
      this.worst = Math.max(this.worst, total);
    }
    pen.font = "11px system-ui";
    for (const ms of [budget, budget / 4, budget / 16]) {
      pen.fillStyle = ms === budget ? COLOURS.bad : COLOURS.quiet;
      pen.fillRect(0, height - size(ms), width, 0.5);
      pen.fillText(
        `${ms.toFixed(1)} ms${ms === budget ? " budget" : ""}`,
        3,
        height - size(ms) - 3,
      );
    }
  }
}
