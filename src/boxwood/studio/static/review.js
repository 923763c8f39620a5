// The Review screen: labels that the audit doubts, one at a time, each fixed or kept with one key.

import { get, ignoreRequestError, post, put } from "./client.js";
import { addCommands, updateButtons } from "./commands.js";
import { button, byId, element, percent, plural, setProgress, showNotice, span } from "./elements.js";
import { Painter } from "./painter.js";
import { project } from "./project.js";
import { queue } from "./queue.js";
import { saver } from "./saver.js";
import { isShowing, screenChanged, showScreen } from "./screens.js";
import { movedTo } from "./shapes.js";
import { Viewport } from "./viewport.js";

const DOUBTED_COLOUR = "#ff5c9f";
const FIX_COLOUR = "#19e07f";
const OTHER_COLOUR = "#ffffff99";
const LISTED = 200;

const viewport = new Viewport(byId("review-stage"));
const painter = new Painter(byId("review-overlay"), viewport);

let review = null;
let position = 0;
let shown = null; // {suspect, image}, once its image is on the stage
let isBusy = false;
let seenChanges = null; // the project's count of edits when the queue was last fetched
const undoSteps = [];

const isRunning = () => review?.state === "running";
const suspects = () => review?.suspects ?? [];
const current = () => suspects()[position];
const canDecide = () => !isBusy && shown !== null && shown.suspect.id === current()?.id;

function paint() {
  painter.clear();
  if (!shown?.suspect.box) return;
  const { box, class: name, fix } = shown.suspect;
  const isDoubted = (one) => one.box.every((value, edge) => Math.abs(value - box[edge]) < 0.5);
  for (const other of shown.image.boxes) if (!isDoubted(other)) painter.box(other, { colour: OTHER_COLOUR });
  const doubted = (name !== null && shown.image.boxes.find(isDoubted)) || { box };
  const caption = name === null || name === fix.class ? fix.class : `${name} → ${fix.class}`;
  const hasNewBox = fix.box !== null && (name === null || String(fix.box) !== String(box));
  if (name !== null) painter.box(doubted, { colour: DOUBTED_COLOUR, caption: hasNewBox ? name : caption });
  if (hasNewBox) painter.box({ ...movedTo(doubted, fix.box), outline: null, origin: "proposed" }, { colour: FIX_COLOUR, caption });
}

async function showCurrent() {
  const suspect = current();
  if (!suspect) {
    shown = null;
    return;
  }
  const [image, view] = await Promise.all([get(`images/${suspect.image}`), viewport.load(suspect.image)]);
  if (suspect.id !== current()?.id) return;
  shown = { suspect, image };
  viewport.show(image, view);
  if (view && suspect.box) viewport.focus(suspect.box);
  byId("review-advice").textContent = suspect.advice;
  byId("review-file").textContent = suspect.box ? suspect.file : `${suspect.file}, labelled ${suspect.class}`;
  byId("review-key").hidden = !suspect.box;
  updateButtons();
  if (suspects()[position + 1]) await viewport.load(suspects()[position + 1].image);
}

function suspectRow(suspect, index) {
  const row = button(
    "item suspect", () => select(index),
    span("name", element("b", {}, suspect.kind), span("soft", suspect.file)), span("soft", percent(suspect.score)),
  );
  row.ariaCurrent = index === position;
  return element("li", {}, row);
}

function keptRow({ id, file, advice }) {
  function reopen() {
    byId("kept-dialog").close();
    decide(() => post(`audit/suspects/${id}/reopen`), id);
  }
  const text = Object.assign(span("name", element("b", {}, file), " ", span("soft", advice)), { title: advice });
  return element("li", { className: "row" }, text, span("spacer"), button("", reopen, "Reopen"));
}

function renderNotice() {
  const notice = byId("review-notice");
  if (isRunning()) {
    const bar = element("progress", {});
    setProgress(bar, review.progress?.fraction);
    showNotice(notice, "The audit is running", review.message, bar);
  } else if (review.state === "failed") {
    showNotice(notice, "The audit failed", review.message);
  } else if (review.state === "done") {
    showNotice(notice, "Nothing left to review", review.message);
  } else {
    const about = "Models are trained on parts of your labelled images, and checked against the rest. " +
      "Where they disagree with a label, it is listed here. It takes a few minutes, and you can go on labelling.";
    showNotice(notice, "Find wrong labels", about);
  }
}

