// Building the page. Strings only ever become text nodes, so a class or file name stays text.

export const byId = (id) => document.getElementById(id);

/** An element with the given DOM properties. Children that are null or false are left out. */
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child !== null && child !== false));
  return node;
}

export function svgElement(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const span = (className, ...children) => element("span", { className }, ...children);
export const kbd = (key) => element("kbd", {}, key);
export const button = (className, onclick, ...children) =>
  element("button", { type: "button", className, onclick }, ...children);

export function swatch(colour) {
  const node = span("swatch");
  node.style.setProperty("--colour", colour);
  return node;
}

const KEPT_ENDING = 12; // characters

/** A path in two parts, for an element of class "path". If it is too long, its middle goes. */
export function pathParts(path) {
  const letters = [...path];
  return [letters.slice(0, -KEPT_ENDING), letters.slice(-KEPT_ENDING)].map((part) => span("", part.join("")));
}

export const number = (value) => value.toLocaleString("en");
export const plural = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;
export const percent = (fraction) => `${Math.round(100 * fraction)}%`;

/** Fill a panel that stands in for missing content: empty, loading or failed. */
export function showNotice(node, title, text, ...actions) {
  node.replaceChildren(
    element("h2", {}, title),
    element("p", {}, text),
    element("div", { className: "row" }, ...actions),
  );
  node.hidden = false;
}

export function setProgress(bar, fraction) {
  if (typeof fraction === "number") bar.value = fraction;
  else bar.removeAttribute("value");
}

const TOAST_MILLISECONDS = 5000;
let toastTimer;

export function toast(message) {
  byId("toast").textContent = message;
  byId("toast").hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").hidden = true), TOAST_MILLISECONDS);
}

/** Callbacks to run when something has changed. */
export class Signal {
  #listeners = [];

  listen(listener) {
    this.#listeners.push(listener);
  }

  emit(...values) {
    for (const listener of this.#listeners) listener(...values);
  }
}
