// Requests to the server, and repeating them only while somebody can see the page.

import { byId } from "./elements.js";

const RETRY_MS = 2000;

export async function send(path, query = {}, options = {}) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const given = Object.entries(query).filter(([, value]) => value != null);
  const address = `api/${path}?${new URLSearchParams(given)}`;
  const response = await fetch(address, { ...options, headers }).catch(() => {
    throw new Error("The server does not answer, so this page is out of date. Trying again.");
  });
  if (response.status === 401) byId("login").hidden = false;
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({ error: response.statusText }));
  throw new Error(response.status === 401 && !token ? "" : refusal.error);
}

export const get = async (path, query) => (await send(path, query)).json();

const failures = new Map(); // the last error of each piece of work that is failing

function showFailure(work, error) {
  if (error) failures.set(work, error.message);
  else failures.delete(work);
  const [message] = failures.values();
  byId("error").textContent = message ?? "";
  byId("error").hidden = !message;
  document.body.classList.toggle("stale", failures.size > 0);
}

/** Run `work`, and show its failure at the top of the page until it works or `signal` aborts. */
export async function attempt(work, signal) {
  try {
    await work();
    showFailure(work, null);
    return true;
  } catch (error) {
    if (signal.aborted) return false;
    if (!failures.has(work)) signal.addEventListener("abort", () => showFailure(work, null));
    showFailure(work, error);
    return false;
  }
}

/** Run `work` with a pause after each time, until `signal` aborts. A hidden page waits. */
export async function poll(work, pauseMs, signal) {
  while (!signal.aborted) {
    const hasWorked = await attempt(work, signal);
    await new Promise((resume) => setTimeout(resume, hasWorked ? pauseMs : RETRY_MS));
    await new Promise(requestAnimationFrame); // a browser gives a hidden page no frames
  }
}
