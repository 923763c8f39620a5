// The screen of health: what is wrong, and the state of each camera, each receiver and the disk.

import { byId, element } from "./elements.js";
import { duration, number, stateBadge, table } from "./parts.js";

const percent = (part, whole) => (whole ? `${((100 * part) / whole).toFixed(1)}%` : "–");
const megabytes = (bytes) => `${number(Math.round(bytes / 1e5) / 10)} MB`;
const section = (title, content) =>
  element("div", "panel", element("h2", "", title), element("div", "scrolls", content));

export function showHealth({ site, signal }) {
  const render = () => {
    const scrolled = () => [...byId("health").querySelectorAll(".scrolls")];
    const offsets = scrolled().map((node) => node.scrollLeft);
    const problems = site.problems.map((problem) => element("p", "error", problem));
    byId("health").replaceChildren(
      ...(site.is_ok ? [element("p", "all-well", "Everything is working.")] : problems),
      section("Cameras", cameraTable(site)),
      section("Receivers", receiverTable(site.receivers)),
      section("Storage", storageTable(site.storage)),
    );
    scrolled().forEach((node, index) => (node.scrollLeft = offsets[index] ?? 0));
  };
  site.addEventListener("change", render, { signal });
  render();
}

function cameraTable({ cameras, now }) {
  const rows = cameras.map((one) => [
    one.name,
    stateBadge(one.state),
    duration(Math.max(new Date(now) - new Date(one.since), 0) / 1000),
    one.fps.toFixed(1),
    number(one.frames),
    percent(one.dropped, one.frames + one.dropped),
    percent(one.skipped, one.frames),
    number(one.reconnections),
  ]);
  return table(
    ["Name", "State", "For", "fps", "Frames", "Dropped", "Still", "Reconnections"],
    rows,
  );
}

function receiverTable(receivers) {
  if (!receivers.length) return element("p", "soft", "None. The site file's send key lists them.");
  const rows = receivers.map((one) => [
    one.name,
    stateBadge(one.is_ok ? "ok" : "failing"),
    number(one.waiting),
    number(one.delivered),
  ]);
  return table(["Name", "State", "Waiting", "Delivered"], rows);
}

function storageTable({ is_ok: isOk, bytes, max_bytes: maxBytes, unsaved }) {
  const row = [
    `${megabytes(bytes)} of ${megabytes(maxBytes)}`,
    stateBadge(isOk ? "ok" : "failing"),
    number(unsaved),
  ];
  return table(["Used", "State", "Unsaved events"], [row]);
}
