// The Label screen: its commands, its side panel, and what it shows in place of an image.

import { ignoreRequestError, post, postAndWait } from "./client.js";
import { addCommands, updateButtons } from "./commands.js";
import { canRedo, canUndo, redo, undo } from "./drafts.js";
import { editor, Tool } from "./editor.js";
import { button, byId, element, pathParts, percent, plural, showNotice, span, swatch, toast } from "./elements.js";
import { boxedImage } from "./figures.js";
import { moved, resized } from "./geometry.js";
import { outliner } from "./outliner.js";
import {
  boxColour, boxName, classColour, className, isClassifying, isFinished, isProposal,
  labelledCount, project, projectChanged, setProject, shownState, stateName,
} from "./project.js";
import { queue } from "./queue.js";
import { isShowing, screenChanged, showScreen } from "./screens.js";
import { needsSetup, setupChanged } from "./setup.js";
import { hasShapes, turnedBy, withoutShapes } from "./shapes.js";
import { cancelDrag } from "./stage.js";
import { loopRevised } from "./training.js";

const ZOOM_STEP = 1.4;
const PAN_STEP = 80; // screen pixels
const TURN_STEP = 2; // degrees
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const PANS = { W: [0, 1], A: [1, 0], S: [0, -1], D: [-1, 0] };

const { viewport } = editor;

const isLabelling = () => isShowing("label") && !needsSetup();
const isIdle = () => isLabelling() && !editor.isLoading && !editor.isDragging;
const canEdit = () => isIdle() && editor.isReady;
const canEditBoxes = () => canEdit() && !isClassifying();
const hasSelection = () => editor.selectedBox !== undefined;
const hasOutline = () => outliner.outlines.length > 0;
const withArrows = (prefix) => Object.keys(ARROWS).map((arrow) => prefix + arrow);

/** An arrow key moves one pixel of the screen, and at least one of the image. */
const nudge = (key) => ARROWS[key.split("+").at(-1)].map((step) => step * Math.max(1, 1 / viewport.scale));

function useTool(tool) {
  if (tool !== editor.tool) outliner.keep();
  editor.set({ tool, selected: -1 });
  outliner.prepare();
}

function finishAndGoOn(changes) {
  editor.finish(changes);
  return queue.next();
}

/** An image with no boxes may only be waiting for its proposals, so Enter never calls it empty. */
async function accept() {
  await outliner.keep();
  if (!canEdit()) return; // an earlier Enter has gone on meanwhile
  const isBlank = !isClassifying() && editor.boxes.length === 0 && !isFinished(editor.draft.labels.state);
  if (isBlank) toast("This image has no boxes. Press N if there is nothing in it, or → to skip it.");
  else finishAndGoOn();
}

/** What choosing a class means: the next boxes' class, or the whole image's. */
export function applyClass(classId) {
  if (!isClassifying()) editor.chooseClass(classId);
  else if (canEdit()) finishAndGoOn({ class_id: classId });
}

/** A new class is for the next boxes, and for one that the user had chosen before adding it. */
export async function applyNewClass(addition) {
  const { draft } = editor;
  const chosenBox = editor.hasChosenBox ? editor.selectedBox : null;
  const classId = await addition;
  if (editor.selectedBox !== chosenBox) editor.select(-1);
  if (!isClassifying() || editor.draft === draft) applyClass(classId);
}

async function undoEdit() {
  if (outliner.hasPrompt) return outliner.undoStep();
  await outliner.keep(); // an outline that is on its way is the last edit
  if (canUndo()) await show(undo());
}

const show = (draft) => (draft === editor.draft ? editor.set({ selected: -1 }) : queue.revisit(draft.id));

