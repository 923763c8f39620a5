// Which screen is showing. It is kept in the address, so reloading and Back work.

import { byId, Signal } from "./elements.js";

const SCREENS = ["label", "images", "model", "review"];

export const screenChanged = new Signal();

let current = null;

export const isShowing = (name) => current === name;

export function showScreen(name) {
  if (current === name) return;
  if (location.hash !== `#${name}`) history[current ? "pushState" : "replaceState"](null, "", `#${name}`);
  current = name;
  for (const screen of SCREENS) byId(`${screen}-screen`).hidden = screen !== name;
  screenChanged.emit();
}

export function showScreenInAddress() {
  const name = location.hash.slice(1);
  showScreen(SCREENS.includes(name) ? name : (current ?? SCREENS[0]));
}
