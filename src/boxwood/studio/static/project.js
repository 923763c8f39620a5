// The project as the server last described it: its task, classes and counts.

import { get } from "./client.js";
import { Signal } from "./elements.js";

const COLOURS = [
  "#19e07f", "#ff5c9f", "#3db8ff", "#ffc531", "#b692ff",
  "#ff8a3d", "#2ee6d6", "#c4e538", "#f2a6ff", "#9db4ff",
];
const REGION_COLOUR = "#c3ccc7";
const STATE_NAMES = { todo: "To do", started: "Started", done: "Done", imported: "Imported", unchecked: "To check" };

export const project = { classes: [], merged: {}, replaced: {}, counts: {}, notes: [] };
export const projectChanged = new Signal();

let described = "";

export function setProject(answer) {
  if (JSON.stringify(answer) === described) return;
  described = JSON.stringify(answer);
  Object.assign(project, answer);
  projectChanged.emit();
}

export const refreshProject = async () => setProject(await get("project"));

export const isClassifying = () => project.task === "classify";
export const labelledCount = () => project.counts.done + project.counts.imported;

/** The id that a class has now, which is another's if it was merged. */
export const currentClass = (id) => project.merged[id] ?? id;
export const className = (id) => project.classes.find((one) => one.id === currentClass(id))?.name ?? "no class";

/** A class keeps its colour when others are merged or deleted. */
export const classColour = (id) => COLOURS[(currentClass(id) + COLOURS.length - 1) % COLOURS.length];

export const keypointColour = (index) => COLOURS[(index + 1) % COLOURS.length];
export const boxColour = (box) => (box.kind === "region" ? REGION_COLOUR : classColour(box.class_id));
export const boxName = (box) => (box.kind === "region" ? "ignored" : className(box.class_id));
export const isProposal = (box) => box.origin === "proposed";
export const stateName = (state) => STATE_NAMES[state];
export const isFinished = (state) => state === "done" || state === "imported";

/** The classes that were added after an image was finished. */
export const uncheckedClasses = ({ state, finished_for }) =>
  isFinished(state) ? project.classes.filter((one) => one.since > finished_for) : [];
export const shownState = (labels) => (uncheckedClasses(labels).length ? "unchecked" : labels.state);
