// One recorded episode, or two side by side, under one scrubber.

import { address, get, request } from "./api.js";
import { keepReference } from "./cameras.js";
import { COLOURS, JointCharts, TimeChart, legend, paint, painted } from "./charts.js";
import { button, element, facts, notify, span } from "./dom.js";
import { labelForm } from "./labels.js";
import { MemoryView } from "./memory.js";
import { title } from "./sessions.js";

const CUE = "#8fb8ff";

/** Loads one frame at a time, so that a fast scrub skips frames and never queues them. */
class Frame {
  image = element("img");
  caption = element("figcaption");
  root = element("figure", {}, element("div", { className: "picture" }, this.image), this.caption);

  constructor(name, source) {
    Object.assign(this, { name, source });
    this.image.alt = name;
  }

  async show(tick) {
    this.wanted = tick;
    while (!this.isLoading && this.shown !== this.wanted) {
      [this.isLoading, this.shown] = [true, this.wanted];
      this.image.src = this.source(this.shown);
      const text = await this.image.decode().then(
        () => `tick ${this.shown}`,
        () => "cannot be read",
      );
      this.caption.textContent = `${this.name}, ${text}`;
      this.isLoading = false;
    }
  }
}

class Episode {
  timeline = element("canvas", { className: "timeline" });
  events = element("p", { className: "events" });
  explanation = element("div", { className: "explanation" });
  about = element("dl");
  memory = new MemoryView();
  joints = new JointCharts();
  times = new TimeChart();

  constructor(path, [recorded, ticks], seek) {
    // The whole path, since the folder of recordings can change under an open page.
    Object.assign(this, { path: recorded.synopsis.recording, recorded, ticks, seek });
    const { synopsis, cameras } = recorded;
    this.frames = cameras.map(
      ({ name }, camera) => new Frame(name, (tick) => this.frame(tick, camera)),
    );
    this.timeline.onclick = ({ offsetX }) =>
      seek(Math.floor((offsetX / this.timeline.clientWidth) * (this.shown.last + 1)));
    this.explain = button("Explain this tick", () => this.askWhy());
    this.describe(synopsis);

    const frames = this.frames.map((frame) => frame.root);
    const keep = () => {
      for (const { name, image } of this.frames) keepReference(`input/${name}`, image);
      notify("These frames now lie over the live ones.");
    };
    this.root = element(
      "section",
      { className: "card" },
      element("h2", {}, title(synopsis), " ", element("small", {}, path)),
      this.about,
      element("div", { className: "frames" }, frames),
      legend({
        merge: COLOURS.proposed,
        limited: COLOURS.limited,
        amiss: COLOURS.bad,
        "depended on": CUE,
      }),
      this.timeline,
      this.events,
      element("div", { className: "buttons" }, this.explain, button("Keep as reference", keep)),
      this.explanation,
      ...[
        ["Memory", this.memory.root],
        ["Joints", this.joints.root],
        ["Time per tick", this.times.root],
        ["Label", labelForm(synopsis.stages, (label) => this.save(label))],
      ].flatMap(([heading, part]) => [element("h2", {}, heading), part]),
    );
  }

  frame(tick, camera = 0) {
    return address("frame", { path: this.path, tick, camera });
  }

  describe({ result, stage, reason, policy, seed, instruction, note }) {
    const verdict = element("b", { className: result }, result, stage && `, reached ${stage}`);
    this.about.replaceChildren(
      ...facts([
        ["Result", verdict],
        ["Ended", reason],
        ["Policy", `${policy}, seed ${seed}`],
        ["Instruction", instruction],
        ["Note", note],
        ["Incomplete", this.recorded.incomplete],
      ]),
    );
  }

  async save(label) {
    const body = JSON.stringify({ ...label, recording: this.path });
    const headers = { "Content-Type": "application/json" };
    try {
      await request("label", {}, { method: "POST", headers, body });
      this.describe((await get("episode", { path: this.path }))[0].synopsis);
      notify(`Saved: ${label.label}.`);
    } catch (error) {
      notify(error.message, true);
    }
  }

  async askWhy() {
    const query = { path: this.path, tick: this.now };
    [this.explain.disabled, this.found] = [true, null];
    this.explanation.replaceChildren("Masking spans of the history…");
    try {
      this.found = await (await request("explain", query, { method: "POST" })).json();
      this.explanation.replaceChildren(...this.ranking(this.found));
    } catch (error) {
      this.explanation.replaceChildren(element("p", { className: "refused" }, error.message));
    }
    this.explain.disabled = false;
    painted.delete(this.timeline);
    this.draw(this.now, this.shown.last);
  }