function render() {
  const hasQueue = suspects().length > 0 && !isRunning();
  byId("review-start").hidden = hasQueue;
  byId("review-queue").hidden = !hasQueue;
  byId("audit-start").hidden = isRunning();
  byId("audit-cancel").hidden = !isRunning();
  byId("audit-undo").hidden = undoSteps.length === 0 || isRunning();
  byId("review-count").hidden = suspects().length === 0;
  byId("review-count").textContent = suspects().length;
  byId("review-tally").textContent = `${plural(suspects().length, "suspect")} · ${review.fixed} fixed · ${review.dismissed} kept`;
  byId("review-failure").hidden = review.state !== "failed";
  byId("review-failure").textContent = `The last audit failed, so these suspects are from the one before. ${review.message}`;
  byId("kept-list").replaceChildren(...review.kept.map(keptRow));
  byId("review-notes").textContent = review.notes.join(" ");
  const first = Math.max(position - LISTED / 2, 0);
  const rows = suspects().slice(first, first + LISTED).map((suspect, index) => suspectRow(suspect, first + index));
  byId("review-list").replaceChildren(...rows);
  rows[position - first]?.scrollIntoView({ block: "nearest" });
  renderNotice();
  updateButtons();
}

function select(index) {
  position = Math.max(Math.min(index, suspects().length - 1), 0);
  render();
  return isShowing("review") ? showCurrent() : undefined;
}

function setReview(answer, suspectId = current()?.id) {
  review = answer;
  const index = suspects().findIndex((suspect) => suspect.id === suspectId);
  return select(index < 0 ? position : index);
}

export async function refreshReview() {
  const { changes } = project;
  const isOld = review === null || isRunning() || (review.images > 0 && changes !== seenChanges);
  if (!isOld || isBusy) return;
  const [last, answer] = [review, await get("audit")];
  if (review !== last || isBusy) return; // a decision has brought a newer one
  seenChanges = changes;
  if (JSON.stringify(answer) !== JSON.stringify(review)) await setReview(answer);
}

/** Run one decision at a time, after the editor's own edits have been saved. */
async function decide(request, suspectId) {
  byId("review-screen").ariaBusy = isBusy = true;
  try {
    await saver.flush();
    await setReview(await request(), suspectId);
  } finally {
    byId("review-screen").ariaBusy = isBusy = false;
    updateButtons();
  }
}

async function fix() {
  const { suspect } = shown;
  const before = await get(`images/${suspect.image}`);
  const answer = await post(`audit/suspects/${suspect.id}/fix`);
  undoSteps.push({ suspect, before });
  return answer;
}

async function dismiss() {
  const { suspect } = shown;
  const answer = await post(`audit/suspects/${suspect.id}/dismiss`);
  undoSteps.push({ suspect, before: null });
  return answer;
}

async function undoDecision() {
  const { suspect, before } = undoSteps.pop();
  if (before) {
    // The fix was one edit. If there has been another, the server refuses this one.
    const revision = before.revision + 1;
    const saved = await put(`images/${before.id}`, { revision, boxes: before.boxes, class_id: before.class_id });
    const earlier = undoSteps.findLast((step) => step.before?.id === before.id);
    if (earlier?.before.revision === before.revision - 1) earlier.before.revision = saved.revision - 1;
  }
  return post(`audit/suspects/${suspect.id}/reopen`);
}

async function openInEditor() {
  const { image } = current();
  const onEnd = () => {
    showScreen("review");
    return queue.start();
  };
  await queue.browse({ title: "From the review", ids: [image], onEnd }, image);
  showScreen("label");
}

addCommands("Review", () => isShowing("review") && review !== null, [
  { id: "fix", keys: ["Enter"], label: "Make the fix", when: canDecide, run: () => decide(fix) },
  { id: "dismiss", keys: ["K"], label: "Keep the label as it is", when: canDecide, run: () => decide(dismiss) },
  { id: "edit-suspect", keys: ["E"], label: "Open in the editor", when: canDecide, run: openInEditor },
  {
    keys: ["ArrowDown", "ArrowUp"], shown: "↓ ↑", label: "Next or previous suspect", repeats: true,
    run: (key) => select(position + (key === "ArrowDown" ? 1 : -1)),
  },
  { keys: ["F"], label: "Show the whole image", when: canDecide, run: () => viewport.fit() },
  {
    id: "undo-decision", keys: ["Ctrl+Z"], label: "Undo", when: () => !isBusy && undoSteps.length > 0,
    run: () => decide(undoDecision, undoSteps.at(-1).suspect.id),
  },
  {
    id: "audit", keys: ["Shift+A"], label: "Start an audit", when: () => !isRunning(),
    run() {
      undoSteps.length = 0;
      decide(() => post("audit"));
    },
  },
  { id: "show-kept", keys: ["Shift+K"], label: "List the kept labels", when: () => review.kept.length > 0, run: () => byId("kept-dialog").showModal() },
  { id: "cancel-audit", keys: ["Escape"], label: "Cancel the audit", when: isRunning, run: () => decide(() => post("audit/cancel")) },
]);

viewport.changed.listen(paint);
screenChanged.listen(() => {
  if (isShowing("review")) saver.flush().then(() => get("audit")).then(setReview).catch(ignoreRequestError);
});