addCommands("Click to outline", canEditBoxes, [
  { id: "keep-outline", keys: ["Enter"], label: "Keep the outline", when: () => outliner.hasPrompt && outliner.isReady, run: () => outliner.keep() },
  {
    id: "other-outline", keys: ["ArrowDown", "ArrowUp"], shown: "↓", label: "Try another outline",
    when: hasOutline, run: (key) => outliner.chooseNext(key === "ArrowUp" ? -1 : 1),
  },
  { keys: [], shown: "Ctrl+Z", label: "Undo the last click" },
  { id: "drop-outline", keys: ["Escape"], label: "Drop the outline", when: () => outliner.hasPrompt, run: () => outliner.drop() },
  { id: "retry-outline", keys: ["O"], label: "Try again after a failure", when: () => outliner.hasFailed, run: () => outliner.prepare() },
  { keys: [], shown: "Shift+click", label: "Leave a part out" },
]);

addCommands("Images", isIdle, [
  {
    id: "accept", keys: ["Enter"], label: "Accept and go on", run: accept,
    when: () => editor.isReady && !outliner.hasPrompt && (!isClassifying() || editor.draft.labels.class_id !== null),
  },
  {
    id: "nothing", keys: ["N"], label: "Nothing here, and go on", when: canEditBoxes,
    run() {
      outliner.dropAll();
      editor.markEmpty();
      queue.next();
    },
  },
  { id: "skip", keys: ["ArrowRight"], label: "Next image, without accepting", when: () => editor.draft !== null, run: () => queue.next() },
  { id: "previous", keys: ["ArrowLeft"], label: "Previous image", when: () => queue.hasPrevious, run: () => queue.previous() },
  { id: "undo", keys: ["Ctrl+Z"], label: "Undo", when: () => canUndo() || outliner.hasWork, run: undoEdit },
  { id: "redo", keys: ["Ctrl+Shift+Z", "Ctrl+Y"], label: "Redo", when: () => canRedo() && !outliner.hasPrompt, run: () => show(redo()) },
]);

const toolCommand = (id, key, label, tool) =>
  ({ id, keys: [key], label, isOn: () => editor.tool === tool, run: () => useTool(tool) });

addCommands("Tools", () => isLabelling() && editor.draft !== null && !isClassifying(), [
  toolCommand("box", "B", "Draw boxes", Tool.BOX),
  toolCommand("outline", "O", "Click to outline", Tool.OUTLINE),
  toolCommand("region", "I", "Draw regions to ignore", Tool.REGION),
  { keys: [], shown: "Shift+drag", label: "Draw over the selected box" },
  {
    keys: ["Escape"], label: "Deselect, or cancel a drag",
    run() {
      editor.selected = -1;
      cancelDrag();
    },
  },
]);

addCommands("Boxes", canEditBoxes, [
  {
    keys: ["ArrowDown", "ArrowUp"], shown: "↓ ↑", label: "Select the next or previous box", repeats: true,
    when: () => editor.boxes.length > 0, run: (key) => editor.selectNext(ARROWS[key][1]),
  },
  {
    id: "delete", keys: ["Delete", "Backspace"], label: "Delete the box", when: hasSelection,
    run: () => editor.removeBoxes((box) => box === editor.selectedBox),
  },
  {
    keys: withArrows("Shift+"), shown: "Shift+arrows", label: "Move the box", repeats: true, when: hasSelection,
    run: (key) => editor.reshapeSelected(moved(editor.selectedBox.box, nudge(key), editor.draft.image)),
  },
  {
    keys: withArrows("Alt+Shift+"), shown: "Alt+Shift+arrows", label: "Resize the box", repeats: true, when: hasSelection,
    run: (key) => editor.reshapeSelected(resized(editor.selectedBox.box, [2, 3], nudge(key), editor.draft.image)),
  },
  {
    keys: ["Q", "E"], shown: "Q E", label: "Turn the box", repeats: true,
    when: () => hasSelection() && editor.selectedBox.kind !== "region",
    run: (key) => editor.replaceSelected(turnedBy(editor.selectedBox, key === "E" ? TURN_STEP : -TURN_STEP, editor.draft.image)),
  },
  { keys: [], shown: "Right click", label: "Mark a key point occluded, then remove it" },
  {
    keys: ["Shift+Delete", "Shift+Backspace"], label: "Keep only the upright box",
    when: () => hasSelection() && hasShapes(editor.selectedBox), run: () => editor.replaceSelected(withoutShapes(editor.selectedBox)),
  },
  {
    id: "keep", keys: ["K"], label: "Keep the selected proposal",
    when: () => hasSelection() && isProposal(editor.selectedBox), run: () => editor.keepSelected(),
  },
  {
    id: "drop", keys: ["X"], label: "Drop all proposals",
    when: () => editor.boxes.some(isProposal), run: () => editor.removeBoxes(isProposal),
  },
]);

