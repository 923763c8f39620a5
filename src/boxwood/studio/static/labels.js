// Comparing and combining versions of one image's labels: {boxes, class_id, state, score, finished_for}.

import { currentClass, isFinished, isProposal } from "./project.js";

// The server fits an outline to its box, so the numbers of one and the same outline may differ.
const keyOf = (box) =>
  JSON.stringify([currentClass(box.class_id), box.kind, box.box, box.rotated_box, box.keypoints, Boolean(box.outline)]);

/** The boxes that a person made or accepted. */
export const ownBoxes = (labels) => labels.boxes.filter((box) => !isProposal(box));

/** Those of `boxes` that are not among `others`. */
export function boxesNotIn(boxes, others) {
  const keys = new Set(others.map(keyOf));
  return boxes.filter((box) => !keys.has(keyOf(box)));
}

/** Whether a person would lose nothing by having either. */
export function haveSameLabels(first, second) {
  const essence = (labels) =>
    String([isFinished(labels.state), currentClass(labels.class_id), ownBoxes(labels).map(keyOf).sort()]);
  return essence(first) === essence(second);
}

export function haveSameProposals(first, second) {
  const essence = (labels) => String([currentClass(labels.class_id), labels.boxes.filter(isProposal).map(keyOf)]);
  return essence(first) === essence(second);
}

/** The boxes of both. It is unfinished, since a box that both have moved is there twice. */
export function union(mine, theirs) {
  const boxes = [...ownBoxes(theirs), ...boxesNotIn(ownBoxes(mine), ownBoxes(theirs))];
  return { ...mine, boxes, state: "started" };
}

/** The labels with each class id mapped by `change`. Whatever does not change stays the same object. */
export function withClasses(labels, change) {
  const changed = (one) => (change(one.class_id) === one.class_id ? one : { ...one, class_id: change(one.class_id) });
  const boxes = labels.boxes.map(changed);
  return changed(boxes.every((box, index) => box === labels.boxes[index]) ? labels : { ...labels, boxes });
}
