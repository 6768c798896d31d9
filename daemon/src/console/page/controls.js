// The robot's card: its state, the buttons that move it, the plan, and the last episode's label.

import { order } from "./api.js";
import { button, byId, element, facts, redraw } from "./dom.js";
import { labelForm } from "./labels.js";

/** With a plan, the trial that Start would run. */
let trial = null;

/** Of the status on the screen. The daemon refuses a motion once that is out of date. */
let seen = null;

function instruction() {
  const { hidden, value } = byId("instruction");
  return (!hidden && value.trim()) || null;
}

const ORDERS = {
  start: () =>
    trial
      ? { start_trial: { number: trial.number, seen } }
      : { start: { instruction: instruction(), seen } },
  home: () => ({ home: { seen } }),
  recover: () => "recover",
};
for (const [id, make] of Object.entries(ORDERS)) {
  byId(id).onclick = () => {
    byId(id).blur();
    order(make());
  };
}

function describe(status) {
  const ages = Object.values(status.frame_age_ms);
  const counts = [
    [status.overruns, "overruns"],
    [status.late_plans, "late plans"],
    [status.reused_frames, "reused frames"],
  ].filter(([count]) => count);
  return [
    ["Policy", `${status.policy} at ${status.rate_hz} Hz on ${status.backend}`],
    ["Loading", status.loading],
    ["Instruction", status.instruction],
    ["Episode", status.episode && `${status.episode}, tick ${status.tick}`],
    ["Stage", status.stage],
    ["Limiter", status.episode && `acted on ${status.limited_ticks} ticks`],
    ["Amiss", counts.map(([count, name]) => `${name}: ${count}`).join(", ")],
    ["Frames", Math.max(...ages) > 500 && `${(Math.max(...ages) / 1e3).toFixed(0)} s old`],
    ["Limits", status.speed_scale < 1 && `scaled by ${status.speed_scale}`],
    ["Dry run", status.dry_run && "no command is sent"],
    ["Recording", status.recording_error],
  ];
}

function advice({ status, may_drive }) {
  if (!may_drive) return "Beyond loopback, this page can only watch and stop.";
  if (status.state === "fault") return "Clear the cause, then Recover. That moves nothing.";
  if (status.state !== "idle") return "A motion that was begun here stops if this page closes.";
  const wasHomed = !status.episode || status.reason === "at home";
  return wasHomed ? "Start moves the arm." : "Home moves the arm back, and opens the gripper.";
}

function planCard(plan, mayLoad) {
  const title = element("h2", {}, `Plan ${plan.name}`);
  if (plan.error) return [title, element("p", { className: "refused" }, plan.error)];

  const tally = facts(plan.tally.map(([name, won, all]) => [name, `${won} of ${all} succeeded`]));
  const parts = [title, element("dl", { id: "tally" }, tally)];
  const { run } = plan;
  if (!run) return [...parts, !plan.label && element("p", {}, "All trials are done.")];

  const start = run.start ? `, start ${run.start}` : "";
  const load = () => order({ load_trial: run.number });
  return [
    ...parts,
    element("p", {}, `Trial ${run.number} of ${plan.trials}: policy ${run.policy}${start}`),
    run.setup && element("p", {}, `Set the scene: ${run.setup}`),
    !run.loaded && button(`Load ${run.policy}`, load, { disabled: !mayLoad }),
  ];
}

/** With a plan, the trial that waits for a label or else the last one. Without, the last episode. */
function toLabel({ status, plan }, lastTick) {
  if (plan) {
    const due = plan.episode === status.episode && (plan.label ?? plan.last);
    const saved = due?.labels?.at(-1)?.label;
    return due ? { ...due, title: `trial ${due.trial.number}${saved ? ` (${saved})` : ""}` } : null;
  }
  const last = status.last_episode;
  return last && { ...last, stages: lastTick?.stages ?? [], title: `episode ${last.episode}` };
}

export function showControls(news, lastTick) {
  const { status, plan, may_drive } = news;
  seen = { boot: status.boot, stops: status.stops, at_ns: status.at_ns };
  const isIdle = may_drive && status.state === "idle" && !status.loading;
  byId("reason").textContent = status.reason ?? "";
  byId("reason").className = status.state;
  byId("advice").textContent = advice(news);
  const pairs = describe(status);
  redraw(byId("facts"), pairs, () => facts(pairs));

  const isCurrent = plan?.episode === status.episode;
  trial = plan?.run;
  byId("start").textContent = trial && isCurrent ? `Start trial ${trial.number}` : "Start";
  byId("start").disabled = !isIdle || (Boolean(plan) && !(isCurrent && trial?.loaded));
  byId("home").disabled = !isIdle;
  byId("recover").disabled = !may_drive || status.state !== "fault";
  byId("instruction").hidden = Boolean(plan) || !status.reads_language;
  const mayLoad = isIdle && isCurrent;
  redraw(byId("plan"), [plan, mayLoad], () => plan && planCard(plan, mayLoad));

  const episode = may_drive && status.state !== "running" ? toLabel(news, lastTick) : null;
  const save = (label) => order({ label: { ...label, recording: episode.recording } });
  const [title, form] = byId("labelling").children;
  byId("labelling").hidden = !episode;
  title.textContent = `Label ${episode?.title}`;
  redraw(
    form,
    [episode?.recording, episode?.stages],
    () => episode && labelForm(episode.stages, save),
  );
}
