// The pointer on the image: drawing, moving, resizing, panning and zooming, and repainting.

import { isTyping } from "./commands.js";
import { editor, Tool } from "./editor.js";
import { byId } from "./elements.js";
import { between, difference, edgesNear, moved, shortSide } from "./geometry.js";
import { handleAt, handlesOf } from "./handles.js";
import { outliner } from "./outliner.js";
import { Painter } from "./painter.js";
import { isClassifying, isProposal } from "./project.js";
import { isShowing } from "./screens.js";
import { isAt, movedTo, ownBox, toOwnAxes, withEdgesShifted } from "./shapes.js";

const REACH = 7; // screen pixels within which an edge can be grabbed
const DRAG_FROM = 4; // screen pixels of travel that make a press a drag
const CURSORS = ["ew", "nwse", "ns", "nesw"]; // 45 degrees apart
const EDGE_DIRECTIONS = { 0: 0, 2: 0, "01": 45, 23: 45, 1: 90, 3: 90, "03": 135, 21: 135 }; // degrees

const canvas = byId("overlay");
const { viewport } = editor;
const painter = new Painter(canvas, viewport);

let pointer = null; // on the stage, or null when it is outside
let press = null; // {start, gesture, draft}, while a button is down
let preview = null; // {index, box()}: what the drag would make, with any class chosen meanwhile; -1 is a new box
let isSpaceDown = false;
let isPaintDue = false;

/** Things to draw over the boxes. Each is called with the painter. */
export const overlays = [];

const stagePoint = (event) => {
  const { left, top } = canvas.getBoundingClientRect();
  return [event.clientX - left, event.clientY - top];
};
const reach = () => REACH / viewport.scale;

/** The handle or the edges of a box that are within reach of a point, or null. */
function partAt(index, point) {
  const box = editor.boxes[index];
  const handle = handleAt(handlesOf(box, viewport, index === editor.selected), point, reach());
  const edges = edgesNear(ownBox(box), toOwnAxes(box, point), reach());
  return handle || edges.length ? { index, handle, edges } : null;
}

/** The box, and its handle or edges, that a drag from here would change. With neither, it moves. */
function grabAt(point) {
  if (editor.tool === Tool.OUTLINE || editor.hidesBoxes) return null;
  const { selected, selectedBox } = editor;
  const part = selectedBox && partAt(selected, point);
  if (part) return part;
  if (selectedBox && isAt(selectedBox, point, reach())) return { index: selected, edges: [] };
  // Correcting a proposal is the commonest edit, so its edges and key points need no click first.
  const index = editor.boxes.findIndex((one, at) => isProposal(one) && partAt(at, point));
  return index < 0 ? null : partAt(index, point);
}

// A gesture has drag(point), drop() and click(). Points are in the image's pixels.
// It selects its own box when it begins, so that a class chosen meanwhile goes to no other.

function panning(start, click = () => {}) {
  const drag = (point) => viewport.pan(difference(point, start).map((value) => value * viewport.scale));
  return { drag, drop() {}, click };
}

function drawing(start, isPositive) {
  const isOutlining = editor.tool === Tool.OUTLINE;
  editor.selected = -1;
  let corners;
  return {
    drag(point) {
      corners = between(start, point, editor.draft.image);
      preview = { index: -1, box: () => editor.newBox(corners) };
    },
    drop() {
      if (shortSide(corners) * viewport.scale < DRAG_FROM) return;
      // Until the model has seen the image, a drag makes a plain box, so it never waits.
      if (isOutlining && outliner.isReady) outliner.startBox(corners);
      else editor.add(preview.box());
    },
    click: () => (isOutlining ? outliner.addClick(start, isPositive) : selectAt(start)),
  };
}

function reshaping(start, { index, handle, edges }) {
  const box = editor.boxes[index];
  editor.selected = index;
  function reshaped(shift) {
    const size = editor.draft.image;
    if (handle) return handle.shifted(box, shift);
    return edges.length ? withEdgesShifted(box, edges, shift, size) : movedTo(box, moved(box.box, shift, size));
  }
  return {
    drag(point) {
      const changed = reshaped(difference(point, start));
      const withClassOf = ({ class_id, kind } = box) => ({ ...changed, class_id, kind });
      preview = { index, box: () => withClassOf(editor.boxes[index]) };
    },
    drop() {
      if (editor.selected === index) editor.replaceSelected(preview.box());
    },
    click: () => handle || selectAt(start),
  };
}

/** A right click makes a visible key point occluded, and removes an occluded one. */
function demoteKeypointAt(point) {
  const { index, handle } = grabAt(point) ?? {};
  if (!handle?.demoted) return;
  editor.select(index);
  editor.replaceSelected(handle.demoted(editor.selectedBox));
}