  ranking({ plan_tick, ranking }) {
    const nothing = this.found.tried.length
      ? "changes with no span of its history"
      : "is too early to have a history";
    const finding = ranking.length ? "depended most on" : nothing;
    const moments = ranking.map(({ ticks, score, change, unit, joint }) => {
      const middle = Math.floor((ticks[0] + ticks[1]) / 2);
      const text = `ticks ${span(ticks)}: score ${score.toFixed(2)}, ${change.toFixed(3)} ${unit} in ${joint}`;
      const picture = element("img", { src: this.frame(middle), alt: "" });
      return button([picture, text], () => this.seek(middle), { className: "moment" });
    });
    return [element("p", {}, `Open-loop, the plan from tick ${plan_tick} ${finding}`), ...moments];
  }

  drawTimeline({ fill, height }) {
    fill("#ffffff10", 0, this.ticks.length - 1);
    for (const { ticks, score } of this.found?.ranking ?? []) {
      const size = (height - 14) * score;
      fill(CUE, ...ticks, height - 14 - size, size);
    }
    if (this.found) fill(CUE, this.found.plan_tick, this.found.plan_tick);

    for (const { tick, flags, events } of this.ticks) {
      if (events.length) fill(COLOURS.proposed, tick, tick, height - 12, 5);
      const isAmiss = flags.some((flag) => flag !== "limited");
      if (flags.length) fill(isAmiss ? COLOURS.bad : COLOURS.limited, tick, tick, height - 6);
    }
  }

  /** Past its own end, it stays on its last tick. */
  draw(cursor, last) {
    const { ticks, recorded } = this;
    this.now = Math.min(cursor, ticks.length - 1);
    this.shown = { ticks, first: 0, last, cursor: this.now, rate: recorded.rate_hz };
    if (!ticks.length) return;

    const { flags, events } = ticks[this.now];
    const isLast = this.now === ticks.length - 1;
    const end = isLast ? [`end: ${recorded.incomplete ?? recorded.synopsis.reason}`] : [];
    this.events.textContent = `Tick ${this.now}: ${[...flags, ...events, ...end].join(", ") || "no event"}`;
    for (const frame of this.frames) frame.show(this.now);
    paint(this.timeline, this.shown, (area) => this.drawTimeline(area));
    this.memory.draw(this.shown, this.now, (tick) => this.frame(tick));
    this.joints.draw(this.shown, recorded.joints);
    this.times.draw(this.shown);
  }
}

export async function showEpisodes(root, query) {
  const slider = element("input", { type: "range", value: 0, ariaLabel: "Tick" });
  const [position, columns] = [element("output"), element("div", { className: "columns" })];
  const play = button("Play", () => toggle());
  root.replaceChildren(element("div", { className: "scrubber" }, play, slider, position), columns);

  const paths = query.getAll("path").slice(0, 2);
  const load = async (path) => new Episode(path, await get("episode", { path }), seek);
  const episodes = await Promise.all(paths.map(load));
  const last = Math.max(0, ...episodes.map(({ ticks }) => ticks.length - 1));
  const rate = episodes[0]?.recorded.rate_hz ?? 1;
  slider.max = last;
  columns.append(...episodes.map((episode) => episode.root));

  function seek(tick) {
    slider.value = tick;
    const now = slider.valueAsNumber;
    position.textContent = `tick ${now}, ${(now / rate).toFixed(1)} s`;
    for (const episode of episodes) episode.draw(now, last);
  }

  let timer = null;
  function toggle() {
    clearInterval(timer);
    const [from, began] = [slider.valueAsNumber % last || 0, performance.now()];
    const advance = () => {
      seek(from + Math.round(((performance.now() - began) / 1e3) * rate));
      if (slider.valueAsNumber === last || !slider.isConnected) toggle();
    };
    timer = timer === null ? setInterval(advance, 1e3 / Math.min(rate, 30)) : null;
    play.textContent = timer === null ? "Play" : "Pause";
  }

  slider.oninput = () => {
    if (timer !== null) toggle();
    seek(slider.value);
  };
  // This also draws for the first time.
  new ResizeObserver(() => seek(slider.value)).observe(slider);
}
