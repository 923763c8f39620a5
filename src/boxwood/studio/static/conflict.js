// The dialog for an edit that the server refused: two versions side by side, or a class that is gone.

import { ignoreRequestError } from "./client.js";
import { byId, element, plural, span } from "./elements.js";
import { boxedImage } from "./figures.js";
import { boxesNotIn, ownBoxes, union, withClasses } from "./labels.js";
import { boxName, className, currentClass, isClassifying, project, refreshProject, stateName } from "./project.js";
import { saver } from "./saver.js";

const dialog = byId("conflict-dialog");

const summary = (labels) => (isClassifying() ? className(labels.class_id) : plural(ownBoxes(labels).length, "box", "boxes"));
const isDeleted = (id) => id !== null && !project.classes.some((one) => one.id === currentClass(id));

/** One version. The boxes that the other lacks are filled, and named below it. */
function figure(title, image, labels, other) {
  const different = boxesNotIn(ownBoxes(labels), ownBoxes(other));
  const tag = span("tag", stateName(labels.state));
  tag.dataset.state = labels.state;
  const names = [...Map.groupBy(different, boxName)].map(([name, boxes]) => `${boxes.length} ${name}`);
  return element(
    "figure", {},
    element("figcaption", { className: "row" }, element("b", {}, title), span("name", summary(labels)), span("spacer"), tag),
    boxedImage(image, ownBoxes(labels), different),
    element("p", { className: "soft small" }, names.length ? `Only here: ${names.join(", ")}` : ""),
  );
}

/** Each describes a refusal. A choice is a button's text, and a function that gives the labels to save
    (as they are then: an outline may arrive meanwhile). */
function twoVersions(draft, theirs) {
  const { image, labels } = draft;
  return {
    title: "This image was changed elsewhere",
    text: `${image.name} was saved from another tab before this edit arrived. Choose what to keep.`,
    figures: [figure("The other", image, theirs, labels), figure("Mine", image, labels, theirs)],
    theirs: [`Use the other (${summary(theirs)})`, () => null],
    both: isClassifying() ? null : [`Keep both (${summary(union(labels, theirs))})`, () => union(draft.labels, theirs)],
    mine: [`Keep mine (${summary(labels)})`, () => draft.labels],
  };
}

function deletedClass(draft) {
  const select = element("select", { ariaLabel: "Class" }, ...project.classes.map((one) => new Option(one.name, one.id)));
  return {
    title: "This edit's class was deleted",
    text: `${draft.image.name} has labels of a class that was deleted in another tab. Choose a class for them.`,
    figures: [select],
    theirs: ["Drop my edit", () => null],
    mine: ["Use this class", () => withClasses(draft.labels, (id) => (isDeleted(id) ? Number(select.value) : id))],
  };
}

function otherRefusal(draft, error) {
  return {
    title: "This edit cannot be saved",
    text: `${draft.image.name}: ${error.message}`,
    figures: [],
    theirs: ["Drop my edit", () => null],
    mine: ["Try again", () => draft.labels],
  };
}

function describe({ draft, error }) {
  if (error.body.image) return twoVersions(draft, error.body.image);
  const hasDeletedClass = [draft.labels, ...ownBoxes(draft.labels)].some((one) => isDeleted(one.class_id));
  return hasDeletedClass ? deletedClass(draft) : otherRefusal(draft, error);
}

function render(refusal) {
  const shown = describe(refusal);
  byId("conflict-title").textContent = shown.title;
  byId("conflict-text").textContent = shown.text;
  byId("conflict-versions").replaceChildren(...shown.figures);
  for (const name of ["theirs", "both", "mine"]) {
    const [text, choose] = shown[name] ?? [];
    const node = Object.assign(byId(`conflict-${name}`), { textContent: text, hidden: !choose });
    node.onclick = () => {
      saver.refusal = null;
      dialog.close();
      refusal.settle(choose());
    };
  }
}

/** It opens at once, so that no key meant for the editor gets past the question. */
async function ask() {
  const { refusal } = saver;
  if (!refusal || dialog.open) return;
  render(refusal);
  dialog.showModal();
  dialog.focus(); // not a button, or the Enter that was meant for the next image would choose
  if (refusal.error.body.image) return;
  await refreshProject().catch(ignoreRequestError); // a deleted class may be the cause
  if (saver.refusal === refusal) render(refusal);
}

// Escape closes any dialog, but this question has to be answered.
dialog.onclose = ask;
saver.changed.listen(ask);
