// The screen of events, newest first. A snapshot is fetched when it comes into view.

import { attempt, get, poll, send } from "./client.js";
import { byId, element } from "./elements.js";
import { clockOf, dayOf, duration, linkTo } from "./parts.js";

const REFRESH_MS = 2000;
const ZONE_VERBS = { enter: "entered", exit: "left", end: "was last seen in" };

export function showEvents({ site, camera, signal }) {
  const list = byId("event-list");
  const choice = byId("events-camera");
  const cameras = site.cameras.map(({ name }) => new Option(name, name));
  choice.replaceChildren(new Option("All cameras", ""), ...cameras);
  choice.value = camera ?? "";
  const go = () => (location.hash = linkTo({ screen: "events", camera: choice.value }));
  choice.addEventListener("change", go, { signal });

  const snapshots = new IntersectionObserver((changes) => {
    for (const { target } of changes.filter((change) => change.isIntersecting)) {
      snapshots.unobserve(target);
      loadSnapshot(target);
    }
  });
  let cards = new Map(); // by the event's number
  let isPaused = false; // while older events are being read

  function show({ events, has_more: hasMore }, kept) {
    if (signal.aborted) return;
    const added = events.map((event) => [
      event.number,
      cards.get(event.number) ?? card(event, snapshots),
    ]);
    const next = new Map([...kept, ...added]);
    for (const [number, node] of cards) if (!next.has(number)) discard(node, snapshots);
    cards = next;
    [...cards.values()].forEach((node, index) => {
      if (list.children[index] !== node) list.insertBefore(node, list.children[index] ?? null);
    });
    byId("older").hidden = !hasMore;
    byId("no-events").hidden = cards.size > 0;
  }

  async function showNewest() {
    if (isPaused && scrollY > 0) return;
    isPaused = false;
    const newest = await get("events", { camera });
    if (!isPaused) show(newest, []);
  }

  async function showOlder() {
    isPaused = true;
    show(await get("events", { camera, before: Math.min(...cards.keys()) }), cards);
  }

  byId("older").addEventListener("click", () => attempt(showOlder, signal), { signal });
  signal.addEventListener("abort", () => {
    byId("snapshot").close();
    for (const node of cards.values()) discard(node, snapshots);
  });
  poll(showNewest, REFRESH_MS, signal);
}

function describe(record) {
  const { kind, name, direction, seconds, speed, count } = record;
  const object = record.class ? `${record.class} ${record.track ?? ""}`.trim() : "";
  const details = [];
  if (seconds != null) details.push(duration(seconds));
  if (speed != null) details.push(`${speed.toFixed(1)} m/s`);
  if (count != null) details.push(`${count} inside`);
  const suffix = details.length ? ` (${details.join(", ")})` : "";
  if (kind === "line") return `${object} crossed ${name} ${direction}${suffix}`;
  if (kind === "zone") return `${object} ${ZONE_VERBS[direction]} ${name}${suffix}`;
  if (kind === "setup") return `The set-up is now ${name}`;
  if (kind === "verdict") {
    const reason = record.reason ? ` (${record.reason})` : "";
    return `Now ${name}${reason}${record.previous ? `, after ${record.previous}` : ""}`;
  }
  const facts = [record.rule, object, record.at && `at ${record.at}`].filter(Boolean);
  return `${name}: ${facts.join(", ")}${suffix}`;
}

function card({ record, time, has_snapshot: hasSnapshot }, snapshots) {
  const title = describe(record);
  const origin = `${dayOf(time)} ${clockOf(time)} · ${record.camera}`;
  const node = element("li", record.kind, element("b", "", title), element("span", "soft", origin));
  if (!hasSnapshot) return node;
  const image = Object.assign(element("img", ""), { alt: "" });
  const button = Object.assign(element("button", "", image), { ariaLabel: "Enlarge the snapshot" });
  button.dataset.event = record.id;
  button.addEventListener("click", () => {
    byId("snapshot-image").src = image.src;
    byId("snapshot-caption").textContent = `${title} · ${origin}`;
    byId("snapshot").showModal();
  });
  snapshots.observe(button);
  node.prepend(button);
  return node;
}

/** An <img> cannot send the token, so the file is fetched. */
async function loadSnapshot(button) {
  try {
    const file = await (await send("snapshot", { event: button.dataset.event })).blob();
    if (button.isConnected) button.firstChild.src = URL.createObjectURL(file);
  } catch (error) {
    button.replaceWith(element("span", "soft", error.message));
  }
}

function discard(node, snapshots) {
  const button = node.querySelector("button");
  if (button) {
    snapshots.unobserve(button);
    URL.revokeObjectURL(button.firstChild.src);
  }
  node.remove();
}
