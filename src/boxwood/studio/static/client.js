// Requests to the studio's server, with the token from the address that it opened.

import { Signal } from "./elements.js";

const TIMEOUT_MILLISECONDS = 30_000;
const OFFLINE = "The studio is not answering. Check that “boxwood studio” is still running.";
const LOCKED = "This page has no valid token. Open the whole address that “boxwood studio” printed.";

export class RequestError extends Error {
  /** The status is 0 if no answer came. */
  constructor(status, message, body = {}) {
    super(message);
    this.status = status;
    this.body = body;
  }
}

/** Why the server cannot be used, or null if it can. */
export const connection = { problem: null, changed: new Signal() };

function setProblem(problem) {
  if (problem === connection.problem) return;
  connection.problem = problem;
  connection.changed.emit();
}

/** Move a token from the address to this tab's storage, which keeps it out of the history. */
export function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  sessionStorage.setItem("token", token);
  history.replaceState(null, "", location.pathname);
}

const token = () => sessionStorage.getItem("token") ?? "";

/** An address for an image or a link, which cannot send a header. */
export const withToken = (path) => `api/${path}?token=${encodeURIComponent(token())}`;

async function request(method, path, body, signal = AbortSignal.timeout(TIMEOUT_MILLISECONDS)) {
  let response, text;
  try {
    response = await fetch(`api/${path}`, {
      method,
      headers: { Authorization: `Bearer ${token()}`, "Content-Type": "application/json" },
      body: JSON.stringify(body),
      cache: "no-store",
      signal,
    });
    text = await response.text();
  } catch {
    setProblem(OFFLINE);
    throw new RequestError(0, OFFLINE);
  }
  setProblem(response.status === 401 ? LOCKED : null);
  const isJson = response.headers.get("Content-Type")?.includes("json");
  const answer = isJson ? JSON.parse(text) : {};
  if (response.ok) return answer;
  const unexplained = `The studio failed (HTTP ${response.status}). Its terminal says why.`;
  throw new RequestError(response.status, connection.problem ?? answer.error ?? unexplained, answer);
}

export const get = (path, query) =>
  request("GET", query ? `${path}?${new URLSearchParams(query)}` : path);
export const put = (path, body) => request("PUT", path, body);
export const post = (path, body = {}) => request("POST", path, body);
/** For work that grows with the project, and so has no time limit. */
export const postAndWait = (path) => request("POST", path, {}, null);
export const remove = (path) => request("DELETE", path);

/** For background requests, which are repeated anyway. The banner shows a lost connection. */
export function ignoreRequestError(error) {
  if (!(error instanceof RequestError)) throw error;
}

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
