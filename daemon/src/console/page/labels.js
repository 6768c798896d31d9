// The form that labels an episode.

import { button, element } from "./dom.js";

const STAGE = "Last stage reached";

/** No `select`: its open list would take the keys that stop. */
function stageChoice(stages) {
  const radio = (value) => element("input", { type: "radio", name: "stage", value });
  return element(
    "fieldset",
    {},
    element("legend", { className: "hint" }, STAGE),
    stages.map((stage) => element("label", {}, radio(stage), stage)),
  );
}

/** `save` gets what `cmd/label` takes. A field that is left empty keeps what it had. */
export function labelForm(stages, save) {
  const stage = stages.length
    ? stageChoice(stages)
    : element("input", { name: "stage", placeholder: STAGE, ariaLabel: STAGE });
  const note = element("input", { placeholder: "Note", ariaLabel: "Note" });

  const verdicts = ["Success", "Failure", "Void"].map((text) =>
    button(text, () => {
      const chosen = new FormData(form).get("stage");
      save({ label: text.toLowerCase(), stage: chosen || null, note: note.value || null });
      // A stage belongs to its verdict.
      for (const radio of stage.querySelectorAll("input")) radio.checked = false;
      if (!stages.length) stage.value = "";
    }),
  );
  const buttons = element("div", { className: "buttons" }, verdicts);
  const onsubmit = (event) => event.preventDefault();
  const form = element("form", { className: "label", onsubmit }, stage, note, buttons);
  return form;
}
