// Shows the screen that the address names, and keeps the site's health up to date.

import { attempt, get, poll } from "./client.js";
import { showCounts } from "./counts.js";
import { showEditor } from "./editor.js";
import { byId } from "./elements.js";
import { showEvents } from "./events.js";
import { showHealth } from "./health.js";
import { showLive } from "./live.js";
import { clockOf } from "./parts.js";

const SITE_MS = 2000;
const SCREENS = new Map([
  ["live", showLive],
  ["camera", showEditor],
  ["counts", showCounts],
  ["events", showEvents],
  ["health", showHealth],
]);

// The answer of api/site. It sends "change" after each new one.
const site = new EventTarget();
let screen = new AbortController(); // aborts when the screen is left

function showScreen() {
  const route = new URLSearchParams(location.hash.slice(1));
  if (route.has("token")) {
    sessionStorage.setItem("token", route.get("token"));
    history.replaceState(null, "", location.pathname);
  }
  if (!site.cameras) return;
  screen.abort();
  screen = new AbortController();
  const name = SCREENS.has(route.get("screen")) ? route.get("screen") : "live";
  for (const other of SCREENS.keys()) byId(other).hidden = other !== name;
  for (const link of document.querySelectorAll("nav a")) {
    const isCurrent = link.dataset.screen === (name === "camera" ? "live" : name);
    link.ariaCurrent = isCurrent ? "page" : null;
  }
  const camera = site.cameras.find((one) => one.name === route.get("camera"))?.name;
  SCREENS.get(name)({ site, camera, route, signal: screen.signal });
}

const cameraNames = () => JSON.stringify(site.cameras?.map((camera) => camera.name));

async function updateSite() {
  const before = cameraNames();
  Object.assign(site, await get("site"));
  document.title = `${site.name} · Boxwood`;
  byId("login").hidden = true;
  byId("site-name").textContent = site.name;
  byId("clock").textContent = `${clockOf(site.now).slice(0, 5)} ${site.timezone}`;
  byId("problem-count").textContent = site.problems.length;
  byId("problem-count").hidden = site.is_ok;
  if (cameraNames() !== before) showScreen(); // at the start, or after a restart with others
  site.dispatchEvent(new Event("change"));
}

const forever = new AbortController().signal;
byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("token").value.trim());
  attempt(updateSite, forever);
});
addEventListener("hashchange", showScreen);
showScreen();
poll(updateSite, SITE_MS, forever);
