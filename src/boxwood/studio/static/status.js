// The top bar, and what the user is told when an edit is not saved.

import { connection } from "./client.js";
import { byId, number, plural } from "./elements.js";
import { labelledCount, project, projectChanged } from "./project.js";
import { saver } from "./saver.js";
import { isShowing, screenChanged } from "./screens.js";

function saveState() {
  if (saver.refusal) return ["failed", "Conflict"];
  const problem = connection.problem ?? saver.failure;
  if (problem && saver.unsavedCount) return ["failed", `${plural(saver.unsavedCount, "image")} not saved`];
  if (problem) return ["failed", "Offline"];
  return saver.unsavedCount ? ["saving", "Saving…"] : ["saved", "Saved"];
}

function renderSaving() {
  [byId("save-state").dataset.state, byId("save-state").textContent] = saveState();
  const problem = connection.problem ?? saver.failure?.message;
  const promise = saver.unsavedCount ? " Your edits are kept in this browser, and are sent as soon as they can be." : "";
  byId("banner").hidden = !problem;
  byId("banner").textContent = problem + promise;
}

function renderProject() {
  const readable = project.counts.all - project.counts.problem;
  document.title = `${project.name} · Boxwood studio`;
  document.body.dataset.task = project.task;
  byId("project-name").textContent = project.name;
  byId("project-name").title = `Your work is kept in ${project.folder}`;
  byId("labelled").textContent = `${number(labelledCount())} of ${number(readable)} labelled`;
  byId("labelled-bar").value = labelledCount() / Math.max(readable, 1);
  byId("setup-count").textContent = plural(readable, "image");
  byId("setup-folder").textContent = project.folder;
}

addEventListener("beforeunload", (event) => {
  if (saver.unsavedCount) event.preventDefault();
});

saver.changed.listen(renderSaving);
connection.changed.listen(renderSaving);
projectChanged.listen(renderProject);
screenChanged.listen(() => {
  for (const tab of document.querySelectorAll("nav [data-screen]")) tab.ariaCurrent = isShowing(tab.dataset.screen);
});
