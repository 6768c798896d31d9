// The form that labels an episode.

import { button, element } from "./dom.js";

/** `save` gets what `cmd/label` takes. A field that is left empty keeps what it had. */
export function labelForm(stages, save) {
  const options = stages.map((stage) => element("option", { value: stage }, stage));
  const stage = stages.length
    ? element("select", {}, element("option", { value: "" }, "Last stage reached"), options)
    : element("input", { placeholder: "Last stage reached" });
  stage.ariaLabel = "Last stage reached";
  const note = element("input", { placeholder: "Note", ariaLabel: "Note" });

  const verdicts = ["Success", "Failure", "Void"].map((text) =>
    button(text, () =>
      save({ label: text.toLowerCase(), stage: stage.value || null, note: note.value || null }),
    ),
  );
  const buttons = element("div", { className: "buttons" }, verdicts);
  return element("div", { className: "label" }, stage, note, buttons);
}
