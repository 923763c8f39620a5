// Draws boxes on a canvas over the image. A person's box is solid with a filled caption, and a
// proposal is dashed with a dark one, so the two differ without relying on colour.

import { percent } from "./elements.js";
import { clamp, scaleAndShift, shortSide } from "./geometry.js";
import { boxColour, boxName, isProposal, keypointColour } from "./project.js";
import { cornersOf, edgePath, isVisible, labelledKeypoints, outlinePath, ownBox, pathThrough, skeletonPath } from "./shapes.js";

const INK = "#10140f";
const HALO = "#000b";
const CAPTION_HEIGHT = 17;
const HANDLE_SIZE = 7;
const POINT_RADIUS = 5;
const MIN_POINT_RADIUS = 2;
const MIN_CAPTIONED_WIDTH = 28;
const MAX_CAPTION_LENGTH = 24;

const outlinePaths = new WeakMap(); // by outline; a mask has thousands of runs

export class Painter {
  #context;
  #viewport;

  constructor(canvas, viewport) {
    this.#context = canvas.getContext("2d");
    this.#viewport = viewport;
  }

  clear() {
    const { canvas } = this.#context;
    const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((side) => Math.round(side * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    this.#context.reset();
    this.#context.scale(devicePixelRatio, devicePixelRatio);
    this.#context.font = "600 12px system-ui, sans-serif";
  }

  box(box, { isSelected = false, isHovered = false, colour = boxColour(box), caption } = {}) {
    const [x0, y0, x1, y1] = this.#viewport.toScreen(box.box);
    const corners = cornersOf(box).map((point) => this.#viewport.toScreen(point));
    const path = new Path2D(pathThrough(corners));
    if (box.kind === "region") this.#hatch(path, [x0, y0, x1, y1], colour);
    if (box.outline) this.#outline(box.outline, [x0, y0, x1, y1], colour, isSelected || isHovered);
    if (isHovered) this.#fill(path, colour, 0.15);
    this.#stroke(path, colour, isSelected ? 2.5 : 2, isProposal(box) ? [6, 5] : []);
    if (caption || isSelected || isHovered || x1 - x0 >= MIN_CAPTIONED_WIDTH) {
      const [topLeft] = corners.toSorted(([ax, ay], [bx, by]) => ax - bx + 2 * (ay - by));
      this.#caption(caption ?? captionOf(box), ...topLeft, colour, isProposal(box));
    }
    if (isSelected) this.#handles(corners);
    if (box.keypoints) this.#keypoints(box, colour, isSelected);
  }

  /** A key point or a round handle, at a point of the image. */
  dot(point, colour, { radius = POINT_RADIUS, isHollow = false } = {}) {
    const path = new Path2D();
    path.arc(...this.#viewport.toScreen(point), radius, 0, 2 * Math.PI);
    this.#fill(path, INK);
    this.#stroke(path, colour, 1.5);
    if (!isHollow) this.#fill(path, colour);
  }

  /** The name of what lies at a point of the image. */
  tooltip(point, text) {
    const [x, y] = this.#viewport.toScreen(point);
    this.#caption(text, x + 2 * POINT_RADIUS, y - POINT_RADIUS, "#fff", true);
  }

  /** Guides through the pointer, for lining a corner up with an object's edges. */
  crosshair(point) {
    const [x, y] = this.#viewport.toScreen(point).map((value) => Math.round(value) + 0.5);
    const { clientWidth, clientHeight } = this.#context.canvas;
    this.#context.globalAlpha = 0.4;
    this.#stroke(new Path2D(`M0 ${y}H${clientWidth}M${x} 0V${clientHeight}`), "#fff", 1);
    this.#context.globalAlpha = 1;
  }

  click({ x, y, positive }) {
    const path = new Path2D();
    path.arc(...this.#viewport.toScreen([x, y]), 5, 0, 2 * Math.PI);
    this.#fill(path, positive ? "#19e07f" : "#ff3b30");
    this.#stroke(path, "#fff", 1.5);
  }

  #fill(path, colour, alpha = 1) {
    Object.assign(this.#context, { fillStyle: colour, globalAlpha: alpha });
    this.#context.fill(path);
    this.#context.globalAlpha = 1;
  }

  /** A dark halo keeps the line visible on any background. */
  #stroke(path, colour, width, dashes = []) {
    const context = this.#context;
    Object.assign(context, { strokeStyle: HALO, lineWidth: width + 2 });
    context.stroke(path);
    Object.assign(context, { strokeStyle: colour, lineWidth: width });
    context.setLineDash(dashes);
    context.stroke(path);
    context.setLineDash([]);
  }

  #outline(outline, boxOnScreen, colour, hasEdge) {
    const { height } = this.#viewport.image;
    const { scale, shift } = scaleAndShift(outline.box, boxOnScreen);
    const onScreen = (path) => {
      const placed = new Path2D();
      placed.addPath(path, new DOMMatrix([scale[0], 0, 0, scale[1], ...shift]));
      return placed;
    };
    if (!outlinePaths.has(outline)) outlinePaths.set(outline, new Path2D(outlinePath(outline, height)));
    this.#fill(onScreen(outlinePaths.get(outline)), colour, 0.35);
    if (hasEdge) this.#stroke(onScreen(new Path2D(edgePath(outline, height))), "#fff", 1);
  }

  /** An occluded point is hollow. On a small object the points shrink, so that it can still be seen. */
  #keypoints(box, colour, isSelected) {
    const fitting = (shortSide(ownBox(box)) * this.#viewport.scale) / 10;
    const radius = isSelected ? POINT_RADIUS : clamp(fitting, MIN_POINT_RADIUS, POINT_RADIUS - 1);
    this.#stroke(new Path2D(skeletonPath(box, (point) => this.#viewport.toScreen(point))), colour, 1);
    for (const { index, point } of labelledKeypoints(box)) {
      this.dot(point, keypointColour(index), { radius, isHollow: !isVisible(box.keypoints[index]) });
    }
  }

  #hatch(path, [x0, , x1], colour) {
    const { clientWidth, clientHeight } = this.#context.canvas;
    const lines = new Path2D();
    for (let x = Math.max(x0, 0) - clientHeight; x < Math.min(x1, clientWidth); x += 12) {
      lines.moveTo(x, clientHeight);
      lines.lineTo(x + clientHeight, 0);
    }
    this.#fill(path, INK, 0.4);
    this.#context.save();
    this.#context.clip(path);
    this.#context.globalAlpha = 0.6;
    this.#stroke(lines, colour, 1);
    this.#context.restore();
  }

  #caption(text, left, boxTop, colour, isDark) {
    const context = this.#context;
    const top = boxTop < CAPTION_HEIGHT ? boxTop : boxTop - CAPTION_HEIGHT;
    const path = new Path2D();
    path.roundRect(left - 1, top, context.measureText(text).width + 10, CAPTION_HEIGHT, [3, 3, 0, 0]);
    this.#fill(path, isDark ? INK : colour, isDark ? 0.85 : 1);
    context.fillStyle = isDark ? colour : INK;
    context.fillText(text, left + 4, top + 13);
  }

  #handles(corners) {
    const middles = corners.map((corner, index) => corner.map((value, axis) => (value + corners.at(index - 1)[axis]) / 2));
    const path = new Path2D();
    for (const [x, y] of [...corners, ...middles]) path.rect(x - HANDLE_SIZE / 2, y - HANDLE_SIZE / 2, HANDLE_SIZE, HANDLE_SIZE);
    this.#stroke(path, INK, 1);
    this.#fill(path, "#fff");
  }
}

function captionOf(box) {
  const letters = [...boxName(box)];
  const name = letters.length > MAX_CAPTION_LENGTH ? `${letters.slice(0, MAX_CAPTION_LENGTH).join("")}…` : letters.join("");
  return isProposal(box) && box.score ? `${name} ${percent(box.score)}` : name;
}
