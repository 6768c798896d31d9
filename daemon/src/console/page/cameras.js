// Each camera as captured and as the model gets it, with a reference frame to lay over it.

import { button, byId, element, notify } from "./dom.js";

const STALE_AFTER_MS = 1000;
const KINDS = { camera: "as captured", input: "as the model gets it" };

/** By the key's last parts, such as `camera/side`. */
const views = new Map();

const storageKey = (name) => `reference/${name}`;

/** It outlasts the page. With no `image`, it is forgotten. */
export function keepReference(name, image) {
  if (!image) {
    localStorage.removeItem(storageKey(name));
  } else {
    const canvas = element("canvas", {
      width: image.naturalWidth ?? image.width,
      height: image.naturalHeight ?? image.height,
    });
    canvas.getContext("2d").drawImage(image, 0, 0);
    localStorage.setItem(storageKey(name), canvas.toDataURL("image/jpeg", 0.92));
  }
  views.get(name)?.showReference();
}

class View {
  canvas = element("canvas");
  reference = element("img", { alt: "The reference frame", className: "reference" });
  badge = element("div", { className: "badge" }, "REFERENCE OVERLAID");
  crop = element("div", { className: "crop", title: "The model's crop", hidden: true });
  stale = element("div", { className: "stale", hidden: true }, "NO FRAMES");
  caption = element("figcaption");
  shownAt = performance.now();

  constructor(name) {
    this.name = name;
    const layers = [this.canvas, this.reference, this.badge, this.crop, this.stale];
    const picture = element("div", { className: "picture" }, layers);
    this.root = element("figure", {}, picture, this.caption);
    this.root.dataset.key = name;
    this.showReference();
  }

  showReference() {
    const kept = localStorage.getItem(storageKey(this.name));
    this.reference.hidden = this.badge.hidden = !kept;
    if (kept) this.reference.src = kept;
  }

  async show(blob) {
    const bitmap = await createImageBitmap(blob, { colorSpaceConversion: "none" });
    const { width, height } = bitmap;
    Object.assign(this.canvas, { width, height }).getContext("2d").drawImage(bitmap, 0, 0);
    bitmap.close();
    const [kind, camera] = this.name.split("/");
    this.caption.textContent = `${camera}, ${KINDS[kind]}, ${width}x${height}`;
    this.shownAt = performance.now();
  }

  showCrop(spec) {
    this.crop.hidden = !spec || String(spec.crop) === String([0, 0, ...spec.source]);
    if (this.crop.hidden) return;
    const [left, top, width, height] = spec.crop.map(
      (value, place) => `${(100 * value) / spec.source[place % 2]}%`,
    );
    Object.assign(this.crop.style, { left, top, width, height });
  }
}

function referenceTools() {
  // The live picture always shows through.
  const strength = element("input", { type: "range", max: 70, value: 50, ariaLabel: "Overlay" });
  strength.oninput = () => byId("cameras").style.setProperty("--overlay", strength.value / 100);
  const keep = (image) => () => {
    try {
      for (const view of views.values()) keepReference(view.name, image(view));
    } catch (error) {
      notify(`The browser could not store the reference: ${error.message}`, true);
    }
  };
  return element(
    "div",
    { className: "buttons" },
    button(
      "Keep as reference",
      keep((view) => view.canvas),
    ),
    button(
      "Forget it",
      keep(() => null),
    ),
    element("label", {}, "Overlay ", strength),
  );
}
byId("seen").append(referenceTools());

function viewOf(name) {
  if (!views.has(name)) {
    views.set(name, new View(name));
    const order = (view) => view.name.split("/").reverse().join("/");
    const sorted = [...views.values()].sort((a, b) => order(a).localeCompare(order(b)));
    byId("cameras").replaceChildren(...sorted.map((view) => view.root));
  }
  return views.get(name);
}

export const showPicture = (name, blob) => viewOf(name).show(blob);

/** The status's `cameras` are those that the policy reads. */
export function showCameras({ cameras: specs, frame_age_ms }) {
  for (const name of [...Object.keys(frame_age_ms), ...specs.map(({ name }) => name)]) {
    viewOf(`camera/${name}`);
  }
  for (const view of views.values()) {
    const [kind, camera] = view.name.split("/");
    const spec = specs.find(({ name }) => name === camera);
    view.root.hidden = kind === "input" && !spec;
    view.stale.hidden = performance.now() - view.shownAt < STALE_AFTER_MS;
    if (kind === "camera") view.showCrop(spec);
  }
}
