// Starts the studio, and keeps it in step with the server.

import "./classes.js";
import "./exporting.js";
import "./conflict.js";
import "./grid.js";
import "./status.js";
import "./unchecked.js";
import { ignoreRequestError, RequestError, sleep, takeToken } from "./client.js";
import { addCommands, showKeys, updateButtons } from "./commands.js";
import { resumeUnsavedEdits } from "./drafts.js";
import { button, byId, plural, showNotice, toast } from "./elements.js";
import { project, refreshProject } from "./project.js";
import { queue } from "./queue.js";
import { refreshReview } from "./review.js";
import { saver } from "./saver.js";
import { screenChanged, showScreen, showScreenInAddress } from "./screens.js";
import { refreshLoop } from "./training.js";

const POLL_MILLISECONDS = 1000;

let hasStarted = false;

async function start() {
  try {
    await refreshProject();
  } catch (error) {
    if (!(error instanceof RequestError)) throw error;
    byId("banner").hidden = true;
    showNotice(byId("start-notice"), "The studio cannot open", error.message, button("primary", start, "Try again"));
    return;
  }
  hasStarted = true;
  const resumed = resumeUnsavedEdits();
  if (resumed) toast(`Saving your last edits to ${plural(resumed, "image")}.`);
  byId("start-screen").hidden = true;
  byId("controls").hidden = false;
  const opening = queue.start();
  showScreenInAddress();
  if (project.classes.length === 0) byId("setup-classes").focus();
  await Promise.all([opening, poll()]);
}

async function poll() {
  for (;;) {
    if (!document.hidden) {
      await Promise.all([refreshProject, refreshLoop, refreshReview].map((refresh) => refresh().catch(ignoreRequestError)));
    }
    await sleep(POLL_MILLISECONDS);
  }
}

const screenCommand = (name, key, label) => ({ id: `show-${name}`, keys: [key], label, run: () => showScreen(name) });

addCommands("Screens", () => hasStarted, [
  screenCommand("label", "L", "Label"),
  screenCommand("images", "G", "Grid of images"),
  screenCommand("model", "M", "Model"),
  screenCommand("review", "R", "Review"),
  { id: "keys", keys: ["?"], label: "This list", run: showKeys },
]);

// Whatever the user asked for and the server refused is shown, wherever it was asked.
addEventListener("unhandledrejection", (event) => {
  if (!(event.reason instanceof RequestError)) return;
  event.preventDefault();
  toast(event.reason.message);
});

addEventListener("hashchange", () => {
  takeToken();
  if (hasStarted) showScreenInAddress();
  else start();
});

saver.saved.listen(() => refreshProject().catch(ignoreRequestError));
screenChanged.listen(updateButtons);
takeToken();
start();
