// Notes on labelled images that need another look: a class was added since, or the file has changed.

import { post } from "./client.js";
import { editor } from "./editor.js";
import { button, byId, element, plural } from "./elements.js";
import { project, projectChanged, setProject } from "./project.js";
import { queue } from "./queue.js";
import { saver } from "./saver.js";

let asked = null; // the id of the class whose question is shown

function ask(classId) {
  asked = classId;
  renderNotes();
}

async function finishClass(classId) {
  await saver.flush();
  asked = null;
  setProject(await post(`classes/${classId}/finish`));
}

const note = (text, ...buttons) => element("div", { className: "note row" }, element("p", { className: "spacer" }, text), ...buttons);

function classNote({ id, name, unchecked }) {
  const images = plural(unchecked, "earlier image");
  if (id !== asked) return note(`${images} to check for “${name}”.`, button("", () => ask(id), "No need"));
  const question = `Does every “${name}” in the ${images} have a box?`;
  return note(question, button("", () => finishClass(id), "Yes"), button("", () => ask(null), "No"));
}

function renderNotes() {
  const notes = project.classes.filter((one) => one.unchecked).map(classNote);
  const ids = Object.keys(project.replaced).map(Number);
  const show = () => queue.browse({ title: "Changed files", ids, onEnd: () => queue.start() }, ids[0]);
  if (ids.length) notes.push(note(`${plural(ids.length, "labelled file has", "labelled files have")} changed.`, button("", show, "Show")));
  byId("unchecked-notes").replaceChildren(...notes);
}

function renderImage() {
  const names = editor.uncheckedClasses.map((one) => `“${one.name}”`).join(", ");
  byId("unchecked-image").hidden = !names || editor.problem !== null;
  byId("unchecked-image").textContent = `Finished before you added ${names}. Box any that you see, and press Enter.`;
}

projectChanged.listen(renderNotes);
editor.changed.listen(renderImage);