addCommands("View", () => isLabelling() && editor.draft !== null && !editor.problem, [
  { id: "zoom-in", keys: ["+", "="], label: "Zoom in (or scroll)", repeats: true, run: () => viewport.zoom(ZOOM_STEP) },
  { id: "zoom-out", keys: ["-"], label: "Zoom out", repeats: true, run: () => viewport.zoom(1 / ZOOM_STEP) },
  { id: "fit", keys: ["F"], label: "Fit the image", run: () => viewport.fit() },
  { keys: ["Z"], label: "Zoom to the selected box", when: hasSelection, run: () => viewport.focus(editor.selectedBox.box) },
  {
    keys: Object.keys(PANS), shown: "W A S D", label: "Pan (or Space+drag)", repeats: true,
    run: (key) => viewport.pan(PANS[key].map((step) => step * PAN_STEP)),
  },
  {
    id: "hide", keys: ["H"], label: "Hide the boxes", isOn: () => editor.hidesBoxes,
    run: () => editor.set({ hidesBoxes: !editor.hidesBoxes }),
  },
]);

const proposalNote = (score) => (score ? `proposed ${percent(score)}` : "proposed");

function boxNote(box) {
  if (isProposal(box)) return proposalNote(box.score);
  if (box.kind === "difficult") return "difficult";
  return box.origin === "drawn" ? "" : box.origin;
}

function boxRow(box, index) {
  const row = button(
    isProposal(box) ? "item proposed" : "item",
    () => editor.select(index),
    swatch(boxColour(box)), span("name", boxName(box)), span("soft", boxNote(box)),
  );
  row.ariaCurrent = index === editor.selected;
  return element("li", {}, row);
}

function renderBoxes() {
  const proposals = editor.boxes.filter(isProposal).length;
  byId("box-count").textContent = proposals ? `${editor.boxes.length}, with ${proposals} proposed` : editor.boxes.length;
  byId("box-list").replaceChildren(...editor.boxes.map(boxRow));
  byId("box-list").children[editor.selected]?.scrollIntoView({ block: "nearest" });
  byId("box-hint").hidden = editor.boxes.length > 0 || !editor.draft || editor.problem !== null;
  byId("proposal-actions").hidden = proposals === 0;
}

function renderImageClass() {
  const { class_id: classId = null, state, score } = editor.draft?.labels ?? {};
  const node = byId("image-class");
  node.hidden = !isClassifying() || classId === null;
  node.classList.toggle("proposed", !isFinished(state));
  const note = isFinished(state) ? "" : proposalNote(score);
  node.replaceChildren(swatch(classColour(classId)), span("name", className(classId)), span("soft", note));
}

function renderOutliner() {
  byId("outline-bar").hidden = editor.tool !== Tool.OUTLINE || !editor.draft || editor.problem !== null;
  byId("outline-summary").textContent = byId("outline-summary").title = outliner.summary;
  byId("outline-spinner").hidden = !outliner.isBusy;
  byId("outline-retry").hidden = !outliner.hasFailed;
  byId("outline-actions").hidden = !outliner.hasPrompt;
  updateButtons();
}

/** Look for new images or, with "frames", take those of the videos that were left out. */
export async function rescan(what = "rescan") {
  const before = project.counts.all;
  setProject(await postAndWait(what));
  toast(`Found ${plural(Math.max(project.counts.all - before, 0), "new image")}.`);
  if (!editor.draft) await queue.start();
}

