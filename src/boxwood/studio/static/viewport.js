// Zooming and panning one image. A reduced copy shows first, and the full one once zoom needs it.

import { withToken } from "./client.js";
import { element, Signal } from "./elements.js";
import { clamp } from "./geometry.js";
import { screenChanged } from "./screens.js";

const MARGIN = 24; // screen pixels around a fitted image
const MAX_SCALE = 40;
const PIXELATED_FROM_SCALE = 5;
const CACHED_VIEWS = 6;

/** Resolves to the decoded image, or to null if it cannot be loaded. */
function decode(path, checksum = "") {
  // With the checksum, a replaced file has a new address, and so is not taken from the browser's memory.
  const node = element("img", { src: `${withToken(path)}&file=${checksum}`, alt: "", draggable: false });
  return node.decode().then(() => node, () => null);
}

export class Viewport {
  changed = new Signal();
  /** Screen pixels per image pixel. */
  scale = 1;
  #origin = [0, 0];
  #image = null;
  #node = null;
  #views = new Map(); // an element can be on one stage only, so each stage has its own
  #checksums = new Map(); // of the file that each view shows
  #isFitted = true;
  #hasAskedForFull = false;

  constructor(stage) {
    this.stage = stage;
    const followStage = () => (this.#isFitted ? this.fit() : this.#update());
    new ResizeObserver(followStage).observe(stage);
    // A hidden stage has no size, and the observer tells of its return only with the next frame.
    screenChanged.listen(followStage);
  }

  /** The reduced copy of an image, or null. Calling this early prefetches it. */
  async load(id, checksum) {
    const views = this.#views;
    const hasOtherFile = checksum !== undefined && checksum !== (this.#checksums.get(id) ?? checksum);
    if (checksum !== undefined) this.#checksums.set(id, checksum);
    const view = (hasOtherFile ? null : views.get(id)) ?? decode(`images/${id}/view`, this.#checksums.get(id));
    views.delete(id);
    views.set(id, view);
    if (views.size > CACHED_VIEWS) views.delete(views.keys().next().value);
    if (!(await view)) views.delete(id);
    return view;
  }

  show(image, node) {
    this.#image = node && image;
    this.#hasAskedForFull = false;
    this.#setNode(node);
    this.fit();
  }

  /** The record of the image on the stage, or null. */
  get image() {
    return this.#image;
  }

  toImage([x, y]) {
    return [(x - this.#origin[0]) / this.scale, (y - this.#origin[1]) / this.scale];
  }

  /** Flat x, y, x, y... coordinates, such as a box or a polygon, on the stage. */
  toScreen(values) {
    return values.map((value, index) => value * this.scale + this.#origin[index % 2]);
  }

  fit() {
    if (!this.#image) return;
    this.#centre([0, 0, this.#image.width, this.#image.height], this.#fitScale());
    this.#isFitted = true;
  }

  /** Zoom in on a box, with room for its surroundings. */
  focus(box) {
    const sides = [box[2] - box[0], box[3] - box[1]];
    const scale = Math.min(...this.#size().map((length, axis) => length / (3 * sides[axis])));
    if (scale < 1.5 * this.#fitScale()) this.fit();
    else this.#centre(box, Math.min(scale, Math.max(PIXELATED_FROM_SCALE - 1, this.#fitScale())));
  }

  zoom(factor, anchor = this.#size().map((length) => length / 2)) {
    if (!this.#image) return;
    const point = this.toImage(anchor);
    this.scale = clamp(this.scale * factor, this.#fitScale() / 2, MAX_SCALE);
    this.#moveTo(anchor.map((value, axis) => value - point[axis] * this.scale));
  }

  pan(shift) {
    if (this.#image) this.#moveTo(this.#origin.map((value, axis) => value + shift[axis]));
  }

  #size() {
    return [this.stage.clientWidth, this.stage.clientHeight];
  }

  #fitScale() {
    const [width, height] = this.#size().map((length) => Math.max(length - 2 * MARGIN, 1));
    return Math.min(width / this.#image.width, height / this.#image.height, MAX_SCALE);
  }

  #centre(box, scale) {
    this.scale = scale;
    this.#moveTo(this.#size().map((length, axis) => (length - (box[axis] + box[axis + 2]) * scale) / 2));
  }

  /** Some of the image always stays on the stage. */
  #moveTo(origin) {
    const sides = [this.#image.width * this.scale, this.#image.height * this.scale];
    const size = this.#size();
    this.#origin = origin.map((value, axis) => clamp(value, 2 * MARGIN - sides[axis], size[axis] - 2 * MARGIN));
    this.#isFitted = false;
    this.#update();
  }

  #setNode(node) {
    this.#node?.remove();
    this.#node = node;
    if (node) this.stage.prepend(node);
  }

  #update() {
    if (!this.#image) return;
    Object.assign(this.#node.style, {
      translate: `${this.#origin[0]}px ${this.#origin[1]}px`,
      width: `${this.#image.width * this.scale}px`,
      height: `${this.#image.height * this.scale}px`,
      imageRendering: this.scale >= PIXELATED_FROM_SCALE ? "pixelated" : "auto",
    });
    this.changed.emit();
    const shownWidth = Math.min(this.scale * devicePixelRatio, 1) * this.#image.width;
    if (shownWidth > 1.25 * this.#node.naturalWidth && !this.#hasAskedForFull) this.#showFull();
  }

  async #showFull() {
    this.#hasAskedForFull = true;
    const image = this.#image;
    const node = await decode(`images/${image.id}/full`, image.checksum);
    if (!node || image !== this.#image) return;
    this.#setNode(node);
    this.#update();
  }
}
