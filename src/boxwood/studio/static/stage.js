// The pointer on the image: drawing, moving, resizing, panning and zooming, and repainting.

import { isTyping } from "./commands.js";
import { editor, Tool } from "./editor.js";
import { byId } from "./elements.js";
import { between, contains, edgesNear, moved, resized, shortSide } from "./geometry.js";
import { outliner } from "./outliner.js";
import { Painter } from "./painter.js";
import { isClassifying, isProposal } from "./project.js";
import { isShowing } from "./screens.js";

const REACH = 7; // screen pixels within which an edge can be grabbed
const DRAG_FROM = 4; // screen pixels of travel that make a press a drag
const CURSORS = { 0: "ew", 2: "ew", 1: "ns", 3: "ns", "01": "nwse", 23: "nwse", "03": "nesw", 21: "nesw" };

const canvas = byId("overlay");
const { viewport } = editor;
const painter = new Painter(canvas, viewport);

let pointer = null; // on the stage, or null when it is outside
let press = null; // {start, gesture, draft}, while a button is down
let preview = null; // {index, corners}: what the drag would make, with an index of -1 for a new box
let isSpaceDown = false;
let isPaintDue = false;

/** Things to draw over the boxes. Each is called with the painter. */
export const overlays = [];

const stagePoint = (event) => {
  const { left, top } = canvas.getBoundingClientRect();
  return [event.clientX - left, event.clientY - top];
};
const difference = ([ax, ay], [bx, by]) => [ax - bx, ay - by];
const reach = () => REACH / viewport.scale;

/** The box and edges that a drag from here would change. With no edges, it moves. */
function grabAt(point) {
  if (editor.tool === Tool.OUTLINE || editor.hidesBoxes) return null;
  const { selected, selectedBox } = editor;
  if (selectedBox && contains(selectedBox.box, point, reach())) {
    return { index: selected, edges: edgesNear(selectedBox.box, point, reach()) };
  }
  // Correcting a proposal is the commonest edit, so its edges need no click first.
  const index = editor.boxes.findIndex((one) => isProposal(one) && edgesNear(one.box, point, reach()).length);
  return index < 0 ? null : { index, edges: edgesNear(editor.boxes[index].box, point, reach()) };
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
  return {
    drag(point) {
      preview = { index: -1, corners: between(start, point, editor.draft.image) };
    },
    drop() {
      if (shortSide(preview.corners) * viewport.scale < DRAG_FROM) return;
      // Until the model has seen the image, a drag makes a plain box, so it never waits.
      if (isOutlining && outliner.isReady) outliner.startBox(preview.corners);
      else editor.add(editor.newBox(preview.corners));
    },
    click: () => (isOutlining ? outliner.addClick(start, isPositive) : selectAt(start)),
  };
}

function reshaping(start, { index, edges }) {
  const box = editor.boxes[index];
  editor.selected = index;
  return {
    drag(point) {
      const [shift, size] = [difference(point, start), editor.draft.image];
      const corners = edges.length ? resized(box.box, edges, shift, size) : moved(box.box, shift, size);
      preview = { index, corners };
    },
    drop() {
      if (editor.selected === index) editor.reshapeSelected(preview.corners);
    },
    click: () => selectAt(start),
  };
}

const selectAt = (point) => editor.select(editor.boxAt(point, reach()));

function gestureFor(event, point) {
  if (event.button === 2 && editor.tool === Tool.OUTLINE) return panning(point, () => outliner.addClick(point, false));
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
  return grab.edges.length ? `${CURSORS[grab.edges.join("")]}-resize` : "move";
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
  if (preview) {
    const dragged = editor.boxes[preview.index];
    painter.box(dragged ? { ...dragged, box: preview.corners } : editor.newBox(preview.corners), { isSelected: Boolean(dragged) });
  }
  for (const overlay of overlays) overlay(painter);
}

export function repaint() {
  if (!isPaintDue) requestAnimationFrame(paint);
  isPaintDue = true;
}

overlays.push((on) => outliner.paint(on));
editor.opened.listen(cancelDrag);
for (const signal of [editor.changed, viewport.changed, outliner.changed]) signal.listen(repaint);
