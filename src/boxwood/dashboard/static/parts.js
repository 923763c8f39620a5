// Small parts that several screens share. Times come from the server in the site's time zone.

import { element } from "./elements.js";

const STATES = { ok: "good", connecting: "", ended: "" }; // any other is bad

export const clockOf = (iso) => iso.slice(11, 19);
export const dayOf = (iso) => iso.slice(0, 10);
export const number = (value) => value.toLocaleString();

export const linkTo = (route) => `#${new URLSearchParams(route)}`;

export function stateBadge(state) {
  return element("span", `badge ${STATES[state] ?? "bad"}`, state);
}

export function duration(seconds) {
  if (seconds < 120) return `${Math.round(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86400)} days`;
}

export function table(header, rows) {
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  const body = element("tbody", "", ...rows.map((cells) => row("td", cells)));
  return element("table", "data", element("thead", "", row("th", header)), body);
}

/** A line's forward and backward as they look in the frame. */
export function directionWords([[x0, y0], [x1, y1]]) {
  const [x, y] = [y1 - y0, x0 - x1];
  const isAcross = Math.abs(x) >= Math.abs(y);
  const words = isAcross ? ["left to right", "right to left"] : ["top to bottom", "bottom to top"];
  return (isAcross ? x : y) > 0 ? words : words.reverse();
}
