// What the Label screen shows before any image: the task and the classes, or a question on those read.

import { post, RequestError } from "./client.js";
import { clearHistory } from "./drafts.js";
import { editor } from "./editor.js";
import { byId, element, plural, Signal, span, swatch, toast } from "./elements.js";
import { classColour, project, projectChanged, setProject } from "./project.js";
import { queue } from "./queue.js";
import { saver } from "./saver.js";

const LISTED_CLASSES = 12;

export const setupChanged = new Signal();

const form = byId("setup-form");

let isReopened = false;

const isAsking = () => Boolean(project.unconfirmed_origin) && !isReopened;
export const needsSetup = () => project.classes.length === 0 || isReopened || isAsking();

function renderQuestion() {
  const { classes, unconfirmed_origin: origin } = project;
  const row = ({ id, name, count }) =>
    element("li", { className: "row" }, swatch(classColour(id)), span("name", name), span("spacer"), span("soft", plural(count, "image")));
  const more = classes.length > LISTED_CLASSES && element("li", { className: "soft" }, `and ${classes.length - LISTED_CLASSES} more`);
  byId("reading-origin").textContent = `Each image was given one of ${plural(classes.length, "class", "classes")}, from ${origin}.`;
  byId("reading-classes").replaceChildren(...classes.slice(0, LISTED_CLASSES).map(row), more || "");
}

function render() {
  byId("setup").hidden = !needsSetup();
  byId("workspace").hidden = needsSetup();
  byId("reading").hidden = !isAsking();
  form.hidden = isAsking();
  byId("setup-cancel").hidden = !isReopened;
  byId("change-task").hidden = project.has_work;
  const labelled = project.counts.imported;
  byId("setup-loss").hidden = labelled === 0;
  byId("setup-loss").textContent = `This drops the classes that were read for ${plural(labelled, "image")}.`;
  if (isAsking()) renderQuestion();
  setupChanged.emit();
}

function setReopened(value) {
  isReopened = value;
  byId("setup-error").hidden = true;
  render();
}

function reopen(task, names) {
  form.elements.task.value = task;
  form.elements.classes.value = names.join(", ");
  setReopened(true);
  byId("setup-classes").focus();
}

form.onsubmit = async (event) => {
  event.preventDefault();
  const classes = form.elements.classes.value.split(/[,，、]/).filter((name) => name.trim());
  let answer;
  try {
    await saver.flush();
    answer = await post("setup", { task: form.elements.task.value, classes });
  } catch (error) {
    if (!(error instanceof RequestError)) throw error;
    Object.assign(byId("setup-error"), { textContent: error.message, hidden: false });
    return;
  }
  if (answer.classes.length < classes.length) toast("Names that differ only in capitals are one class.");
  document.activeElement.blur();
  clearHistory();
  await editor.close(); // every image is untouched again, so labelling starts from the first
  const opening = queue.start();
  setProject(answer);
  setReopened(false);
  await opening;
};

byId("setup-cancel").onclick = () => setReopened(false);
byId("change-task").onclick = () => reopen(project.task, project.classes.map((one) => one.name));
byId("reading-no").onclick = () => reopen("detect", []);
byId("reading-yes").onclick = async () => setProject(await post("setup/confirm"));
projectChanged.listen(render);
