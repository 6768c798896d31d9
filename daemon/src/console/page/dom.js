// Builds elements. Strings only ever become text nodes, so users' text stays text.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter((child) => child || child === 0));
  return made;
}

/** Leaves the focus nowhere, so that no later key presses it again. */
export function button(text, act, properties = {}) {
  const onclick = (event) => {
    event.currentTarget.blur();
    act();
  };
  return element("button", { type: "button", onclick, ...properties }, text);
}

/** Replaces the children only when `key` has changed, so that nothing is lost under a pointer. */
export function redraw(parent, key, build) {
  const text = JSON.stringify(key);
  if (parent.drawn !== text) {
    parent.drawn = text;
    parent.replaceChildren(...[build()].flat().filter(Boolean));
  }
}

/** For a `dl`. Pairs with no value are left out. */
export const facts = (pairs) =>
  pairs
    .filter(([, value]) => value)
    .flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]);

export const span = ([first, last]) => (first === last ? `${first}` : `${first}-${last}`);

let noticeTimer;

/** A refusal stays until the next notice, or a click. */
export function notify(text, isRefusal = false) {
  const notice = byId("notice");
  const hide = () => (notice.hidden = true);
  Object.assign(notice, { textContent: text, hidden: !text, onclick: hide });
  notice.className = isRefusal ? "refused" : "";
  clearTimeout(noticeTimer);
  noticeTimer = isRefusal ? undefined : setTimeout(hide, 3000);
}