const selectAt = (point) => editor.select(editor.boxAt(point, reach()));

function gestureFor(event, point) {
  if (event.button === 2 && editor.tool === Tool.OUTLINE) return panning(point, () => outliner.addClick(point, false));
  if (event.button === 2) return panning(point, () => demoteKeypointAt(point));
  if (event.button !== 0 || isSpaceDown || isClassifying()) return panning(point);
  const grab = event.shiftKey ? null : grabAt(point);
  return grab ? reshaping(point, grab) : drawing(point, !event.shiftKey);
}

export function cancelDrag() {
  press = preview = null;
  editor.set({ isDragging: false });
}

canvas.onpointerdown = (event) => {
  if (!editor.isReady || press) return;
  canvas.setPointerCapture(event.pointerId);
  pointer = stagePoint(event);
  press = { start: pointer, gesture: gestureFor(event, viewport.toImage(pointer)), hasMoved: false };
  editor.set({ isDragging: true, hidesBoxes: false });
};

canvas.onpointermove = (event) => {
  pointer = stagePoint(event);
  if (press) press.hasMoved ||= Math.hypot(...difference(pointer, press.start)) >= DRAG_FROM;
  if (press?.hasMoved) press.gesture.drag(viewport.toImage(pointer));
  repaint();
};

canvas.onpointerup = () => {
  if (press?.hasMoved) press.gesture.drop();
  else press?.gesture.click();
  cancelDrag();
};

canvas.onpointercancel = cancelDrag;
canvas.oncontextmenu = (event) => event.preventDefault();

canvas.onpointerleave = () => {
  pointer = null;
  repaint();
};

canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  // A pinch on a trackpad arrives as small steps with Ctrl held.
  const rate = event.ctrlKey && Math.abs(event.deltaY) < 50 ? 0.01 : 0.002;
  viewport.zoom(Math.exp(-event.deltaY * rate), stagePoint(event));
}, { passive: false });

function trackSpace(event) {
  if (event.code !== "Space" || !isShowing("label") || isTyping(event) || event.target.matches("button")) return;
  event.preventDefault();
  isSpaceDown = event.type === "keydown";
  repaint();
}
addEventListener("keydown", trackSpace);
addEventListener("keyup", trackSpace);
addEventListener("blur", () => (isSpaceDown = false));

function cursorAt(point) {
  if (isSpaceDown || isClassifying()) return "grab";
  const grab = grabAt(point);
  if (!grab) return "crosshair";
  if (grab.handle) return "pointer";
  if (!grab.edges.length) return "move";
  const degrees = EDGE_DIRECTIONS[grab.edges.join("")] + (editor.boxes[grab.index].rotated_box?.[4] ?? 0);
  return `${CURSORS.at(Math.round(degrees / 45) % CURSORS.length)}-resize`;
}

/** The selected box's handles that its drawing lacks, and the name of the handle under the pointer. */
function paintHandles(point) {
  if (editor.selectedBox && editor.tool !== Tool.OUTLINE) {
    for (const handle of handlesOf(preview?.box() ?? editor.selectedBox, viewport, true)) {
      if (handle.colour) painter.dot(handle.point, handle.colour, { isHollow: true });
    }
  }
  const handle = point && !press && grabAt(point)?.handle;
  if (handle) painter.tooltip(handle.point, handle.name);
}

function paint() {
  isPaintDue = false;
  painter.clear();
  if (!editor.draft || editor.problem) return;
  const point = pointer && viewport.toImage(pointer);
  if (point && !press) canvas.style.cursor = cursorAt(point);
  if (editor.hidesBoxes) return;
  if (point && canvas.style.cursor === "crosshair" && editor.tool !== Tool.OUTLINE) painter.crosshair(point);
  const hovered = point && !press ? editor.boxAt(point, reach()) : -1;
  for (const [index, box] of editor.boxes.entries()) {
    if (index !== preview?.index && index !== editor.selected) painter.box(box, { isHovered: index === hovered });
  }
  if (editor.selectedBox && editor.selected !== preview?.index) painter.box(editor.selectedBox, { isSelected: !preview });
  if (preview) painter.box(preview.box(), { isSelected: preview.index >= 0 });
  paintHandles(point);
  for (const overlay of overlays) overlay(painter);
}

export function repaint() {
  if (!isPaintDue) requestAnimationFrame(paint);
  isPaintDue = true;
}

overlays.push((on) => outliner.paint(on));
editor.opened.listen(cancelDrag);
for (const signal of [editor.changed, viewport.changed, outliner.changed]) signal.listen(repaint);