function showReplaced(notice, draft) {
  const choice = (text, path) => button("", () => post(path).then(() => draft.refresh()), text);
  const keepable = Object.values(project.replaced).filter(Boolean).length;
  const actions = [choice("Label it afresh", `images/${draft.id}/afresh`)];
  if (project.replaced[draft.id]) actions.push(choice("Keep its labels", `keep-labels?image_id=${draft.id}`));
  if (project.replaced[draft.id] && keepable > 1) actions.push(choice(`Keep those of all ${keepable} changed files`, "keep-labels"));
  showNotice(notice, "This file has changed", `${draft.image.name} ${editor.problem} It is left out until you choose.`, ...actions);
  notice.prepend(boxedImage(draft.image, project.replaced[draft.id] ? draft.labels.boxes : []));
}

function renderNotice() {
  const notice = byId("label-notice");
  const lookAgain = button("", () => rescan(), "Look for new images");
  if (editor.problem && editor.draft.id in project.replaced) {
    showReplaced(notice, editor.draft);
  } else if (editor.problem) {
    const cause = `${editor.draft.image.name}: ${editor.problem}`;
    showNotice(notice, "This image cannot be read", cause, button("primary", () => queue.next(), "Go on to the next"));
  } else if (editor.draft || editor.isLoading) {
    notice.hidden = true;
  } else if (project.counts.todo + project.counts.started + project.counts.unchecked > 0) {
    showNotice(notice, "No image is open", "Some images are not labelled yet.", button("primary", () => queue.start(), "Open the next"));
  } else if (labelledCount() === 0) {
    showNotice(notice, "There are no images to label", `Put images in ${project.source}.`, lookAgain);
  } else {
    showNotice(
      notice, "Every image is labelled", `${plural(labelledCount(), "image")} can be trained on.`,
      button("primary", () => showScreen("model"), "Train the final model"),
      button("", () => showScreen("images"), "Browse the images"),
      button("", () => showScreen("review"), "Find wrong labels"),
      lookAgain,
    );
  }
}

function render() {
  const { draft } = editor;
  byId("stage").ariaBusy = editor.isLoading;
  byId("image-name").replaceChildren(...pathParts(draft?.image.name ?? ""));
  byId("image-name").title = draft?.image.name ?? "";
  byId("image-state").hidden = !draft;
  const state = shownState(draft?.labels ?? {});
  byId("image-state").textContent = stateName(state);
  byId("image-state").dataset.state = state;
  byId("image-place").textContent = draft && queue.list ? queue.list.title : "";
  byId("zoom").hidden = !draft || editor.problem !== null;
  renderBoxes();
  renderImageClass();
  renderNotice();
  renderOutliner();
}

/** Show new proposals and edits made elsewhere, but change nothing under the user's hand. */
async function refreshImage() {
  if (!editor.isReady || editor.isDragging || outliner.hasPrompt) return;
  await editor.draft.refresh({ wantsProposals: !hasSelection() });
}

async function askForProposals() {
  const takesProposals = editor.draft?.labels.state === "todo" || editor.uncheckedClasses.length > 0;
  if (!takesProposals || editor.problem) return;
  await post(`loop/propose/${editor.draft.id}`);
  await refreshImage();
}

editor.changed.listen(render);
screenChanged.listen(render);
setupChanged.listen(updateButtons);
outliner.changed.listen(renderOutliner);
viewport.changed.listen(() => (byId("zoom").textContent = percent(viewport.scale)));
editor.opened.listen(() => {
  outliner.prepare();
  askForProposals().catch(ignoreRequestError);
});
queue.planned.listen(() => outliner.encodeAhead().catch(ignoreRequestError));
loopRevised.listen(() => Promise.all([refreshImage(), queue.plan()]).catch(ignoreRequestError));
for (const signal of [screenChanged, projectChanged]) {
  signal.listen(() => isShowing("label") && refreshImage().catch(ignoreRequestError));
}
